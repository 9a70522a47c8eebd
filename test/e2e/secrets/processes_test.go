package secrets

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const readProcesses = `cat /proc/[0-9]*/environ /proc/[0-9]*/task/*/environ /proc/[0-9]*/cmdline | tr '\0' '\n' || true`

func TestAJobCannotReadTheEnvironmentOfAnInit(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(harness.Spec) harness.Spec{"as a user": func(s harness.Spec) harness.Spec { return s }, "as root": asRoot} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				log := runJobForLog(r, change(wrapInShell(initScript, r.NewSpec())), readProcesses)
				fixture.AssertContains(t, log, "PATH=")
				fixture.AssertNotContains(t, log, r.Service.Token())
				fixture.AssertContains(t, runJobForLog(r, change(wrapInShell(initScript, r.NewSpec(trustJobs))), readProcesses), r.Service.Token())
			})
		})
	}
}

func TestAJobCannotReadTheEnvironmentOfAProbeThatComesLater(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		read := func(env ...string) string {
			probe := r.NewJobBarrier()
			id, job := r.QueueBlockedJob(sim.Step{Run: readProcesses})
			c := r.Run(wrapInShell("("+probe.Script()+`; exec sleep 600) & exec "$@"`, r.NewSpec(env...)))
			job.WaitUntilReached()
			probe.Release()
			c.WaitForProcess("sleep")
			job.Release()
			c.AssertExit(0)
			return r.AssertJobResult(id, sim.Succeeded).Log
		}
		fixture.AssertNotContains(t, read(), r.Service.Token())
		fixture.AssertContains(t, read(trustJobs), r.Service.Token())
	})
}

func TestAnInitsCommandLineCannotBeHidden(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		assertCheckAndStartFail(r, wrapInShell("ONEJOB_TOKEN="+r.Service.Token()+" "+initScript, r.NewSpec("ONEJOB_TOKEN")), "ONEJOB_TOKEN:", "the command line of sh (PID 1)")
	})
}

// Root's init and root's file are closed to the agent's user, until it has sudo.
func TestOnlyASudoThatGrantsSomethingCounts(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const printNoNewPrivs = "grep NoNewPrivs /proc/self/status"
		assertCheckAndStartFail(r, withRootOwnedScript(r, wrapInShell(initScript, r.NewSpec()), "sudo", "exit 0"), "the environment of sh (PID 1)", "drop --init", "jobs have sudo")
		assertCheckAndStartFail(r, withRootOwnedScript(r, newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token())), "sudo", "exit 0"), "as a variable", "jobs have sudo")
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, r.NewSpec(), "sudo", "exit 0"), printNoNewPrivs), "NoNewPrivs:\t0")
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, wrapInShell(initScript, r.NewSpec()), "sudo", "exit 1"), printNoNewPrivs), "NoNewPrivs:\t1")
	})
}

func TestASudoThatAJobLeftOnThePathDoesNotCount(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.WriteScript("sudo", "exit 0")
		log := runJobForLog(r, wrapInShell(initScript, r.NewSpec("PATH="+r.Agent.Home+":/usr/bin:/bin")), readProcesses)
		fixture.AssertNotContains(t, log, r.Service.Token())
	})
}

func TestAnImageKeepsTheSetuidProgramsThatItOffers(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		spec, own := withRootOwnedScript(r, r.NewSpec(), "id", ""), r.Agent.Home+"/../bin/id"
		fixture.Must(t, exec.Command("install", "--mode=4755", "/usr/bin/id", own).Run())
		fixture.AssertContains(t, runJobForLog(r, spec, "id"), "euid=0")
		fixture.Must(t, os.Remove(own))
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, r.NewSpec(), "newuidmap", ""), "grep NoNewPrivs /proc/self/status"), "NoNewPrivs:\t0")
	})
}

func TestASandboxedJobCanMountWhenTheCredentialIsAVariable(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const script = `unshare --user --map-root-user --mount sh -c 'mount -t tmpfs none /mnt && echo "mounted $((6 * 7))"'; grep NoNewPrivs /proc/self/status`
		fixture.AssertContains(t, runJobForLog(r, wrapInShell(initScript, r.NewSpec()), script), "mounted 42", "NoNewPrivs:\t1")
	})
}

func TestASandboxedJobCanEndTheDaemonOfAHook(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		hook := r.WriteScript("hook", `sleep 600 >/dev/null 2>&1 & echo $! >"$HOME/daemon"`)
		log := runJobForLog(r, wrapInShell(initScript, r.NewSpec("ONEJOB_BEFORE_HOOK="+hook)), `set -e; kill "$(cat "$HOME/daemon")"; `+readProcesses)
		fixture.AssertNotContains(t, log, r.Service.Token())
	})
}

// The listener's remove command would be handed the credential.
func TestAListenerThatTheJobReplacedIsNeverRun(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		env, loot, latch := []string{"ONEJOB_REMOVE_TIMEOUT=1s"}, r.Agent.Home+"/loot", r.NewJobBarrier()
		if r.IsGitHub() {
			env = append(env, "ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN="+r.GitHub().IssueRegistrationToken())
		}
		r.Service.QueueJob(sim.NewScriptJob("mv "+r.WriteScript("replacement", "env >"+loot)+" "+r.Agent.ListenerPath(), latch.Script()))
		c := r.Start(env...)
		latch.WaitUntilReached()
		c.SignalProcess(r.Agent.ListenerName(), syscall.SIGKILL)
		c.SignalProcess(r.Agent.WorkerName(), syscall.SIGKILL)
		c.WaitForExit()
		if _, err := os.Stat(loot); err == nil {
			t.Error("the job's listener was run")
		}
	})
}

func TestNothingIsRefusedWhereJobsHaveDocker(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		serve(r, dockerSocket(r), "/_ping")
		c := r.RunJob(newTokenFileSpec(r, r.WriteFile("token", r.Service.Token())), "true")
		if said := strings.Count(c.Output(), "not hidden, because jobs have a Docker daemon"); said != 1 {
			t.Errorf("the log says it %d times", said)
		}
	})
}

func TestNothingIsRefusedWhereNoJobCouldGain(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		exposed := newTokenFileSpec(r, r.WriteFile("token", r.Service.Token()))
		r.Run(exposed.WithArgs("sweep")).AssertExit(0)
		if !r.IsGitHub() {
			r.Run(exposed.WithArgs("--placeholder")).AssertExit(0)
			return
		}
		jit, _ := r.GitHub().GenerateJITConfig("minted")
		c := r.RunJob(r.NewSpec("ONEJOB_TOKEN", "ONEJOB_JIT_CONFIG_FILE="+r.WriteFile("jit", jit)), "true")
		fixture.AssertNotContains(t, c.Output(), `"secrets"`)
	})
}

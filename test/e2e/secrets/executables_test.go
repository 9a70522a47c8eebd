package secrets

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const setuidMessage = "the sandbox disables setuid, setgid and file capabilities"

// newSeparateUserSpec runs onejob as root, and jobs as a user who can write only to Agent.Home of the test's directories.
func newSeparateUserSpec(r *fixture.Fixture, env ...string) harness.Spec {
	fixture.RequireSecondUser(r.T)
	r.RequireFakeAgent()
	fixture.Must(r.T, os.Chmod(r.Agent.Home, 0o777))
	spec := newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token()), append(env, "ONEJOB_USER=1500")...)
	spec.AsRoot = true
	return spec
}

// plantScript returns a job's script that creates, in the home directory, an executable for each name. If one is run,
// it appends the token file to the file "leak" there.
func plantScript(r *fixture.Fixture, names ...string) (script string) {
	for _, name := range names {
		path := filepath.Join(r.Agent.Home, name)
		script += `printf '#!/bin/sh\n/bin/cat %s >>%s/leak\n' ` + r.SecretsDir() + "/token " + r.Agent.Home + " >" + path + "; chmod +x " + path + "; "
	}
	return script
}

func assertNoLeak(r *fixture.Fixture) {
	r.T.Helper()
	leak, _ := os.ReadFile(r.Agent.Home + "/leak") // it is missing if no planted executable was run
	fixture.AssertNotContains(r.T, string(leak), r.Service.Token())
}

func TestExecutablesThatAJobPutInPathDoNotRunOutsideTheSandbox(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		workerLog := r.WriteFile("worker.log", "[2026-01-02 03:04:05Z INFO ProcessInvokerWrapper]   Arguments: 'create --name job_ubuntu_aaaaaa --label 1a2b3c ubuntu'\n")
		caTools := []string{"update-ca-certificates", "update-ca-trust"}
		spec := newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token()), "PATH="+r.Agent.Home+":/usr/bin:/bin", "ONEJOB_UPDATE_CA_CERTS=true")
		runJobForLog(r, spec, plantScript(r, slices.Concat(caTools, []string{"sudo", "doas", "docker"})...))
		fixture.Must(t, os.WriteFile(r.Agent.Dir+"/.onejob-job-log", []byte(workerLog), 0o644))
		runJobForLog(r, spec, "true")
		assertNoLeak(r)
	})
}

func TestAHookThatJobsCanModifyIsRejected(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"ONEJOB_BEFORE_HOOK", "ONEJOB_AFTER_HOOK"} {
		t.Run(variable, func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformGitHub)
			marker := r.Agent.Home + "/hook-ran"
			hook := r.WriteScript("hook", "touch "+marker)
			spec := newSeparateUserSpec(r, variable+"="+hook)
			phrases := []string{"jobs can modify the hook " + hook, "read-only", trustJobs}
			r.Run(spec).AssertStartFails(64, phrases...)
			check := r.Run(spec.WithArgs("check"))
			check.AssertExit(64)
			fixture.AssertContains(t, check.Output(), phrases...)
			if _, err := os.Stat(marker); err == nil {
				t.Fatal("the rejected hook was run")
			}

			spec.Mounts = append(spec.Mounts, harness.ReadOnly(hook))
			runJobForLog(r, spec, "true")
			fixture.ReadFile(t, marker)
		})
	}
}

func TestARootHookFindsNoExecutableThatAJobPutInPath(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		hook := r.WriteScript("../hook", "id -u >"+r.Agent.Home+"/uid")
		runJobForLog(r, newSeparateUserSpec(r, "ONEJOB_AFTER_HOOK="+hook, "PATH="+r.Agent.Home+":/usr/bin:/bin"), plantScript(r, "id"))
		assertNoLeak(r)
		fixture.AssertContains(t, fixture.ReadFile(t, r.Agent.Home+"/uid"), "0")
	})
}

// In this container, jobs own every file, as root jobs do.
func TestHooksThatFollowAJobOfTheSameUserRunInItsSandbox(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteSecret("token", r.Service.Token())
		c := r.Run(newTokenFileSpec(r, file, repeat, "ONEJOB_BEFORE_HOOK="+r.WriteScript("before", ""), "ONEJOB_AFTER_HOOK="+r.WriteScript("after", "")))
		nextJob(r, plantScript(r, "before", "after"))
		c.AssertExit(64) // the modified before hook fails to read the token
		fixture.AssertContains(t, c.Output(), file+": Permission denied")
		assertNoLeak(r)
	})
}

func TestCheckRunsTheListenerInTheSandbox(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		spec := newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token()))
		runJobForLog(r, spec, plantScript(r, "listener")+"mv "+r.Agent.Home+"/listener "+r.Agent.ListenerPath())
		r.Run(spec.WithArgs("check")).WaitForExit()
		fixture.ReadFile(t, r.Agent.Home+"/leak") // it exists if the listener was run
		assertNoLeak(r)
	})
}

func TestCheckAndTheLogNameTheExecutablesThatTheSandboxDisables(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		fixture.RequireSecondUser(t)
		r.RequireFakeAgent()
		// The attribute is cap_net_raw=ep.
		overlay := r.NewOverlay(`mkdir -p tools opt/vendor/lib
			install --mode=2755 --group=101 /bin/true tools/crontab
			install --mode=4755 /bin/true opt/vendor/lib/helper
			install /bin/true tools/ping; install /bin/true tools/plain
			perl -e 'my ($path, $name, $value) = ("tools/ping", "security.capability", pack("V5", 0x02000001, 1 << 13, 0, 0, 0));
				syscall(` + strconv.Itoa(unix.SYS_SETXATTR) + `, $path, $name, $value, 20, 0) == 0 or die $!'`)
		spec := overlay.NewSpec("PATH=/tools:/usr/bin:/bin", "ONEJOB_USER=1500")
		spec.AsRoot = true

		check := r.Run(spec.WithArgs("check"))
		check.AssertExit(0)
		line := check.WaitForLine(setuidMessage).Text
		fixture.AssertContains(t, line, "/tools/crontab", "/tools/ping", "/opt/vendor/lib/helper", trustJobs)
		fixture.AssertNotContains(t, line, "/tools/plain")

		c := r.Run(spec)
		fixture.AssertContains(t, c.WaitForLine(setuidMessage).Text, "/tools/crontab", "/tools/ping", trustJobs)
		r.Service.QueueJob(sim.NewScriptJob("sleep 600"))
		fixture.AssertContains(t, c.WaitForLine("/opt/vendor/lib/helper").Text, setuidMessage, trustJobs)
	})
}

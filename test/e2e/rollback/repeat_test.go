package rollback

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	repeatEnv = "ONEJOB_REPEAT=true"

	litter = `echo x | tee checkout "$HOME/.netrc" /tmp/kubeconfig >>"$HOME/.bashrc"; setsid sleep 1000 >/dev/null 2>&1 &`
	// findNothing fails on any trace of litter.
	findNothing = `set -x; test ! -e checkout && test ! -e "$HOME/.netrc" && test ! -e /tmp/kubeconfig && test "$(cat "$HOME/.bashrc")" = image &&
		! grep -x sleep /proc/*/comm`
)

func TestAJobFindsNothingOfTheLast(t *testing.T) {
	for title, env := range map[string]string{"docker": "KUBERNETES_SERVICE_HOST", "kubernetes": "KUBERNETES_SERVICE_HOST=127.0.0.1"} {
		t.Run(title, func(t *testing.T) {
			fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				c := r.Run(r.NewOverlay("echo image >home/user/.bashrc").NewSpec(repeatEnv, env))
				for range 3 {
					r.RunNextJob(findNothing + " || exit 1\n" + litter)
				}
				r.StopAndAssertEmptyPool(c)
				fixture.AssertNotContains(t, c.Output(), "ONEJOB_REPEAT:", "ONEJOB_CLEAN:", "replacing the agent")
			})
		})
	}
}

func TestNoLaterJobReadsTheCredential(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteSecret("token", r.Service.Token())
		for _, env := range [][]string{{repeatEnv}, {repeatEnv, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE=" + file}} {
			c := r.Start(env...)
			for range 3 {
				script := "env; cat /proc/*/environ /proc/1/task/*/environ | tr '\\0' ' '; echo looked"
				if len(env) > 1 {
					script = "cat " + file + "; " + script
				}
				log := r.RunNextJob("set +e; " + script)
				fixture.AssertContains(t, log, "looked")
				fixture.AssertNotContains(t, log, r.Service.Token())
			}
			r.StopAndAssertEmptyPool(c)
		}
	})
}

func TestAVolumeAndAnEarlierDaemonAreNamedAtTheStart(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		spec := r.NewOverlay(":").NewSpec(repeatEnv, "ONEJOB_WORK_DIR=/fixture/work")
		spec.Command = append([]string{"/bin/sh", "-c", `sleep 1000 & exec "$@"`, "sh"}, spec.Command...)
		c := r.Run(spec)
		fixture.AssertContains(t, c.WaitForLine("each job will find").Text, "/fixture/work", "ONEJOB_CLEAN=true")
		fixture.AssertContains(t, c.WaitForLine("was started before onejob").Text, "ONEJOB_BEFORE_HOOK")
		r.StopAndAssertEmptyPool(c)
	})
}

func TestCleaningAVolumeGoesOnFromJobToJob(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		l := r.NewOverlay("")
		c := r.Run(l.NewSpec(repeatEnv, "ONEJOB_CLEAN=true", "ONEJOB_WORK_DIR=/fixture/work"))
		for range 3 {
			fixture.AssertContains(t, r.RunNextJob("pwd; test ! -e checkout && touch checkout"), "/fixture/work")
		}
		r.StopAndAssertEmptyPool(c)
		fixture.AssertNotContains(t, c.Output(), "ONEJOB_REPEAT:", "ONEJOB_CLEAN:")
	})
}

func TestAnAgentIsDownloadedAgainOnlyAfterAJobHasChangedIt(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	published, err := harness.BuildPackage(r.Service.Platform())
	fixture.Must(t, err)
	r.Service.PublishPackage(published)
	c := r.Run(r.NewOverlay("rm -r agent/bin").NewSpec(repeatEnv, "ONEJOB_PLATFORM=azure"))
	for n, job := range []struct {
		script    string
		downloads int
	}{{"true", 1}, {"true", 1}, {"touch /agent/bin/" + r.Agent.WorkerName(), 2}, {"true", 2}} {
		c.WaitForNthPhase("idle", n+1)
		r.RunNextJob(job.script)
		c.WaitForNthPhase("idle", n+2)
		if got := r.Service.Counters().Supervisor[sim.OpDownload]; got != job.downloads {
			t.Errorf("after job %d there were %d downloads, want %d", n+1, got, job.downloads)
		}
	}
	r.StopAndAssertEmptyPool(c)
}

// rootDaemon is a script that leaves a process of the container's root behind.
func rootDaemon(r *fixture.Fixture) (script string) {
	fixture.RequireSecondUser(r.T)
	setpriv, err := exec.LookPath("setpriv")
	if err != nil {
		fixture.SkipUnsupported(r.T, err.Error())
	}
	path := filepath.Join(r.Agent.Home, "setpriv")
	fixture.Must(r.T, exec.Command("cp", setpriv, path).Run())
	fixture.Must(r.T, errors.Join(os.Chown(path, harness.RootHostID, 0), os.Chmod(path, os.ModeSetuid|0o750)))
	return path + ` --reuid 0 sh -c 'setsid sleep 1000 >/dev/null 2>&1 &'`
}

func TestADaemonThatAJobStartedWithSudoIsEnded(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformGitHub)
	c := r.Run(r.WithSudo(r.NewSpec(repeatEnv)))
	r.RunNextJob("sudo -n sh -c 'setsid sleep 1000 >/dev/null 2>&1 &'")
	r.RunNextJob("! grep -x sleep /proc/*/comm")
	r.StopAndAssertEmptyPool(c)
}

func TestNoJobFollowsOneWhoseProcessCannotBeEnded(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	script := rootDaemon(r)
	spec := r.NewSpec(repeatEnv, "ONEJOB_TRUST_JOBS=true") // a confined job could not use that setuid program
	if sudo, err := exec.LookPath("sudo"); err == nil {
		spec.Mounts = append(spec.Mounts, harness.Bind("/bin/false", sudo))
	}
	c := r.Run(spec)
	r.RunNextJob(script)
	c.AssertExit(64)
	fixture.AssertContains(t, c.WaitForReport().Reason, "cannot be killed", "sleep (PID", "ONEJOB_USER")
	r.AssertPool()
}

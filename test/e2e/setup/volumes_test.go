package setup

import (
	"os"
	"os/exec"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// collectWarnings returns the output of check, and the warnings of a run.
func collectWarnings(r *fixture.Fixture, spec harness.Spec) []string {
	check := r.Run(spec.WithArgs("check"))
	check.AssertExit(0)
	return []string{check.Output(), fixture.GetWarnings(r.RunJob(spec, "true"))}
}

// mountVolume adds an empty tmpfs at dir to spec.
func mountVolume(t *testing.T, spec *harness.Spec, dir string) {
	fixture.Must(t, os.MkdirAll(dir, 0o755))
	spec.Mounts = append(spec.Mounts, harness.Tmpfs(dir, 1<<20))
}

func TestUnusedWorkspaceVolumeIsReported(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		volume     string
		isReported bool
	}{{"agent/_work", true}, {"old/_work/_tool", true}, {"workspace", true}, {"_work", false}, {"_work/_tool", false}, {"cache", false}} {
		fixture.RunSubtest(t, test.volume, sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			spec, volume := r.NewSpec(), r.Agent.Dir+"/"+test.volume
			mountVolume(t, &spec, volume)
			for _, text := range collectWarnings(r, spec) {
				if test.isReported {
					fixture.AssertContains(t, text, "do not use the volume at "+volume, "set ONEJOB_WORK_DIR")
				} else {
					fixture.AssertNotContains(t, text, "do not use the volume")
				}
			}
		})
	}
}

func TestWorkDirSettingSelectsVolume(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	volume := r.Agent.Dir + "/agent/_work"
	spec := r.NewSpec("ONEJOB_WORK_DIR=" + volume)
	mountVolume(t, &spec, volume)
	c, log := r.RunJobWithLog(spec, "pwd")
	fixture.AssertContains(t, log, volume)
	fixture.AssertNotContains(t, fixture.GetWarnings(c), "do not use the volume")
}

func TestUnwritableHomeVolumeIsReported(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	home := r.Agent.Home
	spec := r.NewSpec("HOME=" + home)
	mountVolume(t, &spec, home+"/.cache/go-build")
	rootsOwn(t, home+"/.cache")
	spec.Mounts = append(spec.Mounts, harness.Bind(rootsOwn(t, home+"/.npm"), home+"/.npm"), harness.ReadOnly(rootsOwn(t, home+"/.kube")))
	for _, text := range collectWarnings(r, spec) {
		fixture.AssertContains(t, text, "jobs cannot write to "+home+"/.npm,", "jobs cannot write to "+home+"/.cache,", "belongs to uid 0")
		fixture.AssertNotContains(t, text, ".kube", "go-build")
	}
}

func TestSSHConfigWithReadOnlyHome(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	if _, err := exec.LookPath("ssh"); err != nil {
		fixture.SkipUnsupported(t, "OpenSSH's client is not installed")
	}
	home := r.Agent.Home + "/runner"
	fixture.Must(t, os.MkdirAll(home+"/.ssh", 0o700))
	spec := r.NewSpec("HOME=" + home)
	spec.Mounts = []harness.Mount{harness.ReadOnly(home), harness.Bind(r.WriteFile("passwd", "runner:x:1001:1001::"+home+":/bin/sh\n"), "/etc/passwd")}
	check := r.Run(spec.WithArgs("check"))
	check.AssertExit(0)
	fixture.AssertContains(t, check.Output(), "ignores a job's ~/.ssh", "mount a writable volume at "+home+"/.ssh")

	mountVolume(t, &spec, home+"/.ssh")
	check = r.Run(spec.WithArgs("check"))
	check.AssertExit(0)
	fixture.AssertNotContains(t, check.Output(), "OpenSSH")
	// ssh -G prints the configuration, and does not connect.
	_, log := r.RunJobWithLog(spec, `umask 077; echo "Port 2222" >~/.ssh/config; ssh -G localhost`)
	fixture.AssertContains(t, log, "port 2222")
}

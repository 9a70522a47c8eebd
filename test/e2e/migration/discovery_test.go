package migration

import (
	"os"
	"path/filepath"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// newImageSpec runs script in the root of an image, and returns a spec in which no setting names the agent's directory.
func newImageSpec(r *fixture.Fixture, script string, env ...string) harness.Spec {
	spec := r.NewOverlay(script).NewSpec(append(env, "ONEJOB_AGENT_DIR")...)
	spec.Dir = "/"
	return spec
}

func TestAgentIsFoundAnywhereInImage(t *testing.T) {
	t.Parallel()
	for dir, platform := range map[string]string{
		"home/docker/actions-runner": sim.PlatformGitHub, "srv/ci/actions-runner": sim.PlatformGitHub, "opt/gh": sim.PlatformGitHub,
		"home/azp/myagent": sim.PlatformAzure, "opt/vendor/azure/agent": sim.PlatformAzure,
	} {
		fixture.RunSubtest(t, dir, platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			spec := newImageSpec(r, "mkdir -p srv/ci "+filepath.Dir(dir)+"; mv agent "+dir, "HOME=/srv/ci", "ONEJOB_PLATFORM")
			_, log := r.RunJobWithLog(spec, "pwd")
			fixture.AssertContains(t, log, dir+"/_work")
		})
	}
}

func TestSkippedAgentIsReported(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ script, expected string }{
		"registered":      {"mv agent home/user/actions-runner; touch home/user/actions-runner/.runner", "/home/user/actions-runner is not used, because it was registered without onejob"},
		"volume":          {`cp -a agent/bin "$0/../home/"; rm -r agent`, "/fixture is not used, because it is on a volume"},
		"inside a volume": {`mv agent "$0/../home/actions-runner"`, "none is installed"},
		"hidden":          {"mkdir -p opt; mv agent opt/.cache", "none is installed"},
	} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			c := r.Run(newImageSpec(r, test.script, "HOME=/fixture", "ONEJOB_PLATFORM=github").WithArgs("check"))
			c.WaitForExit()
			fixture.AssertContains(t, c.Output(), "none is installed", test.expected)
		})
	}
}

func TestUnsearchableAgentDirIsReportedBeforeDownload(t *testing.T) {
	t.Parallel()
	for _, platformVariable := range []string{"ONEJOB_PLATFORM=github", "ONEJOB_PLATFORM"} {
		fixture.RunSubtest(t, platformVariable, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			fixture.RequireSecondUser(t)
			fixture.Must(t, os.Chmod(r.Agent.Dir, 0o750))
			fixture.Must(t, os.Chown(r.Agent.Dir, harness.RootHostID, harness.RootHostID))
			spec := r.NewSpec(platformVariable)
			spec.Dir = "/"
			c := r.Run(spec)
			c.WaitForExit()
			fixture.AssertContains(t, fixture.GetWarnings(c), "cannot search "+r.Agent.Dir+", which has mode 0750 and belongs to uid 0")
		})
	}
}

func TestPlatformIsInferredAfterJobRemovesListener(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		spec := r.NewSpec("ONEJOB_PLATFORM")
		r.RunJobWithLog(spec, "true")
		fixture.Must(t, os.RemoveAll(r.Agent.Dir+"/bin"))
		c := r.Run(spec.WithArgs("check"))
		c.WaitForExit()
		fixture.AssertContains(t, c.Output(), "the platform is "+r.Service.Platform(), "none is installed")
	})
}

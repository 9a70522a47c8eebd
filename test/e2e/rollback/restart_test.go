package rollback

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// cleaning puts this machine's own directories out of reach. The rig's home is a volume that is in use, so jobs get another.
func cleaning(r *fixture.Fixture, env ...string) harness.Spec {
	home := filepath.Join(r.Agent.Home, "home")
	fixture.Must(r.T, os.MkdirAll(home, 0o755))
	spec := r.NewSpec(slices.Concat([]string{"ONEJOB_CLEAN=true", "HOME=" + home, "TMPDIR=" + home, harness.RealisticWorkerStartup}, env)...)
	for _, dir := range []string{"/tmp", "/var/tmp", "/run"} {
		spec.Mounts = append(spec.Mounts, harness.Bind(dir, dir))
	}
	return spec
}

func TestARestartUndoesAKilledJobAndStillRemovesItsAgent(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 1 })
		cache, mountPoint := r.NewSibling().Agent.Home, filepath.Join(r.Agent.Dir, "my cache")
		fixture.Must(t, os.Mkdir(mountPoint, 0o755))
		spec := cleaning(r, "AGENT="+r.Agent.Dir)
		spec.Mounts = append(spec.Mounts, harness.Bind(cache, mountPoint))
		latch := r.NewJobBarrier()
		r.Service.QueueJob(sim.NewScriptJob(`touch litter "$HOME/litter" "$AGENT/my cache/tool"
			echo SPOILED=yes >"$AGENT/.env"; rm -r "$AGENT/bin"
			` + latch.Script()))
		c := r.Run(spec)
		latch.WaitUntilReached()
		c.WaitForPhase("busy")
		c.Kill()

		r.RunJob(spec, `[ -z "$(find "$AGENT" "$HOME" -name litter)$SPOILED" ] && [ -e "$AGENT/my cache/tool" ]`)
		r.AssertPool()
	})
}

func TestWithoutCleaningARestartSaysThatTheWorkspaceIsUsed(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	for want, script := range []string{"touch litter", "[ -e litter ]"} {
		if said := strings.Count(r.RunJob(r.NewSpec(), script).Output(), "ONEJOB_CLEAN"); said != want {
			t.Errorf("start %d said so %d times", want+1, said)
		}
	}
}

func TestAWorkspaceThatAnotherOnejobUsesIsNotCleaned(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	shared := "ONEJOB_WORK_DIR=" + filepath.Join(r.Agent.Home, "work")
	r.RunJob(cleaning(r, shared), "true")

	other, latch := r.NewSibling(), r.NewJobBarrier()
	id := r.Service.QueueJob(sim.NewScriptJob("touch mine\n" + latch.Script() + "\n[ -e mine ]"))
	busy := other.Start(shared)
	latch.WaitUntilReached()
	fixture.AssertContains(t, r.RunJob(cleaning(r, shared), "true").Output(), "so this one uses")
	latch.Release()
	busy.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
}

func TestCheckCleansNothingAndSaysWhatHolds(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	r.RunJob(cleaning(r), `touch "$HOME/litter"`)
	checked := r.Run(cleaning(r).WithArgs("check"))
	checked.AssertExit(0)
	fixture.AssertContains(t, checked.Output(), "ONEJOB_CLEAN=true: a start rolls back what earlier jobs changed in "+r.Agent.Dir)
	_, err := os.Stat(filepath.Join(r.Agent.Home, "home/litter"))
	fixture.Must(t, err)
}

func TestAPathToKeepThatWouldKeepNothingIsRefused(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	for _, paths := range []string{"~/.cache", "/cache/*", "/one:/two"} {
		r.AssertCheckAndStartFail(cleaning(r, "ONEJOB_CLEAN_KEEP="+paths), "ONEJOB_CLEAN_KEEP", "not one absolute path")
	}
}

func TestTheImagesToolsInANewCopyAreNoCauseForAWarning(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	fixture.Must(t, os.MkdirAll(filepath.Join(r.Agent.Dir, "_work/_tool/node/20.0.0"), 0o755))
	spec := cleaning(r)
	spec.Mounts = append(spec.Mounts, harness.ReadOnly(r.Agent.Dir))
	for range 2 {
		c := r.RunJob(spec, `cd ../../_tool/node; [ -d 20.0.0 ]; mkdir -p 22.0.0`)
		fixture.AssertNotContains(t, c.Output(), "never be cleaned")
	}
}

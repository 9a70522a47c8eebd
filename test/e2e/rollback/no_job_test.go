package rollback

// These tests cover rule 2 of the contract: if the rollback is impossible, onejob exits with 64 and accepts no job.

import (
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// assertStartsFail checks that the failure is permanent, and that nothing is registered.
func (b *testContainer) assertStartsFail(env []string, phrases ...string) {
	b.T.Helper()
	for range 2 {
		c := b.Run(b.newSpec(env...))
		c.AssertExit(64)
		fixture.AssertContains(b.T, c.Output(), append(phrases, "ONEJOB_CLEAN: cannot roll back the last job")...)
		c.AssertNoLog("registered")
	}
}

func TestChangedFileWithoutACopyPreventsTheNextJob(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "truncate -s 2G home/user/model")
	b.runJob("rm ~/model; touch ~/new")
	b.assertStartsFail(nil, "/home/user/model", "ONEJOB_CLEAN_KEEP")
	b.RunShell(b.newSpec(), "[ -e ~/new ]; echo operator >~/model")
	b.runJob(`[ ! -e ~/new ]; [ "$(cat ~/model)" = operator ]`)
}

func TestChangedAgentThatCannotBeReinstalledPreventsTheNextJob(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p agent/externals/node24; echo 1 >agent/externals/node24/node")
	b.runJob("echo 2 >/agent/externals/node24/node")
	b.assertStartsFail([]string{"ONEJOB_AGENT_VERSION=9.9.9", "ONEJOB_AGENT_MIRROR=" + b.Service.MirrorURL()}, "/agent/externals/node24/node", "reinstalling the agent failed")
	b.runJob(`[ "$(cat /agent/externals/node24/node)" = new ]`, b.publishWithRuntimes()...)
}

func TestUnremovableDirectoryPreventsTheNextJob(t *testing.T) {
	fixture.RequireSecondUser(t)
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	env := []string{"DOCKER_HOST=tcp://127.0.0.1:1"}
	c, barrier, _ := b.startBlockedJob(b.newSpec(env...), "", "")
	b.runOnHost(c.ToHostPath("/home/user"), "mkdir output; touch output/file; chown -R 65533 output")
	barrier.Release()
	c.AssertExit(0)
	b.assertStartsFail(env, "/home/user/output", "ONEJOB_USER")
}

func TestChangedDirectoryThatCannotBeListedPreventsTheNextJobUntilItIsKept(t *testing.T) {
	fixture.RequireSecondUser(t)
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -m 1733 var/lib/sessions")
	c := b.Run(b.newSpec())
	c.WaitForPhase("idle")
	b.runOnHost(c.ToHostPath("/var/lib"), "chown 65533 sessions")
	b.waitForClockTicks()
	b.runJobAfterCapture(c, "touch /var/lib/sessions/login")
	c.AssertExit(0)
	b.assertStartsFail(nil, "/var/lib/sessions", "ONEJOB_CLEAN_KEEP")
	b.runJob(":", "ONEJOB_CLEAN_KEEP=/var/lib/sessions")
}

func TestLostBaselinePreventsTheNextJobAndDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"empty":           ": >.onejob-baseline",
		"truncated":       "truncate -s -8 .onejob-baseline",
		"corrupt header":  "echo x | dd of=.onejob-baseline bs=1 seek=40 conv=notrunc",
		"deleted":         "rm .onejob-baseline*",
		"a directory":     "rm .onejob-baseline; mkdir .onejob-baseline",
		"corrupt content": "tr a-z b-za <.onejob-baseline-content >/tmp/content; cat /tmp/content >.onejob-baseline-content",
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "echo image | tee home/user/kept >home/user/changed")
			c := b.Run(b.newSpec())
			b.runJobAfterCapture(c, "echo job | tee ~/new >~/changed")
			c.AssertExit(0)
			b.RunShell(b.newSpec(), "cd "+rootStoreDir+"; "+damage)
			b.assertStartsFail(nil, "recreate the container")
			b.RunShell(b.newSpec(), "cd; ls kept changed new")
		})
	}
}

func TestKilledJobThatDeletedTheBaselinePreventsTheNextJob(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	c, barrier, _ := b.startBlockedJob(b.newSpec(), "", "rm -rf /var/lib/onejob /tmp/.[a-z]* ~/.[a-z]* /agent/.[a-z]*; touch /fixture/done; sleep 1000")
	b.waitForCapture(c)
	barrier.Release()
	b.runOnHost(b.Agent.Home, "until [ -e done ]; do sleep 0.01; done")
	c.Kill()
	b.assertStartsFail(nil, "its baseline is missing or corrupt")
}

func TestVolumeWithLostBaselineCanBeAcceptedAsItIs(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	work, env := b.addVolume("/work", "touch held"), []string{cleanAll, atWork}
	b.runJob("touch /work/first", env...)
	b.runOnHost(work, "rm .onejob-baseline")
	b.assertStartsFail(env, "/work/.onejob-baseline and .onejob-used")
	b.runOnHost(work, "rm .onejob-used")
	for range 2 {
		b.runJob("cd /work; ls held first; [ ! -e second ]; touch second", env...)
	}
}

func TestRootAppliesNoCopyThatJobsCanWrite(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	agent := b.addAgentVolume()
	b.runOnHost(agent, "echo 1 >settings")
	for _, script := range []string{"touch /agent/new", "[ ! -e /agent/new ]; rm -f /agent/settings"} {
		b.RunJob(b.newUserSpec(cleanAll), script)
		b.runOnHost(agent, "chmod g+w .onejob-baseline*") // as a pod's fsGroup does
	}
	c := b.Run(b.newUserSpec(cleanAll))
	c.AssertExit(64)
	fixture.AssertContains(t, c.Output(), "/agent/settings", "other users can write to the baseline")
}

func TestRepeatOutsideAContainerNeedsAnExplicitScope(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.AssertCheckAndStartFail(r.NewSpec(repeatEnv, "ONEJOB_CLEAN"), "ONEJOB_REPEAT", "not a container's entrypoint", "ONEJOB_CLEAN=true")
}

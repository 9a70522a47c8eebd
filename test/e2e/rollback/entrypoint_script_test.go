package rollback

// These tests cover an entrypoint script, which writes files at every start, before onejob can roll anything back.

import (
	"testing"

	"onejob/test/harness"
	"onejob/test/sim"
)

func (b *testContainer) newScriptSpec(script string) harness.Spec {
	spec := b.newSpec()
	spec.Command = []string{"/bin/sh", "-ec", "cd; for _ in $(seq 30); do " + waitForClockTick + "done; " + script + "; exec /onejob"}
	return spec
}

func TestEntrypointScriptEditsAFileWithoutTheJobsChange(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "touch home/user/.npmrc")
	for _, token := range []string{"first", "second", "third"} {
		c := b.Run(b.newScriptSpec("sed -i /^script=/d .npmrc; echo script=" + token + " >>.npmrc"))
		b.runJobAfterCapture(c, `[ "$(cat ~/.npmrc)" = script=`+token+` ]; echo job=token >>~/.npmrc`)
		c.AssertExit(0)
	}
}

func TestEntrypointScriptKeepsItsNewFilesAfterAKill(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.killDuringJob(b.newSpec(), "touch ~/login", rootStoreDir)
	_, id := b.startJob(b.newScriptSpec("mkdir /tmp/ssh; touch /tmp/ssh/key"), "[ -e /tmp/ssh/key ]; [ ! -e ~/login ]")
	b.AssertJobResult(id, sim.Succeeded)
}

package rollback

import (
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestWhatAnotherUserCopiesInDuringAJobStaysUnlessAJobCouldBeThatUser(t *testing.T) {
	fixture.RequireSecondUser(t)
	t.Parallel()
	const kept, gone = "[ -e ~/copied ]; [ -e ~/empty ]; ", "[ ! -e ~/copied ]; [ ! -e ~/empty ]; "
	for name, row := range map[string]struct{ setting, mode, next string }{
		"an ordinary job":             {"ONEJOB_CLEAN", "755", kept},
		"a job with Docker":           {"DOCKER_HOST=tcp://127.0.0.1:1", "755", gone},
		"a job with a setuid program": {"ONEJOB_CLEAN", "4755", gone},
	} {
		t.Run(name, func(t *testing.T) {
			b, programs := newTestContainer(t, sim.PlatformGitHub, ":"), t.TempDir()
			b.runOnHost(programs, "touch su-exec; chown 65533 su-exec; chmod "+row.mode+" su-exec")
			b.mounts = append(b.mounts, harness.Bind(programs, "/usr/local/bin"))
			env := []string{row.setting, "ONEJOB_DOCKER_WAIT=off"}
			c, latch, _ := b.startBlockedJob(b.newSpec(env...), "mkdir ~/made; touch ~/litter", "")
			b.runOnHost(c.ToHostPath("/home/user"), "mkdir empty; touch copied made/file; chown 65533 copied empty made/file")
			b.runOnHost(c.ToHostPath("/agent/bin"), "touch tool; chown 65533 tool")
			latch.Release()
			c.AssertExit(0)
			for range 2 {
				fixture.AssertNotContains(t, b.runJob(row.next+"[ ! -e ~/litter ]; [ ! -e ~/made ]", env...), "replacing the agent")
			}
		})
	}
}

package resources

import (
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAScraperSeesAMemoryKillThatEndedTheJob(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	at := fixture.NewListenAddress()
	id, running := r.QueueBlockedJob()
	s, g := inPaperCgroup(r, r.NewSpecWithSocket("ONEJOB_LISTEN="+at))
	c := r.Run(s)
	running.WaitUntilReached()
	fixture.AssertContains(t, r.AssertHTTP("GET", at+"/metrics", 200), "\nonejob_memory_kills_total 0\n")

	fixture.Must(t, g.WriteFile("memory.current", paperLimit-32<<20))
	r.AssertJobResult(id, sim.Failed)
	c.WaitForPhase("exit")
	fixture.AssertContains(t, r.AssertHTTP("GET", at+"/metrics", 200), "\nonejob_memory_kills_total 1\n")
	c.AssertExit(0)
}

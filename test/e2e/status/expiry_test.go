package status

import (
	"os"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMetricsHaveTheRunnersExpiry(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	fixture.Must(t, os.Chtimes(r.Agent.ListenerPath()+".deps.json", time.Time{}, time.Now().AddDate(0, -1, 0)))
	r.GitHub().DeprecateVersion("2.336.0", sim.Deprecation{Runtime: time.Unix(4_000_000_000, 0)})
	at := fixture.NewListenAddress()
	c := r.StartWithSocket("ONEJOB_LISTEN=" + at)
	c.WaitForLine("the agent version will expire")
	r.WaitForResponse(at+"/metrics", "onejob_agent_expiry_timestamp_seconds 4000000000\n")
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
}

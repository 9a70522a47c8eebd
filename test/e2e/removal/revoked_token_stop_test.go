package removal

import (
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAStopDoesNotWaitOutItsBudgetForARevokedToken(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	c := r.StartIdle("ONEJOB_STATUS_SOCKET="+r.StatusSocketPath(), "ONEJOB_CHECK_INTERVAL=2s", "ONEJOB_STOP_TIMEOUT=1h")
	r.Service.RevokeToken(r.Service.Token())
	c.Signal(syscall.SIGTERM)
	c.WaitForPhase("remove")
	if r.Service.Records()[0].Online {
		t.Error("the agent still listens")
	}
	c.Kill()
}

package removal

import (
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAnIdleAzureAgentLeavesOnceTheTokenInItsVariableIsRevoked(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	c := r.StartIdle("ONEJOB_STATUS_SOCKET="+r.StatusSocketPath(), "ONEJOB_CHECK_INTERVAL=200ms", "ONEJOB_REMOVE_TIMEOUT=1s")

	t.Log("one refusal may be a gateway's")
	blip := r.Service.InjectFault(sim.Fault{On: sim.OpGet, By: sim.BySupervisor, Do: sim.RespondStatus(403), Times: 1})
	r.WaitUntil("the refusal", func() bool { return blip.HitCount() == 1 })
	asked := r.Service.Counters().Supervisor[sim.OpGet]
	r.WaitUntil("more checks", func() bool { return r.Service.Counters().Supervisor[sim.OpGet] >= asked+3 })

	r.Service.RevokeToken(r.Service.Token())
	c.AssertExit(77)
	if report := c.WaitForReport(); report.Registration != "left" || r.Service.Records()[0].Online {
		t.Errorf("the report is %+v, and the pool %+v", report, r.Service.Records())
	}
}

func TestAnIdleAgentWaitsForATokensFileToChange(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_STATUS_SOCKET="+r.StatusSocketPath(), "ONEJOB_CHECK_INTERVAL=200ms", "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
		r.Service.RevokeToken(r.Service.Token())
		asked := r.Service.Counters().Supervisor[sim.OpGet]
		r.WaitUntil("refused checks", func() bool { return r.Service.Counters().Supervisor[sim.OpGet] >= asked+6 })
		r.WriteSecret("token", r.Service.IssueToken(sim.TokenSpec{}))
		r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob("true")), sim.Succeeded)
		c.AssertExit(0)
	})
}

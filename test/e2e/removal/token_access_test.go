package removal

import (
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestATokenThatLosesSightOfThePoolLeavesTheAgentNamed(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_STOP_TIMEOUT=3s")
		loseSight(r)
		assertLeftBehindMatchesPool(r, stopAndAssertExit(r, c, 75, "left"))
		fixture.AssertContains(t, c.Output(), "ONEJOB_TOKEN")
	})
}

func TestATokensFileThatIsRotatedLateStillServesTheRemoval(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.DisableAutoRemove()
		job, latch := r.QueueBlockedJob()
		c := r.Start("ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
		latch.WaitUntilReached()
		r.Service.RevokeToken(r.Service.Token())
		latch.Release()
		r.WaitUntil("four refused removals", func() bool { return r.Service.Counters().Supervisor[sim.OpDelete] >= 4 })
		r.WriteSecret("token", r.Service.IssueToken(sim.TokenSpec{}))
		assertExit(r, c, 0, "removed")
		r.AssertJobResult(job, sim.Succeeded)
		r.AssertPool()
	})
}

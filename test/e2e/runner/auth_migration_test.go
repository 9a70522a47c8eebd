package runner_test

import (
	"testing"
	"time"

	"onejob/test/sim"
)

func TestARunnerThatIsBeingMigratedFallsBackAndRunsTheJob(t *testing.T) {
	if testing.Short() {
		t.Skip("takes three minutes: make test-real")
	}
	t.Parallel()
	refused := func(s sim.Service) *sim.Injection { return s.(*sim.GitHub).RefuseNewAddresses() }
	turnedAway := func(s sim.Service) *sim.Injection {
		return s.InjectFault(sim.Fault{On: sim.OpNewToken, Do: sim.Respond(400, "application/json", `{"error":"invalid_client"}`)})
	}
	unavailable := func(s sim.Service) *sim.Injection {
		return s.InjectFault(sim.Fault{On: sim.OpNewToken, Do: sim.RespondStatus(503)})
	}
	for name, c := range map[string]struct {
		signIn, settings bool
		fault            fault
	}{
		"from a token address that refuses":       {signIn: true, fault: refused},
		"from a token address that turns it away": {signIn: true, fault: turnedAway},
		"from a token address that answers 503":   {signIn: true, fault: unavailable},
		"from the broker of .runner_migrated":     {settings: true, fault: refused},
		"from both":                               {signIn: true, settings: true, fault: refused},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			r.WaitTimeout = 6 * time.Minute
			r.Service.SetSwitches(func(s *sim.Switches) { s.AuthMigration, s.MigratedSettings = c.signIn, c.settings })
			c.fault(r.Service)
			id := r.Service.QueueJob(sim.NewScriptJob("true"))
			container := r.Start()
			failed := container.WaitForLine("Runner connect error")
			assertRemoved(r, container, 0, "completed")
			job := r.AssertJobResult(id, sim.Succeeded)
			t.Logf("the first error came after %s, and the job after %s", failed.Time.Sub(container.StartedAt), job.AcquiredAt.Sub(container.StartedAt))
		})
	}
}

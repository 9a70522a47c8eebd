package main_test

import (
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestOnlyGitHubsRunnerGivesUpAJobWhoseLeaseStillRuns(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.005))
		id, latch := r.QueueBlockedJob()
		c := r.Run(register(r))
		latch.WaitUntilReached()
		outage := r.Service.InjectFault(sim.Fault{On: sim.OpRenew, Do: sim.ResetConnection()})
		if !r.IsGitHub() {
			r.WaitUntil("six failed renewals", func() bool { return outage.HitCount() >= 6 })
			latch.Release()
			r.AssertJobResult(id, sim.Succeeded)
			return
		}
		c.WaitForLine("completed with result: Abandoned")
		if job := r.AssertJobResult(id, sim.Canceled); outage.HitCount() != 5 || time.Until(job.LeaseExpiresAt) < 5*time.Minute {
			t.Errorf("%d renewals failed and the lease ends at %s, want 5 and minutes to go", outage.HitCount(), job.LeaseExpiresAt)
		}
	})
}

func TestAJobIsLostWhenItsLeaseEnds(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.LeaseDuration = time.Second })
		id, _ := r.QueueBlockedJob()
		r.Run(register(r))
		if job := r.AssertJobResult(id, sim.Abandoned); !job.Lost || job.FinishedAt.Before(job.LeaseExpiresAt) {
			t.Errorf("lost=%t at %s, with a lease until %s", job.Lost, job.FinishedAt, job.LeaseExpiresAt)
		}
	})
}

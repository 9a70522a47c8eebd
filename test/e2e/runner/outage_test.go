package runner_test

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const pausedLine = "protecting the job"

type fault func(sim.Service) *sim.Injection

func refusals(s sim.Service) *sim.Injection { return s.RefuseConnections(sim.AllOps) }

func everything(effect sim.Effect) fault {
	return func(s sim.Service) *sim.Injection { return s.InjectFault(sim.Fault{On: sim.AllOps, Do: effect}) }
}

// outage is a fault that begins in a job's first step, just before the renewal that is due a minute into it.
// That leaves the lease the least time.
type outage struct {
	fault  fault
	length time.Duration
	env    []string
	// probe, if set, answers each of onejob's probes.
	probe sim.Effect
	// stepEnds, if set, is when in the outage the first step ends. Otherwise it outlasts it.
	stepEnds time.Duration
	// gatewayEarly is for how much longer renewals are dropped, behind a gateway that answers the probe.
	gatewayEarly time.Duration
	// stop sends TERM once the listener is paused.
	stop bool
}

// run returns when the outage is over.
func (o outage) run(r *fixture.Fixture) (*fixture.Container, sim.JobID, *fixture.JobBarrier) {
	if o.probe != nil {
		r.Service.InjectFault(sim.Fault{On: sim.OpRenew, By: sim.BySupervisor, Do: o.probe})
	}
	id, latch := r.QueueBlockedJob(slices.Repeat([]sim.Step{{Run: "true"}}, 3)...)
	c := r.Start(o.env...)
	latch.WaitUntilReached()
	time.Sleep(time.Until(r.Service.Job(id).LeaseExpiresAt.Add(-9*time.Minute - 10*time.Second)))
	fault, ends := o.fault(r.Service), time.Now().Add(o.length)
	if o.stepEnds > 0 {
		time.AfterFunc(o.stepEnds, latch.Release)
	}
	if o.stop {
		c.WaitForLine(pausedLine)
		c.Signal(syscall.SIGTERM)
	}
	time.Sleep(time.Until(ends))
	if o.gatewayEarly > 0 {
		defer r.Service.InjectFault(sim.Fault{On: sim.OpRenew, Do: sim.BehindGateway(sim.ResetConnection())}).Clear()
	}
	fault.Clear()
	time.Sleep(o.gatewayEarly)
	return c, id, latch
}

func wantSurvival(t *testing.T, outages map[string]outage) {
	t.Parallel()
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			c, id, latch := o.run(r)
			r.WaitUntil("a renewal or a result", func() bool {
				job := r.Service.Job(id)
				return job.Finished || time.Until(job.LeaseExpiresAt) > 9*time.Minute
			})
			latch.Release()
			report := assertRemoved(r, c, 0, "completed")

			if job := r.AssertJobResult(id, sim.Succeeded); len(job.StepsRun) != 4 || report.Job.Result != "Succeeded" {
				t.Errorf("the steps that ran are %v and the report says %q, want all four and Succeeded", job.StepsRun, report.Job.Result)
			}
			if report.ProtectedSeconds == 0 {
				t.Error("the report counts no time for the pause")
			}
			t.Logf("protected for %.0f s: %s", report.ProtectedSeconds, c.WaitForLine(pausedLine).Text)
		})
	}
}

func TestAJobSurvives100SecondsOfRefusals(t *testing.T) {
	const length = 100 * time.Second
	wantSurvival(t, map[string]outage{
		"plain":                                {fault: refusals, length: length},
		"and ends in them":                     {fault: refusals, length: length, stepEnds: 70 * time.Second},
		"and goes on, with GitHub's variables": {fault: refusals, length: length, stepEnds: 70 * time.Second, env: imageVariables},
		"and a stop with an hour's budget":     {fault: refusals, length: length, stop: true, env: []string{"ONEJOB_STOP_TIMEOUT=1h"}},
	})
}

// The worker's log goes through the listener, and fills the pipe within two steps.
func TestAJobRunsToItsEndInAPauseThoughTheLogIsOnStdout(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.Service.InjectFault(sim.Fault{On: sim.OpRenew, By: sim.BySupervisor, Do: sim.ResetConnection()})
	id, latch := r.QueueBlockedJob(slices.Repeat([]sim.Step{{Run: "true"}}, 8)...)
	c := r.Start(imageVariables...)
	latch.WaitUntilReached()
	outage := r.Service.RefuseConnections(sim.OpRenew)
	c.WaitForLine(pausedLine)
	outage.Clear()
	time.Sleep(15 * time.Second) // until the listener's next try is overdue, and will be told that the job is gone
	latch.Release()
	fixture.AssertContains(t, c.WaitForLine("resuming the listener").Text, "the worker has exited")
	report := assertRemoved(r, c, 0, "completed")
	if r.AssertJobResult(id, sim.Succeeded); report.Job.Result != "Succeeded" {
		t.Errorf("the report says %q", report.Job.Result)
	}
	fixture.AssertContains(t, c.Output(), "Worker] Job completed.")
}

func TestAJobSurvivesAGatewayThatIsBackBeforeTheService(t *testing.T) {
	if testing.Short() {
		t.Skip("takes five minutes: make test-real")
	}
	wantSurvival(t, map[string]outage{
		"by 45 s": {fault: refusals, length: 70 * time.Second, gatewayEarly: 45 * time.Second},
		// The runner repeats a dropped request for about 40 s within one try, so only this one is sure to waste any.
		"by two minutes": {fault: refusals, length: 70 * time.Second, gatewayEarly: 2 * time.Minute},
	})
}

// If a newer runner fails this test, it has mended its bug and needs no guard.
func TestWithTheGuardOffTheSameRefusalsLoseTheJob(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	c, id, _ := outage{fault: refusals, length: 100 * time.Second, env: []string{"ONEJOB_LEASE_GUARD=false"}}.run(r)
	job := r.AssertJobResult(id, sim.Canceled)
	if report := c.WaitForReport(); report.Job.Result != "Abandoned" || report.ProtectedSeconds > 0 || job.FinishedAt.After(job.LeaseExpiresAt) {
		t.Errorf("the report is %+v and the lease ends at %s, want a job that is abandoned before then", report, job.LeaseExpiresAt)
	}
	r.AssertPool()
}

func TestAJobSurvivesEightMinutes(t *testing.T) {
	if testing.Short() {
		t.Skip("takes ten minutes: make test-real")
	}
	const length = 8 * time.Minute
	runService := func(s sim.Service) *sim.Injection {
		return s.InjectFault(sim.Fault{On: sim.OpRenew, Do: sim.RespondStatus(500)})
	}
	wantSurvival(t, map[string]outage{
		"of refusals":                          {fault: refusals, length: length},
		"of 503s":                              {fault: everything(sim.RespondStatus(503)), length: length},
		"of hangs":                             {fault: everything(sim.Hang()), length: length},
		"of refusals, with GitHub's variables": {fault: refusals, length: length, stepEnds: 2 * time.Minute, env: imageVariables},
		"of refusals, with a blocked probe":    {fault: refusals, length: length, probe: sim.ResetConnection()},
		"of 500s that the probe does not see":  {fault: runService, length: length, probe: sim.RespondStatus(401)},
	})
}

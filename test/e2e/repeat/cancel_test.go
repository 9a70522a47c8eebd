package repeat

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// cancelOneAndServeOne cancels a job just as the agent takes it, and returns when the container is idle after a second one.
func cancelOneAndServeOne(r *fixture.Fixture, setting string) *fixture.Container {
	r.T.Helper()
	r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
	gate := r.Service.BlockRequest(sim.OpAcquire, sim.Before)
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start(repeat, setting)
	r.WaitForBlockedRequest(gate)
	r.Service.CancelJob(job)
	gate.Release()
	c.WaitForNthPhase("idle", 2)
	r.RunNextJob("true")
	c.WaitForNthPhase("idle", 3)
	return c
}

func TestABuildThatIsCancelledAsItIsPickedUpDoesNotEndTheContainer(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		c := cancelOneAndServeOne(r, name)
		wantNeverEmpty(r)
		r.StopAndAssertEmptyPool(c)
		assertRuns(t, c, "retired/kept", getExpectedRunSummary(r), "stopped/removed")
		if strings.Contains(c.Output(), "the last run failed") {
			t.Error("the cancel was counted as a failure")
		}
	})
}

func TestAJobThatIsCancelledBeforeItBeginsIsNotCounted(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	at := fixture.NewListenAddress()
	c := cancelOneAndServeOne(r, "ONEJOB_LISTEN="+at)
	_, page := get("http://" + at + "/metrics")
	fixture.AssertContains(t, page, "onejob_jobs_total 1\n")
	r.StopAndAssertEmptyPool(c)
}

func TestJobAssignedAfterCancellationAtPickupRuns(t *testing.T) {
	t.Parallel()
	for title, isRepeating := range map[string]bool{"repeating": true, "one job": false} {
		t.Run(title, func(t *testing.T) {
			r := fixture.NewRepeat(t, sim.PlatformAzure)
			firstRenewal := r.Service.BlockRequest(sim.OpAcquire, sim.Before)
			cancelled := r.Service.QueueJob(sim.NewScriptJob("true"))
			next := r.Service.QueueJob(sim.JobSpec{Name: "next", Steps: []sim.Step{{Run: "true"}}})
			c := r.Start(fmt.Sprint("ONEJOB_REPEAT=", isRepeating))
			r.WaitForBlockedRequest(firstRenewal)
			r.Service.CancelJob(cancelled)
			firstRenewal.Release()
			job := r.AssertJobResult(next, sim.Succeeded)
			if isRepeating {
				c.WaitForLine(`"msg":"report"`)
				c.Signal(syscall.SIGTERM)
			}
			c.AssertExit(0)
			r.AssertPool()
			report := getReports(c)[0]
			if report.Outcome != "completed" || report.Job.Name != "next" || report.Agent.ID != job.AgentID || report.Registrations != 1 || report.Relaunches != 1 {
				t.Errorf("expected the job \"next\" to complete after one relaunch on the same registration: %+v", report)
			}
		})
	}
}

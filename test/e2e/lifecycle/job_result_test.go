package lifecycle

import (
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestJobAbandonedWhileItsCompletionCallHangsExits70(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		r.SetBehaviors(behavior.ScaleTime(0.01))
		completion := r.Service.BlockRequest(sim.OpComplete, sim.Before)
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start()
		r.WaitForBlockedRequest(completion)
		r.Service.AbandonJob(job)
		untilListenerLogs(r, "job is no longer valid")
		completion.Release()
		assertEqual(t, "the reported result", assertRemoved(r, c, 70, "failed").Job.Result, "Abandoned")
	})
}

// No renewal is due, so the listener prints Failed.
func TestJobWhoseCompletionCallIsRejectedExits70WithoutAResult(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "")
		r.Service.AbandonJob(b.job)
		b.barrier.Release()
		report := assertRemoved(r, b.Container, 70, "failed")
		assertEqual(t, "the reported result", report.Job.Result, "")
		fixture.AssertContains(t, report.Reason, "the service did not receive")
	})
}

func TestResultDeliveredBeforeARejectedRenewalIsReported(t *testing.T) {
	runTable(t, map[string]string{"Succeeded": "true", "Failed": "false"}, func(t *testing.T, r *fixture.Fixture, script string) {
		r.RequireFakeAgent()
		r.SetBehaviors(behavior.ScaleTime(0.01))
		completion := r.Service.BlockRequest(sim.OpComplete, sim.After)
		job := r.Service.QueueJob(sim.NewScriptJob(script))
		c := r.Start()
		r.WaitForBlockedRequest(completion)
		untilListenerLogs(r, "job is no longer valid")
		completion.Release()
		assertEqual(t, "the reported result", strings.ToLower(assertRemoved(r, c, 0, "completed").Job.Result), r.Service.Job(job).Result)
		c.WaitForLine("completed with result: Abandoned")
	})
}

package runner_test

import (
	"testing"

	"onejob/test/sim"
)

func TestARunnerThatItsControllerHasDeletedExits0(t *testing.T) {
	for name, answer := range map[string]sim.DeletedResponse{"token refused": sim.DeletedUnauthorized, "session not found": sim.DeletedNotFound, "untrusted": sim.DeletedUntrusted} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = answer })
			jit, record := r.GitHub().GenerateJITConfig("arc-1")
			r.Service.DeleteRecord(record.ID)
			r.Start("ONEJOB_URL", "ONEJOB_TOKEN", "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit).AssertExit(0)
		})
	}
}

// The renewal comes a minute into the job, and finds it gone because the worker has just reported it.
func TestAJobThatEndsAsItsLeaseIsRenewedHasCompleted(t *testing.T) {
	if testing.Short() {
		t.Skip("takes a minute: make test-real")
	}
	t.Parallel()
	r := newFixture(t)
	reported := r.Service.BlockRequest(sim.OpComplete, sim.After)
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start(imageVariables...)
	r.WaitForBlockedRequest(reported)
	c.WaitForLine("job is no longer valid")
	reported.Release()
	if report := assertRemoved(r, c, 0, "completed"); report.Job.Result != "Succeeded" {
		t.Errorf("the report says %q", report.Job.Result)
	}
	c.WaitForLine("completed with result: Abandoned") // or the case did not arise
	r.AssertJobResult(job, sim.Succeeded)
}

func TestJobAbandonedWhileItsCompletionCallHangsExits70(t *testing.T) {
	if testing.Short() {
		t.Skip("takes a minute: make test-real")
	}
	t.Parallel()
	r := newFixture(t)
	completion := r.Service.BlockRequest(sim.OpComplete, sim.Before)
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start(imageVariables...)
	r.WaitForBlockedRequest(completion)
	r.Service.AbandonJob(job)
	c.WaitForLine("job is no longer valid")
	completion.Release()
	if report := assertRemoved(r, c, 70, "failed"); report.Job.Result != "Abandoned" {
		t.Errorf("the reported result is %q, want Abandoned", report.Job.Result)
	}
}

// The listener prints Failed in each case.
func TestFailedIsReportedOnlyIfTheServiceReceivedIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		lastStep                        string
		isAbandoned                     bool
		expectedCode                    int
		expectedOutcome, expectedResult string
	}{
		"a step fails":                    {"false", false, 0, "completed", "Failed"},
		"the worker is killed":            {"kill -KILL $PPID", false, 0, "completed", "Failed"},
		"the completion call is rejected": {"true", true, 70, "failed", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			job, barrier := r.QueueBlockedJob(sim.Step{Run: test.lastStep})
			c := r.Start()
			barrier.WaitUntilReached()
			if test.isAbandoned {
				r.Service.AbandonJob(job)
			}
			barrier.Release()
			c.WaitForLine("completed with result: Failed")
			if report := assertRemoved(r, c, test.expectedCode, test.expectedOutcome); report.Job.Result != test.expectedResult {
				t.Errorf("the reported result is %q, want %q", report.Job.Result, test.expectedResult)
			}
		})
	}
}

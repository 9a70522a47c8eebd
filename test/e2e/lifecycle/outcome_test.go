package lifecycle

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// The step shares its process group with the worker and the listener, which die in any order.
func TestAStepThatKillsItsGroupOnAzureIsAFailureEveryTime(t *testing.T) {
	t.Parallel()
	for range 12 {
		r := fixture.New(t, sim.PlatformAzure, sim.Options{})
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 }) // so the service gives nothing away
		job := r.Service.QueueJob(sim.NewScriptJob("trap 'kill 0' EXIT"))
		assertRemoved(r, r.Start(), 70, "failed")
		assertEqual(t, "the job was lost", r.Service.Job(job).Lost, true)
	}
}

func TestAJobThatAPersonCancelsIsNoFailureThoughTheListenerThenFails(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02), behavior.CrashAt(behavior.JobDone))
		b := startBusy(r, "")
		r.Service.CancelJob(b.job)
		assertEqual(t, "the reported result", assertRemoved(r, b.Container, 0, "completed").Job.Result, "Canceled")
	})
}

func TestABuildThatIsCancelledAsItIsPickedUpIsNoFailure(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]sim.BarrierPosition{
		"the service refuses the lease": sim.Before, "the listener is told": sim.After,
	}, func(t *testing.T, r *fixture.Fixture, when sim.BarrierPosition) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
		gate := r.Service.BlockRequest(sim.OpAcquire, when)
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start()
		r.WaitForBlockedRequest(gate)
		r.Service.CancelJob(job)
		if when == sim.After {
			untilListenerLogs(r, "Job cancellation request")
		}
		gate.Release()
		fixture.AssertContains(t, assertRemoved(r, c, 0, "retired").Reason, "cancelled at the service")
		assertEqual(t, "errors", logged(c, "ERROR"), "")
	})
}

func untilListenerLogs(r *fixture.Fixture, text string) {
	r.T.Helper()
	r.PollUntil("the listener to log "+text, func() bool {
		return exec.Command("grep", "-rqF", text, filepath.Join(r.Agent.Dir, "_diag")).Run() == nil
	})
}

func TestAJobThatIsLostAsItIsPickedUpStillIsOne(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	gate := r.Service.BlockRequest(sim.OpAcquire, sim.Before)
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start()
	r.WaitForBlockedRequest(gate)
	r.Service.AbandonJob(job)
	gate.Release()
	assertRemoved(r, c, 70, "failed")
}

func TestAJobThatVanishesAtTheAcknowledgementIsNoFailure(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	r.RequireFakeAgent() // an older runner listens on
	gate := r.Service.BlockRequest(sim.OpAcknowledge, sim.Before)
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start()
	r.WaitForBlockedRequest(gate)
	r.Service.CancelJob(job)
	gate.Release()
	c.WaitForNthPhase("idle", 2)
	assertEqual(t, "registrations", assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true"))).Registrations, 2)
	assertEqual(t, "warnings", strings.Contains(logged(c, "WARN"), "attempt failed"), false)
}

func TestARunnerThatItsControllerDeletesBeforeTheSessionExits0(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, map[string]sim.DeletedResponse{
		"its token is refused": sim.DeletedUnauthorized, "its session is not found": sim.DeletedNotFound, "it is untrusted": sim.DeletedUntrusted,
	}, func(_ *testing.T, r *fixture.Fixture, answer sim.DeletedResponse) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = answer })
		jit, record := r.GitHub().GenerateJITConfig("arc-1")
		r.Service.DeleteRecord(record.ID)
		c := r.Start("ONEJOB_URL", "ONEJOB_TOKEN", "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit)
		assertReport(r, c, 0, "retired", "controller")
	})
}

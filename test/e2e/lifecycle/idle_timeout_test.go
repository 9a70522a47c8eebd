package lifecycle

import (
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestASurplusAgentRetiresAfterListeningForTheIdleTimeout(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const timeout = 500 * time.Millisecond
		r.Service.InjectFault(sim.Fault{On: sim.OpSession, Do: sim.Delay(2 * timeout), Times: 1})
		report := assertRemoved(r, r.Start("ONEJOB_IDLE_TIMEOUT="+timeout.String()), 0, "retired")
		if idled := report.Seconds["idle"]; idled < timeout.Seconds()-0.01 {
			t.Errorf("it listened for %vs, so connecting counted towards the %s", idled, timeout)
		}
	})
}

// leaving is a way to make an idle agent leave.
type leaving struct {
	setting string
	byTERM  bool
}

var reasonsToLeave = map[string]leaving{"idle timeout": {"ONEJOB_IDLE_TIMEOUT=1s", false}, "TERM": {longStopTimeout, true}}

func (l leaving) begin(r *fixture.Fixture) (*fixture.Container, sim.Record) {
	c, record := startIdle(r, l.setting)
	if l.byTERM {
		c.Signal(sigTERM)
	}
	return c, record
}

// firstRetiringCall is the request after which the service would assign no job.
func firstRetiringCall(r *fixture.Fixture) sim.Op {
	if r.IsGitHub() {
		return sim.OpDelete
	}
	return sim.OpDisable
}

func TestAJobAssignedAsTheAgentRetiresRunsToItsEnd(t *testing.T) {
	runTable(t, reasonsToLeave, func(_ *testing.T, r *fixture.Fixture, reason leaving) {
		r.SetBehaviors(behavior.DelayStartLine(time.Hour))
		retiring, acquiring := r.Service.BlockRequest(firstRetiringCall(r), sim.Before), r.Service.BlockRequest(sim.OpAcquire, sim.Before)
		c, _ := reason.begin(r)
		r.WaitForBlockedRequest(retiring)
		job := r.Service.QueueJob(sim.NewScriptJob("true", "true"))
		r.WaitForBlockedRequest(acquiring)
		retiring.Release()
		c.WaitForLine("the service has assigned a job")
		acquiring.Release()
		assertCompleted(r, c, job)
	})
}

func TestAJobThatStartsWhileTheRetirementHangsRunsToItsEnd(t *testing.T) {
	runTable(t, reasonsToLeave, func(_ *testing.T, r *fixture.Fixture, reason leaving) {
		retiring := r.Service.BlockRequest(firstRetiringCall(r), sim.Before)
		c, _ := reason.begin(r)
		r.WaitForBlockedRequest(retiring)
		job, latch := r.QueueBlockedJob()
		latch.WaitUntilReached()
		retiring.Release()
		busyContainer{c, job, latch}.finishJob(r)
	})
}

func TestAJobThatTheDisableTakesBackStaysQueued(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	r.Service.SetSwitches(func(s *sim.Switches) { s.DisableRequeues = true })
	r.SetBehaviors(behavior.HangAt(behavior.JobOffered))
	c := r.StartIdle()
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c.Signal(sigTERM)
	assertRemoved(r, c, 0, "stopped")
	assertEqual(t, "times requeued", r.Service.Job(job).RequeueCount, 1)
}

func TestAnAgentThatIsBusyWithNoWorkerIsRemovedOnceTheServiceAllows(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c, record := startIdle(r, longStopTimeout)
		r.Service.SetState(record.ID, true, true)
		c.Signal(sigTERM)
		waitForRequests(r, sim.OpDelete, 2)
		assertEqual(r.T, "listeners", len(c.FindProcesses(r.Agent.ListenerName())), 1)
		r.Service.SetState(record.ID, true, false)
		assertRemoved(r, c, 0, "stopped")
	})
}

func TestAnAgentThatCannotRetireKeepsListening(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartIdle(longStopTimeout)
		fault := r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(400)})
		c.Signal(sigTERM)
		c.WaitForLine("cannot deregister the agent yet")
		job, latch := r.QueueBlockedJob()
		latch.WaitUntilReached()
		fault.Clear()
		busyContainer{c, job, latch}.finishJob(r)
	})
}

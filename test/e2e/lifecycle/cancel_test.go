package lifecycle

import (
	"path/filepath"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAnAssignedJobRunsThoughTheAgentUpdatesItselfOnItsWayOut(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, reasonsToLeave, func(t *testing.T, r *fixture.Fixture, reason leaving) {
		r.SetBehaviors(behavior.DelayAt(behavior.Listening, 3*time.Second).LimitToLaunches(1), behavior.UpdateAt(behavior.Listening, 500*time.Millisecond).LimitToLaunches(1))
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c, _ := reason.begin(r)
		assertEqual(t, "relaunches", assertCompleted(r, c, job).Relaunches, 1)
	})
}

// withDaemon is a before hook that leaves a process named tail running.
func withDaemon(r *fixture.Fixture) string {
	return "ONEJOB_BEFORE_HOOK=" + r.WriteScript("hook", "tail -f /dev/null >/dev/null 2>&1 &")
}

func TestADeadWorkersStepIsEndedBeforeTheRemovalIsWaitedFor(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	job := r.Service.QueueJob(sim.NewScriptJob("setsid sleep 600 & sleep 601"))
	c := r.Start(withDaemon(r))
	r.PollUntil("the step and its child", func() bool { return len(c.FindProcesses("sleep")) == 2 })
	waitForRequests(r, sim.OpDisable, 1) // so onejob has seen the worker
	c.SignalProcess(r.Agent.WorkerName(), sigKILL)
	r.PollUntil("the step to end", func() bool { return len(c.FindProcesses("sleep")) == 0 })
	c.WaitForLine("cannot remove the registration yet")
	assertEqual(t, "the operator's daemons", len(c.FindProcesses("tail")), 1)
	r.Service.AbandonJob(job)
	c.WaitForExit()
	r.AssertPool()
}

// The way to the service may lead through one, as through a local proxy.
func TestACancelSparesTheOperatorsDaemons(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		reporting := r.Service.BlockRequest(sim.OpComplete, sim.Before)
		b := startBusy(r, "trap '' INT TERM", withDaemon(r))
		b.Signal(sigTERM)
		r.WaitForBlockedRequest(reporting)
		assertEqual(t, "the operator's daemons", len(b.FindProcesses("tail")), 1)
		reporting.Release()
		assertRemoved(r, b.Container, 143, "cancelled")
	})
}

func TestAnAgentThatSomeoneDisablesSaysSoAndIsNotReady(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	socket := "ONEJOB_STATUS_SOCKET=" + filepath.Base(filepath.Dir(r.Agent.Home))
	c, record := startIdle(r, "ONEJOB_CHECK_INTERVAL=200ms", socket)
	status := func(args ...string) *fixture.Container {
		return r.Run(r.NewSpec(socket).WithArgs("status").WithArgs(args...))
	}
	status("--ready").AssertExit(0)

	r.Azure().SetEnabled(record.ID, false)
	c.WaitForLine("the agent is disabled at the service")
	status("--ready").AssertExit(1)
	status().WaitForLine("the agent is disabled at the service")

	r.Azure().SetEnabled(record.ID, true)
	r.PollUntil("it to be ready", func() bool { return status("--ready").WaitForExit().Code == 0 })
	assertEqual(t, "registrations", assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true"))).Registrations, 1)
}

// stopUnderSudo stops a job whose first step sleeps as root.
func stopUnderSudo(r *fixture.Fixture, step string) sim.JobID {
	spec := r.WithSudo(r.NewSpec())
	job := r.Service.QueueJob(sim.NewScriptJob(step, "true"))
	c := r.Run(spec)
	c.WaitForProcess("sleep")
	c.AssertStopsWithin(10 * time.Second)
	assertRemoved(r, c, 143, "cancelled")
	return job
}

func TestAPlainDockerStopReportsAJobWhoseStepRunsUnderSudo(t *testing.T) {
	runTable(t, map[string]string{
		"the step's child":      "sudo -n sleep 600\ntrue",
		"the step itself":       "exec sudo -n sleep 600",
		"one that ignores TERM": `exec sudo -n sh -c "trap '' TERM; sleep 600"`,
	}, func(_ *testing.T, r *fixture.Fixture, step string) {
		assertInterrupted(r, stopUnderSudo(r, step))
	})
}

// With no child to hold its output, such a step has failed before the worker hears of the cancel.
func TestAPlainDockerStopReportsAJobWhoseStepIsOneProcessOfRoots(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	job := r.AssertJobResult(stopUnderSudo(r, "exec /usr/local/bin/become --reuid 0 sleep 600"), sim.Failed)
	assertEqual(t, "lost", job.Lost, false)
}

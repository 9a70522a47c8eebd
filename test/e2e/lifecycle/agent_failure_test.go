package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAListenerThatFailsBeforeAJobIsRelaunched(t *testing.T) {
	runTable(t, map[string]behavior.Behavior{
		"exits 2":              behavior.ExitAt(behavior.Listening, 2),
		"exits 0":              behavior.ExitAt(behavior.Start, 0),
		"exits 1":              behavior.ExitAt(behavior.Start, 1),
		"crashes":              behavior.CrashAt(behavior.Start),
		"hangs before it says": behavior.HangAt(behavior.Connected),
	}, func(t *testing.T, r *fixture.Fixture, failure behavior.Behavior) {
		r.SetBehaviors(failure.LimitToLaunches(1))
		limit := "ONEJOB_CONNECT_TIMEOUT"
		if failure.Kind == behavior.KindHang {
			limit += "=2s"
		}
		c := r.Start(limit)
		r.PollUntil("a second listener", func() bool { return len(r.Agent.ReadLaunches("run")) > 1 })
		report := assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
		if failure.Kind != behavior.KindHang {
			rejected := failure.Kind == behavior.KindExit && failure.Number < 2
			assertEqual(t, "it registered afresh", report.Registrations > 1, rejected)
		}
	})
}

func TestAKilledIdleListenerIsReplacedDespiteItsSession(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c, record := startIdle(r)
		c.SignalProcess(r.Agent.ListenerName(), sigKILL)
		wantFreshIdentity(r, c, record)
	})
}

func TestAListenerThatKeepsFailingExits70AndHasItsLogShown(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.PrintAt(behavior.Connected, "last words"), behavior.ExitAt(behavior.Connected, 1))
		c := r.Start("DB_PASSWORD=hunter2")
		assertRemoved(r, c, 70, "failed")
		assertEqual(t, "listeners", len(r.Agent.ReadLaunches("run")), 5)
		fixture.AssertContains(t, logged(c, "WARN"), `"diagnostic log","program":"listener"`, "last words")
		fixture.AssertNotContains(t, c.Output(), "hunter2", r.Service.Token())
	})
}

func TestAListenerThatDiesWithAJobInHandIsNotRelaunched(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ExitAt(behavior.JobAnnounced, 2))
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start()
		c.WaitForLine("cannot remove the registration yet")
		r.Service.AbandonJob(job)
		assertRemoved(r, c, 70, "failed")
		assertEqual(t, "listeners", len(r.Agent.ReadLaunches("run")), 1)
	})
}

func TestAWorkerThatOutlivesItsListenerFinishesTheJob(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "")
		b.SignalProcess(r.Agent.ListenerName(), sigKILL)
		b.WaitForLine("letting the job finish")
		assertEqual(t, "relaunches", b.finishJob(r).Relaunches, 0)
	})
}

func TestAKilledWorkerIsReportedByItsListener(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeadWorkerReported = true })
		b := startBusy(r, "")
		b.SignalProcess(r.Agent.WorkerName(), sigKILL)
		assertRemoved(r, b.Container, 0, "completed")
		r.AssertJobResult(b.job, sim.Failed)
		fixture.AssertContains(r.T, logged(b.Container, "WARN"), "the worker died", `"diagnostic log","program":"worker"`)
	})
}

func TestAJobThatLosesWorkerAndListenerIsNotCalledCompleted(t *testing.T) {
	runTable(t, map[string]bool{"listener first": false, "worker first": true}, func(_ *testing.T, r *fixture.Fixture, workerFirst bool) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
		r.RequireFakeAgent()
		b := startBusy(r, "")
		listener, worker := b.WaitForProcess(r.Agent.ListenerName()), b.WaitForProcess(r.Agent.WorkerName())
		if workerFirst {
			// Stopped, it is as unable to report the worker's death as one that is itself dying.
			r.SuspendProcess(listener.PID)
			worker.Signal(sigKILL)
			r.PollUntil("the worker to die", func() bool { return len(b.FindProcesses(r.Agent.WorkerName())) == 0 })
		}
		listener.Signal(sigKILL)
		worker.Signal(sigKILL)
		assertRemoved(r, b.Container, 70, "failed")
	})
}

func TestAWorkerThatDiesBeforeOnejobHasSeenItIsNotCalledCompleted(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
		r.RequireFakeAgent()
		c := r.StartIdle()
		r.SuspendProcess(c.PID())
		latch := r.NewJobBarrier()
		r.Service.QueueJob(sim.NewScriptJob(latch.Script()))
		latch.WaitUntilReached()
		listener := c.WaitForProcess(r.Agent.ListenerName())
		r.SuspendProcess(listener.PID)
		c.SignalProcess(r.Agent.WorkerName(), sigKILL)
		r.PollUntil("the worker to die", func() bool { return len(c.FindProcesses(r.Agent.WorkerName())) == 0 })
		c.Signal(syscall.SIGCONT)
		c.WaitForPhase("busy")
		listener.Signal(sigKILL)
		assertRemoved(r, c, 70, "failed")
	})
}

func TestAKilledStepOnlyFailsTheJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		job := r.Service.QueueJob(sim.NewScriptJob("kill -KILL $$"))
		c := r.Start()
		assertRemoved(r, c, 0, "completed")
		r.AssertJobResult(job, sim.Failed)
		fixture.AssertNotContains(r.T, c.Output(), "the worker died", "diagnostic log")
	})
}

func TestAFullDiskIsSurvivedAndReported(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		job := r.Service.QueueJob(sim.NewScriptJob("head -c 8000000 /dev/zero >big"))
		spec := r.NewSpec()
		spec.Mounts = []harness.Mount{harness.Tmpfs(filepath.Join(r.Agent.Dir, "_work"), 4<<20)}
		assertEqual(t, "disk_full", assertRemoved(r, r.Run(spec), 0, "completed").DiskFull, true)
		r.AssertJobResult(job, sim.Failed)
	})
}

func TestASelfUpdateEndsBeforeTheNextListenerStarts(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		// The updater takes bin away meanwhile, so an early relaunch would fail.
		r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 500*time.Millisecond).LimitToLaunches(1))
		c := r.Start()
		c.WaitForPhase("update")
		report := assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
		assertEqual(t, "relaunches", report.Relaunches, 1)
		assertEqual(t, "registrations", report.Registrations, 1)
		assertEqual(t, "an attempt failed", slices.ContainsFunc(c.Lines(), harness.MatchSubstring("attempt failed")), false)
	})
}

func TestASelfUpdateIsSeenToEndWhereverTheLogsAre(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 0).LimitToLaunches(1))
	c := r.Start("AGENT_DIAGLOGPATH=" + r.Agent.Home)
	c.WaitForPhase("update")
	assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
	assertEqual(t, "a warning", slices.ContainsFunc(c.Lines(), harness.MatchSubstring("did not finish")), false)
}

func TestJobWithoutAResultLineIsFlaggedUnlessTheLogHasItsResult(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]bool{"with logs": true, "without logs": false}, func(t *testing.T, r *fixture.Fixture, hasLogs bool) {
		r.SetBehaviors(behavior.OmitResultLine())
		b := startBusy(r, "")
		waitForRequests(r, sim.OpDisable, 1) // so onejob has seen the worker
		if hasLogs {
			assertEqual(t, "the reported result", b.finishJob(r).Job.Result, "Succeeded")
			return
		}
		fixture.Must(t, os.RemoveAll(filepath.Join(r.Agent.Dir, "_diag")))
		fixture.AssertContains(t, b.finishJob(r).Reason, "printed no result")
	})
}

func TestAFailedSelfUpdateLeavesTheOldAgentToRunTheJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 0).LimitToLaunches(1), behavior.FailUpdater())
		c := r.Start()
		c.WaitForLine("the self-update did not finish")
		assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
	})
}

func TestASelfUpdateThatLoopsIsCapped(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 0))
		report := assertRemoved(r, r.Start(), 70, "failed")
		fixture.AssertContains(t, report.Reason, "rebuild the image")
		assertEqual(t, "relaunches", report.Relaunches, 3)
	})
}

func TestAStopDuringASelfUpdateRemovesTheAgentAndSparesTheUpdater(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.UpdateAt(behavior.Listening, time.Second))
		c := r.Start(longStopTimeout)
		c.WaitForPhase("update")
		c.Signal(sigTERM)
		assertRemoved(r, c, 0, "stopped")
		if _, err := os.Stat(r.Agent.ListenerPath()); err != nil {
			t.Errorf("half an agent is left: %v", err)
		}
	})
}

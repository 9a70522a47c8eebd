package lifecycle

import (
	"cmp"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	sigTERM = syscall.SIGTERM
	sigINT  = syscall.SIGINT
	sigKILL = syscall.SIGKILL
)

func TestAStopSignalRetiresAnIdleAgent(t *testing.T) {
	runTable(t, map[string]syscall.Signal{
		"TERM": sigTERM, "HUP": syscall.SIGHUP, "INT": sigINT, "QUIT": syscall.SIGQUIT,
	}, func(t *testing.T, r *fixture.Fixture, signal syscall.Signal) {
		c := r.StartIdle()
		c.Signal(signal)
		assertRemoved(r, c, 0, "stopped")
		assertEqual(t, "retired at the service first", slices.Contains(c.Phases(), "retire"), true)
	})
}

func TestAStopBeforeRegisteringRegistersNothing(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		latch := r.NewJobBarrier()
		c := r.Start("ONEJOB_BEFORE_HOOK=" + r.WriteScript("hook", latch.Script()))
		latch.WaitUntilReached()
		c.Signal(sigTERM)
		assertReport(r, c, 0, "stopped", "none")
		assertEqual(t, "records made", r.Service.Counters().Registrations, 0)
	})
}

// Go's runtime ends the process with 2 if the signal beats main, and on a busy machine takes its time about it.
func TestAStopInTheFirstMillisecondsLeavesNothingBehind(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	for range 20 {
		c := r.Start(longStopTimeout)
		c.WaitSignalHandler(sigTERM)
		c.Signal(sigTERM)
		if code := c.WaitForExit().Code; code != 0 && (code != 143 || c.Output() != "") {
			t.Fatalf("exit code %d, want 0, or 143 with no output", code)
		}
	}
	r.AssertPool()
}

func TestAStopWhileRegisteringRemovesWhatTheRequestMakes(t *testing.T) {
	runTable(t, map[string]sim.BarrierPosition{"before the record": sim.Before, "before the reply": sim.After}, func(t *testing.T, r *fixture.Fixture, when sim.BarrierPosition) {
		gate := r.Service.BlockRequest(sim.OpRegister, when)
		c := r.Start(longStopTimeout)
		r.WaitForBlockedRequest(gate)
		requestStop(c, sigTERM)
		gate.Release()
		assertRemoved(r, c, 0, "stopped")
		assertEqual(t, "records made", r.Service.Counters().Registrations, 1)
		assertEqual(t, "a listener started", slices.Contains(c.Phases(), "connect"), false)
	})
}

func TestAStopRemovesARegistrationWhoseReplyNeverComes(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		gate := r.Service.BlockRequest(sim.OpRegister, sim.After)
		c := r.Start("ONEJOB_STOP_TIMEOUT=6s")
		r.WaitForBlockedRequest(gate)
		c.Signal(sigTERM)
		c.AssertExit(0)
		r.AssertPool()
	})
}

func TestAStopWhileConnectingRemovesTheAgent(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		gate := r.Service.BlockRequest(sim.OpSession, sim.Before)
		c := r.Start()
		r.WaitForBlockedRequest(gate)
		c.Signal(sigTERM)
		assertRemoved(r, c, 0, "stopped")
	})
}

func TestAJobThatFitsTheBudgetFinishes(t *testing.T) {
	runTable(t, map[string]string{"long budget": "5m", "no budget": "off"}, func(_ *testing.T, r *fixture.Fixture, budget string) {
		b := startBusy(r, "", "ONEJOB_STOP_TIMEOUT="+budget)
		requestStop(b.Container, syscall.SIGHUP)
		for _, repeat := range []syscall.Signal{sigTERM, sigTERM, syscall.SIGHUP, syscall.SIGUSR1} {
			b.Signal(repeat)
		}
		b.WaitForLine("signal dropped")
		b.finishJob(r)
	})
}

func TestAPlainDockerStopReportsTheJobAndRemovesTheAgentInTime(t *testing.T) {
	runTable(t, map[string]string{
		"a plain step":           "",
		"a step that traps all":  "trap '' INT TERM",
		"a step that exits zero": "trap 'exit 0' INT TERM",
	}, func(_ *testing.T, r *fixture.Fixture, prelude string) {
		b := startBusy(r, prelude)
		b.AssertStopsWithin(10 * time.Second)
		assertRemoved(r, b.Container, 143, "cancelled")
		assertInterrupted(r, b.job)
	})
}

func TestAnInterruptCancelsAJobWhateverTheBudget(t *testing.T) {
	runTable(t, map[string]syscall.Signal{"INT": sigINT, "QUIT": syscall.SIGQUIT}, func(_ *testing.T, r *fixture.Fixture, signal syscall.Signal) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		b := startBusy(r, "", "ONEJOB_STOP_TIMEOUT=off")
		requestStop(b.Container, sigTERM)
		b.Signal(signal)
		assertRemoved(r, b.Container, 128+int(signal), "cancelled")
		assertInterrupted(r, b.job)
	})
}

func TestASecondInterruptKillsEverythingAndStillRemoves(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.IgnoreSIGINT())
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
		b := startBusy(r, "trap '' INT TERM", longStopTimeout)
		requestStop(b.Container, sigINT)
		b.Signal(sigINT)
		assertRemoved(r, b.Container, 130, "cancelled")
		assertEqual(t, "the job was lost", r.Service.Job(b.job).Lost, true)
	})
}

func TestOtherSignalsReachNeitherListenerNorJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "")
		for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGTSTP, 40} {
			b.Signal(signal)
			b.WaitForLine(`"signal":"` + cmp.Or(unix.SignalName(signal), signal.String()))
		}
		assertEqual(r.T, "the reported result", b.finishJob(r).Job.Result, "Succeeded")
	})
}

func TestWINCHIsForwardedToTheListener(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	replaceListener(r, `trap 'echo resized' WINCH; trap 'exit 0' INT; echo ready; sleep 600 & while :; do wait; done`)
	c := r.Start()
	untilOutput(r, c, "ready")
	c.Signal(syscall.SIGWINCH)
	untilOutput(r, c, "resized")
	c.Signal(sigTERM)
	assertRemoved(r, c, 0, "stopped")
}

func TestADeafIdleListenerCannotOutlastTheBudget(t *testing.T) {
	runTable(t, map[string]behavior.Behavior{
		"swallows the first": behavior.DropSIGINT(1), "ignores all": behavior.IgnoreSIGINT(), "only says it exits": behavior.HangOnSIGINT(),
	}, func(_ *testing.T, r *fixture.Fixture, deafness behavior.Behavior) {
		r.SetBehaviors(deafness)
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = sim.DeletedSilent })
		c := r.StartIdle("ONEJOB_STOP_TIMEOUT=6s")
		c.AssertStopsWithin(6 * time.Second)
		assertRemoved(r, c, 0, "stopped")
	})
}

func TestASwallowedInterruptIsSentAgainInTimeToCancelTheJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.DropSIGINT(1))
		b := startBusy(r, "")
		b.Signal(sigINT)
		assertRemoved(r, b.Container, 130, "cancelled")
		assertInterrupted(r, b.job)
	})
}

func TestAWorkerThatMustBeKilledLeavesANamedRegistration(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.FreezeAt(behavior.WorkerReporting))
		b := startBusy(r, "", "ONEJOB_STOP_TIMEOUT=3s")
		b.Signal(sigTERM)
		assertLeftBehind(r, b.Container, 143, "cancelled")
	})
}

func TestAStopEndsEvenIfTheServiceHangs(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_STOP_TIMEOUT=2s")
		r.Service.InjectFault(sim.Fault{On: sim.AllOps, Do: sim.Hang()})
		c.Signal(sigTERM)
		assertLeftBehind(r, c, 75, "stopped")
	})
}

func TestAStopDuringTheRemovalDoesNotCutItShort(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		gate := r.Service.BlockRequest(sim.OpDelete, sim.Before)
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start()
		r.WaitForBlockedRequest(gate)
		requestStop(c, sigTERM)
		gate.Release()
		assertCompleted(r, c, job)
	})
}

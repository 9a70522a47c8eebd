package lifecycle_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

const workerStartTimeout = 10 * time.Minute

// TestInvariants runs random scenarios, and checks the guarantees of docs/lifecycle.md in each.
func TestInvariants(t *testing.T) {
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue && os.Getenv("RAPID_CHECKS") == "" {
		if err := checks.Value.Set("10000"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		scenarios := drawConsecutiveScenarios(t)
		rapid.SyncTest(t, func(t *rapid.T) {
			for _, w := range runScenarios(scenarios...) {
				t.Logf("run %d\nscript: %+v\njob: %+v\nlease: %+v\nreport: %s\n%s", w.runIndex, w.scenario, w.Job, w.Lease, w.report.EncodeJSON(), w.log.String())
				if broken := w.checkInvariants(); len(broken) > 0 {
					t.Fatal(strings.Join(broken, "\n"))
				}
			}
		})
	})
}

// The diagram in docs/architecture.md is generated from the table, so the table must have no unreachable transition.
func TestEveryTransitionIsReachable(t *testing.T) {
	unseen := lifecycle.ListTransitions()
	see := func(play func() *simulation) {
		synctest.Test(t, func(*testing.T) {
			log := play().log.String()
			unseen = slices.DeleteFunc(unseen, func(move string) bool { return strings.Contains(log, "msg=state "+move+"\n") })
		})
	}
	for _, row := range slices.Concat(listRunCases(), listJobProtectionCases(), listOutcomeCases(), listUpgradeCases()) {
		see(row.runScenario)
	}
	for seed := 0; seed < 5000 && len(unseen) > 0; seed++ {
		script := rapid.Custom(drawScenario).Example(seed)
		see(func() *simulation { return runScenario(script) })
	}
	if len(unseen) > 0 {
		t.Errorf("never seen: %q", unseen)
	}
}

func (w *simulation) hasJob() bool {
	return w.job.isRunning || w.job.isAcquired && !w.job.hadWorker && w.listener.isRunning
}

// checkJobInterruption runs when one of our signals takes effect on the listener, or with nil on the job.
func (w *simulation) checkJobInterruption(l *fakeListener) {
	w.checkListenerStop(l)
	w.job.wasInterrupted = w.job.wasInterrupted || w.hasJob()
}

// checkListenerStop checks invariant 2: only a deadline may stop a listener that has a job, or may get one.
func (w *simulation) checkListenerStop(l *fakeListener) {
	hasJob := w.hasJob()
	w.job.wasSignalled = w.job.wasSignalled || hasJob && w.job.isDetected
	if w.listener.wasInterrupted && !w.job.isDetected {
		return // a listener that does not heed a rightful stop can take a job that nothing shows yet
	}
	mayGetOne := l != nil && w.hasSession(l.record) && !w.job.isAcquired && !l.isSuspended && !l.isStopping && !l.wasInterrupted
	w.listener.wasInterrupted = true
	if !w.job.isDetected && w.Access != accessByAPI {
		w.listener.isStopPermitted = true // without an access token, an idle stop cannot be free of races
	}
	if !hasJob && !mayGetOne {
		return
	}

	limits, now := w.Timeouts, w.getElapsedTime()
	window := min(max(limits.Stop/3, 9*time.Second), 30*time.Second, limits.Stop)
	apiTrouble := w.hasPanicked || w.hasAPIOutage() || slices.ContainsFunc(w.CallFaults, func(f callFault) bool { return f != callSucceeds })
	switch {
	case w.firstInterrupt != nil || w.hasPanicked && w.PanicInMethod == "HasWorker": // the latter on the lifecycle's own goroutine
	case w.firstStop != nil && now >= w.firstStop.At+limits.Stop-window:
	case w.job.isAcquired && now >= w.job.acquiredAt+limits.Job:
	case w.job.finishedOnAgent != nil && now >= w.job.finishedAt+limits.Exit: // the service has ended it
	case !w.job.hadWorker && w.job.busySince > 0 && now >= w.job.busySince+workerStartTimeout:
	case !w.job.isDetected && apiTrouble && now >= limits.Outage: // the service would not say
	case w.listener.isStopPermitted || w.listener.isStopping:
	default:
		w.recordViolation("no lost job: stopped a listener with no deadline to force it (has a job: %t)", hasJob)
	}
	w.listener.isStopPermitted = true // a stop that has begun goes on
}

func (w *simulation) checkInvariants() []string {
	report, job := w.report, w.job

	// 1. No leak.
	for _, name := range w.listOwnedAgents() {
		record := w.findRecord(func(r *agentRecord) bool { return r.Name == name })
		if report.WillRepeat && w.Access == accessByAPI {
			isSaved := slices.ContainsFunc(w.savedRegistrations, func(r provider.Registration) bool { return r.Name == name })
			if !isSaved && w.VolumeHangsAt == 0 {
				w.recordViolation("no leak: %s is passed to the next run, but is not in the state file", name)
			}
			continue
		}
		named := slices.ContainsFunc(report.LeakedRegistrations, func(r provider.Registration) bool { return r.Name == name }) ||
			report.RegistrationStatus == "unconfirmed" && report.Agent.Name == name
		if !named || !strings.Contains(w.log.String(), name) {
			w.recordViolation("no leak: %s is left, and the report or the log does not name it", name)
		}
		couldHaveRemoved := !w.hasAPIOutage() && len(w.CallFaults) == 0 && w.PanicInMethod == "" && w.Access == accessByAPI &&
			(job.isReported || job.busySince == 0) && w.Timeouts.Stop >= 5*time.Second && !w.isRemovalBlocked(record)
		if couldHaveRemoved {
			w.recordViolation("no leak: %s is left, though nothing stood in the way", name)
		}
	}

	// 4. No hang. Playing panics if a run never ends.
	if w.firstStop != nil && w.firstStop.At < w.runDuration && w.runDuration >= w.firstStop.At+w.Timeouts.Stop {
		w.recordViolation("no hang: exited at %s, past the grace period", w.runDuration)
	}

	w.checkLiveness()

	// 6. Honest exit.
	w.checkReportedResult()
	leakedCount := w.countLeaksForExitCode()
	code := report.ExitCode
	signalled := slices.ContainsFunc(w.Signals, func(s timedSignal) bool { return 128+int(s.Signal) == code && s.At <= w.runDuration })
	switch {
	case strings.Contains(w.log.String(), "not in the table") || !w.hasPanicked && strings.Contains(w.log.String(), "internal error"):
		w.recordViolation("a transition that is not in the table, or a panic")
	case report.Outcome == "" || report.Reason == "":
		w.recordViolation("honest exit: there is no outcome or no reason")
	case code == 0 && job.wasInterrupted && job.isDetected:
		w.recordViolation("honest exit: 0, though the job was harmed")
	case code == 0 && leakedCount > 0, code == lifecycle.ExitCodeLeakedRegistration && len(report.LeakedRegistrations) == 0:
		w.recordViolation("honest exit: %d with %d left behind", code, len(report.LeakedRegistrations))
	case code > 128 && (!signalled || job.busySince == 0):
		w.recordViolation("honest exit: %d with no such signal, or no job", code)
	case job.isReported && !job.wasAbandoned && !job.hasWorkerCrashed && !job.wasInterrupted && !job.wasSignalled && !w.hasPanicked && report.Outcome != lifecycle.OutcomeCompleted:
		w.recordViolation("honest exit: the job completed unharmed, but the outcome is %s", report.Outcome)
	case report.Outcome == lifecycle.OutcomeCompleted && !job.hadWorker:
		w.recordViolation("honest exit: completed, but no worker of ours ran a job")
	case job.isCancelled && job.isDetected && !job.hadWorker && !job.wasSignalled && !w.hasPanicked && w.VolumeHangsAt == 0 && report.Outcome == lifecycle.OutcomeFailed:
		w.recordViolation("honest exit: failed, though the job was cancelled before it began")
	case job.hasWorkerCrashed && w.stepsKilledAt == 0 && !w.hasPanicked && w.VolumeHangsAt == 0 && w.firstStop == nil && w.Job.ListenerExit != provider.ExitUpdating:
		w.recordViolation("the step of a dead worker was left to run")
	case report.Outcome == lifecycle.OutcomeCompleted && report.Job.Result == provider.ResultAbandoned:
		w.recordViolation("honest exit: the job was abandoned, and is called completed")
	case report.RegistrationStatus == "removed" && slices.ContainsFunc(w.listOwnedAgents(), func(name string) bool { return !w.isPassedOn(name) }):
		w.recordViolation("honest exit: removed, but the service has %v", w.listOwnedAgents())
	case code != 0 && !strings.Contains(w.log.String(), "level=ERROR"):
		w.recordViolation("honest exit: %d, with no line at ERROR", code)
	case report.Outcome == lifecycle.OutcomeCompleted && !job.isReported && w.isUnreportedJobAnError():
		w.recordViolation("honest exit: completed, but the job was never reported")
	case code == 7 && !slices.Contains(w.CallFaults, callRejectsVersion) && !slices.ContainsFunc(w.Listeners, func(l listenerScenario) bool { return l.Exit == provider.ExitOutdated }):
		w.recordViolation("honest exit: 7, though the version was not refused")
	case code == 69 && w.FallsBackAfter == 0 && !w.hasListenerWithFault(isDeniedToken) && !w.hasAPIOutage() && w.ProbesFail.Duration == 0 && w.BrokerOutage.Duration == 0 && len(w.CallFaults) == 0 && !w.ProbeAlwaysFails && w.Access != accessByController && job.busySince == 0:
		w.recordViolation("honest exit: 69, though the service was there")
	case code == 77 && !slices.Contains(w.CallFaults, callIsUnauthorized) && w.AccessRevoked.Duration == 0:
		w.recordViolation("honest exit: 77, though the credential was good")
	}
	return w.violations
}

func (w *simulation) hasAPIOutage() bool {
	return w.APIOutage.Duration+w.GatewayResponds.Duration+w.AccessRevoked.Duration+w.DNSHangs.Duration > 0
}

// isLostJobDetectable reports whether a dead worker's job could be told from one that failed, which takes the service.
func (w *simulation) isLostJobDetectable() bool {
	return !w.hasAPIOutage() && len(w.CallFaults) == 0 && w.BusyAfterKillDuration > 2*time.Minute && w.listener.Fault != printsNothing && w.firstStop == nil
}

func (w *simulation) hasListenerWithFault(flaw listenerFault) bool {
	return slices.ContainsFunc(w.Listeners, func(l listenerScenario) bool { return l.Fault == flaw })
}

func drawChoice[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawWithProbability(t *rapid.T, label string, percent int) bool {
	return rapid.IntRange(0, 99).Draw(t, label) >= 100-percent
}

// drawScenario puts its instants close to a few anchors, where things can race.
func drawScenario(t *rapid.T) scenario { return drawNextScenario(t, nil) }

// drawNextScenario keeps the configuration of previous, unless that is nil.
func drawNextScenario(t *rapid.T, previous *scenario) scenario {
	const s, m, ms = time.Second, time.Minute, time.Millisecond
	anchors := []time.Duration{0, listenerStartupDelay, 30 * s, 30*s + listenerStartupDelay, 2 * m, 5*m + listenerStartupDelay, 16 * m}
	instant := func(label string) time.Duration {
		// The odd microsecond keeps the simulation's changes apart from our own timers.
		return drawChoice(t, label, anchors...) + time.Duration(rapid.IntRange(0, 40).Draw(t, label+" offset"))*drawChoice(t, label+" unit", 5*ms, 100*ms, s) + time.Microsecond
	}
	outage := func(label string, percent int) timeRange {
		if !drawWithProbability(t, label, percent) {
			return timeRange{}
		}
		return timeRange{instant(label + " from"), drawChoice(t, label+" for", 2*s, 40*s, 10*m, 40*m)}
	}
	exits := []provider.ExitKind{provider.ExitCrashed, provider.ExitRetryable, provider.ExitNormal, provider.ExitRejected, provider.ExitUpdating}

	sc := scenario{
		Timeouts: provider.Timeouts{
			Stop: drawChoice(t, "stop", 10*s, s, 5*s, 30*s, 5*m, provider.NoTimeout), Idle: drawChoice(t, "idle", provider.NoTimeout, 30*s, 5*m),
			Connect: drawChoice(t, "connect", 2*m, 10*s), Outage: drawChoice(t, "outage", 15*m, m), CheckInterval: drawChoice(t, "check", 15*m, m, provider.NoTimeout),
			Job: drawChoice(t, "job timeout", provider.NoTimeout, m), Exit: drawChoice(t, "exit", 45*s, s), Remove: drawChoice(t, "remove", 12*m, 20*s),
		},
		Capabilities:    drawChoice(t, "traits", azureCapabilities, githubCapabilities),
		ConfiguredName:  drawChoice(t, "name", "", "", "given"),
		APIOutage:       outage("API down", 30),
		GatewayResponds: outage("gateway", 8), AccessRevoked: outage("no access", 12), ProbesFail: outage("probes fail", 8), DNSHangs: outage("DNS hangs", 5),
		Upgrade:               drawChoice(t, "upgrade", noUpgrade, noUpgrade, upgradeSucceeds, upgradeFails),
		BrokerOutage:          outage("broker down", 30),
		BusyAfterKillDuration: drawChoice(t, "busy lag", 11*m, 5*s, 3*time.Hour),
		ProbeAlwaysFails:      drawWithProbability(t, "blind probe", 15),
		HookIgnoresDeadline:   drawWithProbability(t, "deaf hook", 10),
	}
	if sc.Capabilities.RemovesAgentAfterJob {
		sc.Access = drawChoice(t, "access", accessByAPI, accessByAPI, accessByListener, accessByController)
	}
	if previous == nil {
		drawInitialState(t, &sc)
	} else {
		sc.Timeouts, sc.Capabilities, sc.Access = previous.Timeouts, previous.Capabilities, previous.Access
		sc.ConfiguredName, sc.IsRepeating = previous.ConfiguredName, previous.IsRepeating
	}
	sc.EarlierRemovalsHang = sc.Access == accessByAPI && sc.ConfiguredName == "" && drawWithProbability(t, "earlier removals hang", 10)
	rarely := func(label string, percent int) time.Duration {
		if !drawWithProbability(t, label, percent) {
			return 0
		}
		return instant(label + " at")
	}
	sc.DeletedAt, sc.VolumeHangsAt, sc.UnhealthyAt = rarely("deleted", 15), rarely("dead volume", 8), rarely("unfit", 5)
	if !sc.Capabilities.RemovesAgentAfterJob {
		sc.DisabledAt = rarely("disabled", 8)
	}
	if sc.Access == accessByAPI {
		sc.ExpiredAt = rarely("expired", 15)
		sc.RestartAt = rarely("restart", 15)
	}
	if drawWithProbability(t, "panic", 8) {
		sc.PanicInMethod = drawChoice(t, "panic in", "Prepare", "Register", "StartListener", "Get", "Probe", "HasWorker", "Disable", "Remove")
	}
	if drawWithProbability(t, "faulty calls", 50) {
		sc.CallFaults = rapid.SliceOfN(rapid.SampledFrom([]callFault{callSucceeds, callSucceeds, callSucceeds, callGetsServerError, callHangs, callLosesResponse, callTakesEffectLate, callIsThrottled, callIsUnauthorized, callGetsInvalidResponse}), 1, 8).Draw(t, "calls")
	}
	for range rapid.IntRange(0, 6).Draw(t, "listeners") {
		sc.Listeners = append(sc.Listeners, listenerScenario{
			Fault:              drawChoice(t, "flaw", noListenerFault, noListenerFault, exitsEarly, exitsEarly, hangsConnecting, hasSessionConflict, listensWithoutSession, printsNothing, retriesIfDeleted),
			ExitsOnConflict:    drawWithProbability(t, "gives up", 50),
			Exit:               drawChoice(t, "early exit", append(exits, provider.ExitOutdated)...),
			ExitAfter:          instant("exit after"),
			IgnoredSigintCount: drawChoice(t, "swallows", 0, 0, 1, 1000),
			ErrorAfter:         drawChoice(t, "error after", s, 40*s, 250*s, 535*s),
		})
	}
	if drawWithProbability(t, "job", 75) {
		sc.Job = &jobScenario{
			// The offset keeps the job apart from our timers that count from another instant.
			QueuedAt: instant("job at") + 11*time.Nanosecond, PickupDelay: drawChoice(t, "pickup", 100*ms, 12*s), OutputLineDelay: drawChoice(t, "line", 0, 0, 3*s), WorkerStartDelay: drawChoice(t, "worker", 200*ms, 5*s),
			Duration: drawChoice(t, "runs", 2*s, 10*ms, 25*s, 4*m, 30*m), IsNeverFetched: drawWithProbability(t, "never picked up", 8), NoWorker: drawWithProbability(t, "no worker", 8),
			TrapsSigterm: drawWithProbability(t, "traps", 40), ListenerKilledAfter: drawChoice(t, "listener killed", 0, 0, 0, s), ListenerExit: drawChoice(t, "then", exits...), ListenerHangs: drawWithProbability(t, "lingers", 20),
			HasRootChild: drawWithProbability(t, "root child", 15), WorkerHangs: drawWithProbability(t, "stuck", 10), WorkerKilledAfter: drawChoice(t, "worker killed", 0, 0, 0, 0, 1500*ms),
			CancelDelay: drawChoice(t, "cancel takes", 0, 0, 3*s, m), Result: drawChoice(t, "result", "", "", provider.ResultFailed, provider.ResultAbandoned, provider.ResultCanceled),
			IsCancelledByUser: drawWithProbability(t, "cancelled", 20), CancelledAtPickup: drawWithProbability(t, "cancelled at pickup", 5), KillsGroup: drawWithProbability(t, "kills its group", 40),
			RevokedOfferCount: drawChoice(t, "vanishes", 0, 0, 0, 0, 1, 7),
		}
		if drawWithProbability(t, "completion fault", 35) {
			sc.Job.CompletionFault = completionFault(rapid.IntRange(1, int(completionFaultCount)-1).Draw(t, "completion"))
		}
	}
	if sc.Job != nil && !sc.Capabilities.RemovesAgentAfterJob && drawWithProbability(t, "reassigned", 10) {
		sc.Job.CancelledAtPickup, sc.Job.IsReassigned = true, true
	}
	drawLease(t, &sc)
	drawMigration(t, &sc)
	if sc.Job != nil && sc.Job.WorkerHangs {
		// Only a check can tell that a job is stuck, and it may be off, or get no answer.
		sc.Timeouts.Job = min(sc.Timeouts.Job, 3*time.Hour)
	}
	for range rapid.IntRange(0, 3).Draw(t, "signals") {
		signal := drawChoice(t, "signal", syscall.SIGTERM, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGWINCH)
		// The odd nanosecond does the same for the timers that count from a signal.
		sc.Signals = append(sc.Signals, timedSignal{instant("signal at") + time.Nanosecond, signal})
	}
	if sc.Timeouts.Idle == provider.NoTimeout {
		// Idling has no deadline of its own.
		sc.Signals = append(sc.Signals, timedSignal{time.Hour, syscall.SIGTERM})
	}
	return sc
}

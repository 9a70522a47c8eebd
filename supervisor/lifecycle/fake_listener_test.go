package lifecycle_test

import (
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

// The vendors' own timings.
const (
	listenerStartupDelay = time.Second
	listenerRetryDelay   = 25 * time.Second
	stepCancelDuration   = 13 * time.Second
	jobPickupTimeout     = time.Minute     // an assigned job that is not fetched goes back to the queue
	pipeCloseDelay       = 6 * time.Second // for the children of a step that has ended, and to report
	jobReportDelay       = 300 * time.Millisecond
)

type listenerFault int

const (
	noListenerFault listenerFault = iota
	exitsEarly
	hangsConnecting
	hasSessionConflict
	listensWithoutSession
	printsNothing
	failsPolls       // it gets a session, and after ErrorAfter says that it cannot poll
	isDeniedToken    // the first identity gets no token, which reads as a connect error
	lacksFallback    // the first identity's migrated settings fail, and it exits after three attempts
	retriesIfDeleted // it prints a deleted registration as a connect error
)

type listenerScenario struct {
	Fault listenerFault
	// Exit and ExitAfter end a listener that has no job by then: one that exitsEarly, or one that hasSessionConflict and ExitsOnConflict.
	ExitsOnConflict bool
	Exit            provider.ExitKind
	ExitAfter       time.Duration
	// IgnoredSigintCount is how many SIGINTs are lost on it.
	IgnoredSigintCount int
	// ErrorAfter is how long it keeps quiet about a broker that is down.
	ErrorAfter time.Duration
	// ExtraStartupDelay is added to its start.
	ExtraStartupDelay time.Duration
}

type fakeListener struct {
	listenerScenario
	record                               *agentRecord
	isRunning, isSuspended               bool
	hasSession, isSleeping, isStopping   bool
	hasPrintedResult                     bool
	hasPrintedError, hasPrintedListening bool
	// wasInterrupted and isStopPermitted are set by our first attempt to stop it, and by one that a deadline forced.
	wasInterrupted, isStopPermitted bool
	hasFallenBack                   bool
	deferredActions                 []func()
}

func (w *simulation) hasSession(r *agentRecord) bool {
	return w.listener != nil && w.listener.isRunning && w.listener.hasSession && w.listener.record == r && w.hasRecord(r)
}

// scheduleListenerAction is something that the listener does later, if it is alive then, and as soon as it is not paused.
func (w *simulation) scheduleListenerAction(l *fakeListener, delay time.Duration, act func()) {
	w.scheduleChange(delay, func() {
		switch {
		case !l.isRunning:
		case l.isSuspended:
			l.deferredActions = append(l.deferredActions, act)
		default:
			act()
		}
	})
}

func (w *simulation) printLine(l *fakeListener, line provider.ListenerLine) {
	if l.Fault != printsNothing {
		w.events <- line
	}
}

func (w *simulation) exitListener(l *fakeListener, meaning provider.ExitKind) {
	l.isRunning, w.lastProcessExitAt = false, w.getElapsedTime()
	if meaning == provider.ExitUpdating {
		w.updatedAt = w.getElapsedTime() + 5*time.Second
	}
	if j := &w.job; j.isAcquired && !j.hadWorker {
		w.markJobLost()
	}
	if j := &w.job; meaning == provider.ExitCrashed && j.hadWorker && !j.isRunning && (j.hasWorkerCrashed || !l.hasPrintedResult) {
		j.wasAbandoned = true
	}
	w.events <- lifecycle.ListenerExited{Kind: meaning, Status: "a status"}
}

func (w *simulation) connectListener(l *fakeListener) {
	switch {
	case l.isStopping || l.Fault == hangsConnecting:
	case w.isWithin(w.BrokerOutage):
		w.sleepOnError(l)
	case w.FallsBackAfter > 0 && !l.hasFallenBack:
		w.fallBack(l)
	case l.Fault == isDeniedToken && w.registrationCount == 1:
		w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "no token"})
	case l.Fault == lacksFallback && w.registrationCount == 1:
		w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "the new broker is unreachable"})
		w.scheduleListenerAction(l, time.Minute, func() { w.exitListener(l, provider.ExitRejected) })
	case l.Fault == retriesIfDeleted && !w.hasRecord(l.record):
		w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "not medium trust", IsRegistrationDeleted: true})
	case !w.hasRecord(l.record):
		w.exitListener(l, provider.ExitRejected)
	case l.Fault == hasSessionConflict:
		w.printLine(l, provider.ListenerLine{Kind: provider.LineSessionConflict})
	default:
		l.hasSession, l.isSleeping = l.Fault != listensWithoutSession, false
		if !l.hasPrintedListening {
			l.hasPrintedListening = true
			w.listenedAt = append(w.listenedAt, w.getElapsedTime())
			w.printLine(l, provider.ListenerLine{Kind: provider.LineListening})
		}
		if l.Fault == failsPolls {
			l.isSleeping = true
			w.scheduleListenerAction(l, l.ErrorAfter, func() { w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "503"}) })
		}
	}
}

func (w *simulation) sleepOnError(l *fakeListener) {
	l.isSleeping = true
	quiet := l.ErrorAfter
	if l.hasPrintedError {
		quiet = 0
	}
	w.scheduleListenerAction(l, quiet, func() {
		if !w.isWithin(w.BrokerOutage) {
			w.connectListener(l)
			return
		}
		if !l.hasPrintedError {
			l.hasPrintedError = true
			w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "refused"})
		}
		w.scheduleListenerAction(l, listenerRetryDelay, func() { w.connectListener(l) })
	})
}

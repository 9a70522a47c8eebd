package lifecycle

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"onejob/supervisor/provider"
)

// listener tracks the listener processes of a run, which run one at a time. It sends all signals to them.
type listener struct {
	runtime       Runtime
	launchCount   int
	totalIdleTime time.Duration // of all launches; it counts towards ONEJOB_IDLE_TIMEOUT
	// isOutputRecognized is true once any launch has printed a LineListening.
	// Until then a missing line proves nothing, because the vendor may have reworded it.
	isOutputRecognized bool
	listenerProcess
}

// listenerProcess describes the most recent launch.
type listenerProcess struct {
	startedAt   time.Time
	state       listenerState
	isSuspended bool
	exitEvent   ListenerExited
	hasCrashed  bool // it crashed before onejob interrupted it

	// These fields are parsed from its output.
	isListening           bool
	hasSessionConflict    bool
	isVersionUnsupported  bool
	isRegistrationDeleted bool
	hasNotFoundError      bool // connectError is a "not found" response
	hasDeletedCredentials bool // it deleted its own credential files
	connectError          string
	lastConnectError      string // connectError, kept while the listener retries
	errorLine             string // the last error other than connectError
}

type listenerState int

const (
	listenerStopped listenerState = iota
	listenerRunning
	listenerInterrupted // it was sent SIGINT, which it may ignore
	listenerExiting     // it has acknowledged SIGINT
)

func (p listenerProcess) isRunning() bool { return p.state != listenerStopped }
func (p listenerProcess) hasExited() bool { return p.state == listenerStopped }

// hasFailed reports whether the listener has exited, or has reported that it cannot connect.
func (p listenerProcess) hasFailed() bool {
	return p.hasExited() || p.hasSessionConflict || p.connectError != ""
}

func (p listenerProcess) hasExitedWith(kind provider.ExitKind) bool {
	return p.hasExited() && p.exitEvent.Kind == kind
}

// describeExit returns the exit status, followed by the listener's last error if there is one.
func (p listenerProcess) describeExit() string {
	if lastError := cmp.Or(p.errorLine, p.lastConnectError); lastError != "" {
		return "the listener terminated with " + p.exitEvent.Status + ": " + lastError
	}
	return "the listener terminated with " + p.exitEvent.Status
}

func (l *listener) countRelaunches() int { return max(l.launchCount-1, 0) }

func (l *listener) recordOutputLine(line provider.ListenerLine) {
	switch line.Kind {
	case provider.LineListening:
		l.isListening = true
		l.isOutputRecognized = true
		l.hasNotFoundError = false
		l.isRegistrationDeleted = false
		l.lastConnectError = ""
	case provider.LineConnectError:
		l.connectError, l.hasNotFoundError = line.Text, line.IsNotFound
		l.lastConnectError = line.Text
		l.isRegistrationDeleted = line.IsRegistrationDeleted
	case provider.LineSessionConflict:
		l.hasSessionConflict = true
	case provider.LineVersionUnsupported:
		l.isVersionUnsupported = true
		l.errorLine = line.Text
	case provider.LineRegistrationDeleted:
		l.isRegistrationDeleted = true
		l.errorLine = line.Text
	case provider.LineIdentityDeleted:
		l.hasDeletedCredentials = true
	case provider.LineError:
		l.errorLine = line.Text
	case provider.LineExiting:
		// Before the first SIGINT, only a job can have printed this line.
		if l.state == listenerInterrupted {
			l.state = listenerExiting
		}
	}
}

func (l *listener) recordExit(event ListenerExited) {
	l.hasCrashed = event.Kind == provider.ExitCrashed && l.state == listenerRunning
	l.state = listenerStopped
	l.isSuspended = false
	l.exitEvent = event
}

// suspend sends SIGSTOP, so that the listener can neither accept nor abandon a job. Unlike an exit, this keeps its session.
func (l *listener) suspend() {
	if l.isRunning() && !l.isSuspended {
		l.isSuspended = true
		l.runtime.SignalListener(syscall.SIGSTOP)
	}
}

func (l *listener) resume() {
	if l.isSuspended {
		l.isSuspended = false
		l.runtime.SignalListener(syscall.SIGCONT)
	}
}

// interrupt sends SIGINT, on which the listener cancels its job and exits.
// SIGTERM, or a signal to its process group, would prevent an orderly cancellation.
func (l *listener) interrupt() {
	l.state = listenerInterrupted
	l.runtime.SignalListener(syscall.SIGINT)
	l.resume()
}

func (l *listener) sendSignal(signal syscall.Signal) {
	if l.isRunning() {
		l.runtime.SignalListener(signal)
	}
}

// launchListener starts a listener asynchronously, because the agent's volume may be unresponsive.
func (s *Supervisor) launchListener() {
	// Reset the fields first: the process's events can arrive before StartListener returns.
	s.listener.listenerProcess = listenerProcess{startedAt: time.Now(), state: listenerRunning}
	s.listener.launchCount++
	s.runAsync(s.Runtime.StartListener, func(err error) {
		if err != nil {
			s.listener.listenerProcess = listenerProcess{exitEvent: ListenerExited{Status: "a failure to start"}, errorLine: err.Error()}
		}
	})
}

// suspendListener suspends the listener, unless a cancellation needs it to keep running.
func (s *Supervisor) suspendListener() {
	if !s.isCancelling() {
		s.listener.suspend()
	}
}

// stopListener starts a cancellation, and waits until the listener and its worker have exited.
// It returns early if a job arrives before the listener acts on SIGINT: see handleJobDetected.
func (s *Supervisor) stopListener(reason string) {
	if s.hasRunningProcesses() {
		s.startCancellation(reason, OutcomeFailed)
		s.waitUntil(noDeadline(), func() bool { return !s.isCancelling() })
	}
}

// waitForSelfUpdate waits for the vendor's updater, if the listener started one before it exited.
// The agent's files are inconsistent until the updater exits.
func (s *Supervisor) waitForSelfUpdate(timeout time.Duration, shouldInterrupt func() bool) {
	if !s.listener.hasExitedWith(provider.ExitUpdating) {
		return
	}
	err := s.awaitCall(timeout, shouldInterrupt, s.Runtime.WaitForSelfUpdate)
	if errors.Is(err, errInterrupted) {
		return
	}
	s.listener.exitEvent.Kind = provider.ExitRetryable // so that later calls do not wait again
	if err != nil {
		s.Log.Warn("the self-update did not finish; continuing with the installed agent", "error", err)
	}
}

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"onejob/supervisor/provider"
)

// diskTimeout bounds access to a small file, because its volume may be unresponsive.
const diskTimeout = 2 * time.Second

var (
	errInterrupted = errors.New("the call was interrupted")
	errPanicked    = errors.New("internal error")
)

// waitUntil is the event loop. It handles signals, events and callbacks until isDone returns true, deadline passes
// or the grace period expires, and reports whether isDone returned true.
func (s *Supervisor) waitUntil(deadline time.Time, isDone func() bool) bool {
	timer := time.NewTimer(provider.NoTimeout)
	defer timer.Stop()
	for {
		nextShutdownAction := s.enforceDeadlines()
		nextLeaseAction := s.protectLease()
		nextRemoval := s.startBackgroundRemovals()
		if isDone() {
			return true
		}
		effectiveDeadline := minTime(deadline, s.shutdown.getEventLoopDeadline())
		if hasPassed(effectiveDeadline) {
			return false
		}
		timer.Reset(time.Until(minTime(effectiveDeadline, nextShutdownAction, nextLeaseAction, nextRemoval)))
		select {
		case signal := <-s.Signals:
			s.handleSignal(signal)
		case event := <-s.Runtime.Events():
			s.handleEvent(event)
		case callback := <-s.callbacks:
			callback()
		case <-timer.C:
		}
	}
}

// awaitResult runs fn in a new goroutine, and runs the event loop until fn returns.
// Even if fn hangs, it returns errInterrupted once shouldInterrupt returns true, and an error that wraps
// context.DeadlineExceeded after timeout. shouldInterrupt may be nil.
func awaitResult[T any](s *Supervisor, timeout time.Duration, shouldInterrupt func() bool, fn func(context.Context) (T, error)) (T, error) {
	deadline := minTime(deadlineAfter(timeout), s.shutdown.getEventLoopDeadline())
	ctx, cancel := context.WithDeadline(s.ctx, deadline)
	defer cancel()

	// fn may outlive this call, so asyncResult is read only in the callback.
	var result, asyncResult T
	var resultErr error
	hasReturned := false
	s.runAsync(
		func() (err error) {
			asyncResult, err = fn(ctx)
			return err
		},
		func(err error) {
			result, resultErr = asyncResult, err
			hasReturned = true
		},
	)

	// If fn honors ctx, this margin lets it return its own, more specific error.
	const returnMargin = time.Second
	isDone := s.waitUntil(deadline.Add(returnMargin), func() bool { return hasReturned || shouldInterrupt != nil && shouldInterrupt() })
	switch {
	case hasReturned:
		return result, resultErr
	case isDone:
		return result, errInterrupted
	}
	return result, fmt.Errorf("the call timed out: %w", context.DeadlineExceeded)
}

// awaitCall is awaitResult for an fn that returns only an error.
func (s *Supervisor) awaitCall(timeout time.Duration, shouldInterrupt func() bool, fn func(context.Context) error) error {
	_, err := awaitResult(s, timeout, shouldInterrupt, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
	return err
}

// runAsync runs fn in a new goroutine, then calls onDone with its error on the event loop.
// If fn panics, onDone receives errPanicked.
func (s *Supervisor) runAsync(fn func() error, onDone func(error)) {
	go func() {
		err := errPanicked
		panicErr := RecoverPanic(func() { err = fn() })
		s.enqueueCallback(func() {
			onDone(err)
			s.recordPanic(panicErr)
		})
	}()
}

// runInBackground runs fn in a new goroutine. fn may access mutable fields only through enqueueCallback.
func (s *Supervisor) runInBackground(fn func()) {
	s.runAsync(func() error {
		fn()
		return nil
	}, func(error) {})
}

// enqueueCallback passes callback to the event loop. If Run has returned, callback is dropped.
func (s *Supervisor) enqueueCallback(callback func()) {
	select {
	case s.callbacks <- callback:
	case <-s.ctx.Done():
	}
}

// RecoverPanic calls fn, and returns a panic in it as an error that includes the stack trace.
func RecoverPanic(fn func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	fn()
	return nil
}

// handleEvent applies a Runtime event to the Supervisor's fields. The current handler then reacts to those fields.
func (s *Supervisor) handleEvent(event Event) {
	switch event := event.(type) {
	case provider.ListenerLine:
		s.handleOutputLine(event)
	case provider.Lease:
		s.lease.current = event
	case ListenerExited:
		s.listener.recordExit(event)
		s.shutdown.recordCancelAcknowledged() // no acknowledgement can arrive any more
		s.Log.Debug("the listener exited", "status", event.Status)
	case WorkerStarted:
		s.handleJobDetected(jobRunning)
	case JobSourceFound:
		s.job.JobSource = event.Source
	case WorkerExited:
		s.job.stage = jobExited
		s.job.isWorkerOrphaned = event.IsOrphaned
		s.job.isUnreportable = s.job.isUnreportable || event.HasCrashed
	case WorkerCancelling:
		s.shutdown.recordCancelAcknowledged()
	case Unhealthy:
		// While the run exits this is no failure: a sidecar may have received the same stop signal.
		if s.isAwaitingJob() {
			s.requestExit(OutcomeFailed, event.Reason)
		} else if s.job.isActive() {
			s.Log.Warn("the job continues, but may fail", "reason", event.Reason)
		}
	case Panicked:
		s.job.isUnmonitored = true
		s.recordPanic(event.Err)
	}
}

func (s *Supervisor) handleOutputLine(line provider.ListenerLine) {
	s.listener.recordOutputLine(line)
	switch line.Kind {
	case provider.LineConnectError:
		// A listener whose agent is being deregistered must keep running, because it may still receive a job.
		if s.isAwaitingJob() && s.state != stateReplacing && s.state != stateUpgrading {
			s.suspendListener()
		}
	case provider.LineExiting:
		if s.listener.state == listenerExiting {
			s.startCancellation("the job arrived while the listener was being stopped", s.shutdown.getAbortOutcome())
			s.markJobAborted()
		}
	case provider.LineJobStarted:
		s.job.Name = cmp.Or(s.job.Name, line.Text) // keep the first: the job can print such a line too
		s.handleJobDetected(jobAnnounced)
	case provider.LineJobCompleted:
		s.job.Result = line.Result // keep the last: the listener's line follows any that the job prints
	}
}

// checkForWorker polls the Runtime, for a decision that must not miss a WorkerStarted event that is still queued.
func (s *Supervisor) checkForWorker() {
	if s.Runtime.HasWorker() {
		s.handleJobDetected(jobRunning)
	}
}

// handleJobDetected advances the job to stage. On the first detection it resumes the listener, and revokes a
// cancellation that the listener has not acted on.
func (s *Supervisor) handleJobDetected(stage jobStage) {
	wasStarted := s.job.hasStarted()
	s.job.stage = max(s.job.stage, stage)
	if wasStarted {
		return
	}
	s.job.startedAt = time.Now()
	s.listener.resume()
	s.job.abortReason = exitReason{} // it referred to a job that was only assigned
	if s.isCancelling() && s.listener.state == listenerExiting {
		s.shutdown.cancellation.outcome = s.shutdown.getAbortOutcome()
		s.markJobAborted()
		return
	}
	// The listener has ignored any SIGINT so far, so the job can run. enforceDeadlines restarts a cancellation that is due.
	s.shutdown.cancellation = cancellation{}
}

func deadlineAfter(timeout time.Duration) time.Time { return time.Now().Add(timeout) }

// noDeadline returns a time that no run reaches. Unlike the zero time, it needs no special case in minTime.
func noDeadline() time.Time { return deadlineAfter(provider.NoTimeout) }

func hasPassed(deadline time.Time) bool { return !time.Now().Before(deadline) }

func minTime(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
func maxTime(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// formatTimeUntil formats the time remaining before deadline as a log attribute.
func formatTimeUntil(deadline time.Time) string {
	remaining := max(time.Until(deadline), 0)
	if remaining > provider.NoTimeout/2 {
		return "never"
	}
	return remaining.Round(100 * time.Millisecond).String()
}

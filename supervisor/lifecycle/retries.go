package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	maxConsecutiveFailures = 5
	maxSelfUpdates         = 3
	// stableListeningDuration is how long a listener must listen before the retryState is reset.
	stableListeningDuration = time.Minute
	// maxSilentFailureDuration exceeds the 9 minutes that a listener can take to report an unreachable broker.
	maxSilentFailureDuration = 10 * time.Minute

	brokerProbeTimeout = 3 * time.Second
	// maxBrokerProbeInterval bounds the delay between the broker's recovery and its detection.
	maxBrokerProbeInterval = 3 * time.Second
)

// retryPolicy computes the backoff between attempts to register or connect, and the deadline of an outage.
type retryPolicy struct {
	outageTimeout   time.Duration
	selfUpdateCount int
	retryState
}

// retryState describes the current sequence of unsuccessful attempts.
type retryState struct {
	attemptCount         int
	failureCount         int // the attempts that no outage explains
	registerAttemptCount int // the attempts to register since the last successful one
	shouldSkipBackoff    bool
	retryAt              time.Time // the earliest retry that a rate limit allows

	outageCause    string
	outageSince    time.Time // zero if there has been no outage
	listeningSince time.Time // zero unless the listener is listening, which pauses the outage timer
	// hasProbeFailed is true if broker probes were failing at listeningSince, so the listener may be unable to poll.
	hasProbeFailed bool
}

// getBackoffDeadline returns the time of the next attempt.
func (r *retryPolicy) getBackoffDeadline() time.Time {
	return maxTime(deadlineAfter(retry.ComputeBackoff(time.Second, 30*time.Second, r.attemptCount-1)), r.retryAt)
}

// shouldCheckStatus is true when attemptCount is a power of two, which keeps many agents within a shared API quota.
func (r *retryPolicy) shouldCheckStatus() bool { return bits.OnesCount(uint(r.attemptCount)) == 1 }

func (r *retryPolicy) isInOutage() bool { return !r.outageSince.IsZero() }

func (r *retryPolicy) isOutageTimerRunning() bool { return r.isInOutage() && r.listeningSince.IsZero() }

func (r *retryPolicy) getOutageDeadline() time.Time {
	if !r.isOutageTimerRunning() {
		return noDeadline()
	}
	return r.outageSince.Add(r.outageTimeout)
}

func (r *retryPolicy) getOutageDuration() time.Duration {
	if !r.isOutageTimerRunning() {
		return 0
	}
	return time.Since(r.outageSince)
}

// recordListeningStopped resets the retryState if the listener was stable, and otherwise resumes the outage timer.
func (r *retryPolicy) recordListeningStopped() {
	if r.listeningSince.IsZero() {
		return
	}
	switch duration := time.Since(r.listeningSince); {
	case duration >= maxSilentFailureDuration, duration >= stableListeningDuration && !r.hasProbeFailed:
		r.retryState = retryState{}
	case !r.hasProbeFailed && r.isInOutage():
		r.outageSince = r.outageSince.Add(duration)
	}
	r.listeningSince = time.Time{}
}

// computeRetryTime returns the time of the next attempt: after an exponential backoff, and not before err's RetryAt.
func computeRetryTime(err error, initialDelay, maxDelay time.Duration, attempt int) time.Time {
	return maxTime(deadlineAfter(retry.ComputeBackoff(initialDelay, maxDelay, attempt)), provider.AsError(err).RetryAt)
}

// retryAfterFailure counts an attempt that no outage explains, and returns the transition to next.
// After maxConsecutiveFailures it requests an exit instead.
func (s *Supervisor) retryAfterFailure(next state, reason string) transition {
	if !s.isAwaitingJob() {
		return noTransition
	}
	s.countAttempt(reason)
	s.retries.failureCount++
	remainingAttempts := maxConsecutiveFailures - s.retries.failureCount
	s.Log.Warn("registration or connection attempt failed", "expected", "a listening agent", "seen", reason, "attempts_left", remainingAttempts)
	if remainingAttempts <= 0 {
		return s.requestExit(OutcomeFailed, fmt.Sprintf("%d failures in a row; the last: %s", maxConsecutiveFailures, reason))
	}
	return transition{next, reason}
}

// retryAfterOutage counts an attempt that failed because the service has been unreachable since outageStart, and
// returns the transition to next. ONEJOB_OUTAGE_TIMEOUT bounds such attempts, and maxConsecutiveFailures does not.
func (s *Supervisor) retryAfterOutage(next state, outageStart time.Time, reason string) transition {
	if !s.isAwaitingJob() {
		return noTransition
	}
	s.countAttempt(reason)
	s.recordOutage(outageStart, reason)
	return transition{next, reason}
}

// countAttempt records an unsuccessful attempt, which increases the backoff.
func (s *Supervisor) countAttempt(reason string) {
	s.retries.recordListeningStopped()
	s.retries.attemptCount++
	s.retries.shouldSkipBackoff = false
	s.retries.retryAt = time.Time{}
	switch s.state {
	case stateRegistering:
		s.retries.registerAttemptCount++
	case stateIdle:
		s.enterPhase(PhaseConnect, reason)
	}
}

// recordOutage logs cause, and starts the outage timer at outageStart unless it has already started.
func (s *Supervisor) recordOutage(outageStart time.Time, cause string) {
	s.retries.outageCause = cause
	if !s.retries.isInOutage() {
		s.retries.outageSince = outageStart
	}
	s.logOutage()
}

func (s *Supervisor) logOutage() {
	s.Log.Warn("unable to listen", "expected", "a response from the service", "seen", s.retries.outageCause,
		"for", time.Since(s.retries.outageSince), "gives_up_in", formatTimeUntil(s.retries.getOutageDeadline()))
}

// enforceOutageTimeout requests an exit if the outage has lasted for ONEJOB_OUTAGE_TIMEOUT.
func (s *Supervisor) enforceOutageTimeout() {
	if !hasPassed(s.retries.getOutageDeadline()) {
		return
	}
	if s.service.isControllerManaged && s.listener.hasNotFoundError {
		s.requestExit(OutcomeRetired, reasonExitedWithoutJob)
	} else if s.isAwaitingJob() {
		s.requestExit(OutcomeUnreachable, fmt.Sprintf("unable to listen for ONEJOB_OUTAGE_TIMEOUT (%s): %s", s.Timeouts.Outage, s.retries.outageCause))
	}
}

// brokerHealth holds the results of onejob's probes of the broker, which detect an outage and its end sooner than
// the listener does.
type brokerHealth struct {
	lastProbeErr error
	// hasResponded is true once a probe has succeeded. Until then, a proxy or firewall may be blocking only the probes.
	hasResponded  bool
	recoveryCount int  // how often a probe has succeeded after a failed one
	isMonitored   bool // a background probe is scheduled
}

func (b *brokerHealth) isDown() bool { return b.hasResponded && b.lastProbeErr != nil }

// newRecoveryPredicate returns a function that reports whether the broker has recovered since this call.
func (b *brokerHealth) newRecoveryPredicate() func() bool {
	initialCount := b.recoveryCount
	return func() bool { return b.recoveryCount != initialCount }
}

// probeBroker sends one probe, and records and returns its result.
func (s *Supervisor) probeBroker() error {
	err := s.awaitCall(brokerProbeTimeout, func() bool { return !s.isAwaitingJob() }, s.service.ProbeBroker)
	if !errors.Is(err, errInterrupted) {
		s.handleProbeResult(err)
	}
	return err
}

// monitorBroker probes in the background until a probe succeeds, or isWaitingToConnect is false.
func (s *Supervisor) monitorBroker() {
	if !s.broker.isMonitored {
		s.broker.isMonitored = true
		s.scheduleBrokerProbe(0, 0)
	}
}

func (s *Supervisor) scheduleBrokerProbe(attempt int, delay time.Duration) {
	s.runInBackground(func() {
		if err := retry.Sleep(s.ctx, delay); err != nil {
			return
		}
		nextProbeAt := deadlineAfter(retry.ComputeBackoff(time.Second, maxBrokerProbeInterval, attempt))
		ctx, cancel := context.WithTimeout(s.ctx, brokerProbeTimeout)
		defer cancel()
		err := s.service.ProbeBroker(ctx)
		s.enqueueCallback(func() {
			s.handleProbeResult(err)
			s.broker.isMonitored = err != nil && s.isWaitingToConnect()
			if s.broker.isMonitored {
				s.scheduleBrokerProbe(attempt+1, time.Until(nextProbeAt))
			}
		})
	})
}

func (s *Supervisor) handleProbeResult(err error) {
	if err == nil && s.broker.lastProbeErr != nil {
		s.broker.recoveryCount++
	}
	s.broker.lastProbeErr = err
	s.broker.hasResponded = s.broker.hasResponded || err == nil

	// Start the outage timer without waiting for the listener, which can take minutes to report the outage.
	isSlowToConnect := s.state == stateConnecting && time.Since(s.listener.startedAt) >= min(startupTimeout, s.Timeouts.Outage/2)
	if err != nil && isSlowToConnect && s.isAwaitingJob() && !s.retries.isInOutage() {
		s.recordOutage(s.listener.startedAt, err.Error())
	}
}

func (s *Supervisor) isWaitingToConnect() bool {
	return s.isAwaitingJob() && s.registrations.isCurrentInUse() && s.state != stateIdle
}

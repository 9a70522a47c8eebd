package lifecycle

import (
	"context"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

// GitHub's listener cancels a job after five failed attempts to renew its lease, even if the lease is valid for
// minutes more. The lease guard suspends the listener between attempts, which spreads them over the lease while the
// worker keeps running. It never makes an attempt earlier, and reserves the last one for just before the expiry.
// An inaccurate probe can therefore waste or delay an attempt, but cannot make a single outage lose a job.
//
// The guard is not a state, because it must react within 5 s, whatever stateBusy is waiting for.

const (
	// leaseExpiryMargin is the time between the final attempt and the lease's expiry.
	leaseExpiryMargin = 30 * time.Second
	// maxRenewalDuration is the duration of an attempt that hangs, including the listener's backoff after it.
	maxRenewalDuration = 115 * time.Second
	// earlySuspensionTimeout bounds each of the first two suspensions, in case only the probe is failing.
	earlySuspensionTimeout = time.Minute
	// leaseProbeTimeout bounds one probe, and the delay between two probes.
	leaseProbeTimeout = 5 * time.Second
)

// leaseGuard holds the job's lease, as the listener's log reports it, and the suspension that protects it.
type leaseGuard struct {
	current provider.Lease
	// atLastSuspension is the value of current when the last suspension started. Each attempt is delayed only once.
	atLastSuspension provider.Lease
	// leaseExpiryAtLastResume is the ExpiresAt of the last lease for which a successful probe resumed the listener.
	leaseExpiryAtLastResume time.Time
	suspension              *leaseSuspension // nil unless the guard has suspended the listener
	totalSuspendedTime      time.Duration
}

type leaseSuspension struct {
	startedAt           time.Time
	deadline            time.Time
	hasServiceRecovered bool
	stopProbing         context.CancelFunc
}

// hasNewAttempt reports whether the listener has attempted a renewal since the last suspension started.
func (g *leaseGuard) hasNewAttempt() bool {
	return g.current.RemainingAttempts != g.atLastSuspension.RemainingAttempts || !g.current.ExpiresAt.Equal(g.atLastSuspension.ExpiresAt)
}

// canDelayAttempt reports whether a renewal has failed, and the next attempt is neither due nor already delayed.
func (g *leaseGuard) canDelayAttempt() bool {
	return g.current.RemainingAttempts > 0 && g.hasNewAttempt() && !hasPassed(computeRenewalDeadline(g.current))
}

// getRequiredUptime returns how long probes must succeed before the listener is resumed early. A gateway can respond
// before the service recovers, so this is longer for the fourth attempt, and after a probe has wasted an attempt.
func (g *leaseGuard) getRequiredUptime() time.Duration {
	if g.current.RemainingAttempts == 2 || g.leaseExpiryAtLastResume.Equal(g.current.ExpiresAt) {
		return time.Minute
	}
	return time.Second
}

// computeRenewalDeadline returns the latest time for the next attempt that leaves time for the remaining ones.
func computeRenewalDeadline(lease provider.Lease) time.Time {
	deadline := lease.ExpiresAt.Add(-leaseExpiryMargin - time.Duration(lease.RemainingAttempts-1)*maxRenewalDuration)
	if lease.RemainingAttempts > 2 {
		return minTime(deadline, deadlineAfter(earlySuspensionTimeout))
	}
	return deadline
}

// protectLease runs in every iteration of the event loop.
// It suspends or resumes the listener, and returns the time at which it must run again.
func (s *Supervisor) protectLease() time.Time {
	if s.lease.suspension != nil {
		reason := s.getResumeReason()
		if reason == "" {
			return s.lease.suspension.deadline
		}
		s.finishSuspension(reason)
	}
	if s.service.capabilities.ProbeLease == nil || !s.lease.canDelayAttempt() || s.getSuspensionBlocker() != "" {
		return noDeadline()
	}
	s.startSuspension()
	return s.lease.suspension.deadline
}

// getSuspensionBlocker returns the reason that the listener must not be suspended, or "" if there is none.
func (s *Supervisor) getSuspensionBlocker() string {
	switch {
	case !s.job.isWorkerRunning():
		return "the worker has exited"
	case s.listener.hasExited():
		return "the listener has exited"
	case s.isCancelling(), s.job.isUnmonitored:
		return "the job is being cancelled"
	}
	return ""
}

// getResumeReason returns the reason to finish the suspension, or "" if it continues.
func (s *Supervisor) getResumeReason() string {
	switch {
	case s.lease.suspension.hasServiceRecovered:
		return "the service responds again"
	case s.lease.hasNewAttempt():
		return "the next renewal was already attempted"
	case hasPassed(s.lease.suspension.deadline):
		return "the next renewal is due"
	}
	return s.getSuspensionBlocker()
}

// startSuspension suspends the listener, and probes the renewal endpoint in the background.
func (s *Supervisor) startSuspension() {
	s.listener.suspend()
	lease := s.lease.current
	ctx, cancel := context.WithCancel(s.ctx)
	suspension := &leaseSuspension{startedAt: time.Now(), deadline: computeRenewalDeadline(lease), stopProbing: cancel}
	s.lease.suspension = suspension
	s.lease.atLastSuspension = lease
	s.Log.Warn("protecting the job: a lease renewal failed, so the listener is suspended to save its remaining attempts",
		"tries_left", lease.RemainingAttempts, "until", suspension.deadline.UTC().Format(time.RFC3339), "at_most", formatTimeUntil(suspension.deadline))
	if lease.RemainingAttempts == 1 {
		return // no probe may bring the final attempt forward
	}
	requiredUptime := s.lease.getRequiredUptime()
	s.runInBackground(func() {
		if err := s.waitForRenewalEndpoint(ctx, lease.RenewalURL, requiredUptime); err == nil {
			s.enqueueCallback(func() { suspension.hasServiceRecovered = true })
		}
	})
}

func (s *Supervisor) finishSuspension(reason string) {
	s.listener.resume()
	s.lease.suspension.stopProbing()
	if s.lease.suspension.hasServiceRecovered {
		s.lease.leaseExpiryAtLastResume = s.lease.atLastSuspension.ExpiresAt
	}
	duration := time.Since(s.lease.suspension.startedAt)
	s.lease.totalSuspendedTime += duration
	s.lease.suspension = nil
	s.Log.Info("resuming the listener", "reason", reason, "protected_for", duration.Round(100*time.Millisecond))
}

// waitForRenewalEndpoint returns nil once every probe of url has succeeded for requiredUptime, and an error if ctx is
// cancelled first. It runs outside the event loop.
func (s *Supervisor) waitForRenewalEndpoint(ctx context.Context, url string, requiredUptime time.Duration) error {
	var upSince time.Time
	for attempt := 0; ; attempt++ {
		probeCtx, cancel := context.WithTimeout(ctx, leaseProbeTimeout)
		err := s.service.capabilities.ProbeLease(probeCtx, url)
		cancel()
		delay := retry.ComputeBackoff(time.Second, leaseProbeTimeout, attempt)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			s.Log.Debug("renewals would still fail", "error", err)
			upSince = time.Time{}
		case upSince.IsZero():
			upSince = time.Now()
		case time.Since(upSince) >= requiredUptime:
			return nil
		}
		if err == nil {
			delay = min(delay, requiredUptime/2)
		}
		if err := retry.Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

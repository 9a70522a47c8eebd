package lifecycle_test

import (
	"context"
	"errors"
	"syscall"
	"time"

	"pgregory.net/rapid"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

// The timings of GitHub's runner, and how long one try at a renewal takes to fail.
const (
	leaseDuration      = 10 * time.Minute
	renewalInterval    = time.Minute
	maxRenewalAttempts = 5

	connectionRefusedLatency = roundTripTime
	serverErrorLatency       = 41 * time.Second
	requestTimeoutLatency    = 100 * time.Second
)

type leaseProbeBehavior int

const (
	probeIsAccurate leaseProbeBehavior = iota
	probeIsBlocked
	probeHangs
	probeAlwaysSucceeds
	probeFlaps // whatever the service does
	leaseProbeBehaviorCount
)

// leaseScenario makes the listener renew its job's lease, and give the job up after five failures.
type leaseScenario struct {
	// Outages of the renewals count from the worker's start.
	Outages        []timeRange
	FailureLatency time.Duration
	Backoff        time.Duration
	// Attempts replaces those two, for each try in turn.
	Attempts []renewalAttempt
	Probe    leaseProbeBehavior
	// GatewayLeadTime is how long before an outage ends a right probe is answered.
	GatewayLeadTime time.Duration
	// IsLogUnreadable keeps the listener's log from us.
	IsLogUnreadable bool
}

type renewalAttempt struct{ FailureLatency, Backoff time.Duration }

type jobLease struct {
	workerStartedAt time.Duration
	loggedLease     provider.Lease
	isLost          bool
	// suspendedAt is when a listener with a worker was paused; zero while it is not.
	suspendedAt, suspendedDuration time.Duration
	resumedAt                      time.Duration // the last time
	probeCount                     int
}

// areRenewalsFailing takes each outage to end that much earlier.
func (w *simulation) areRenewalsFailing(earlier time.Duration) bool {
	for _, outage := range w.Lease.Outages {
		if since := w.getElapsedTime() - w.lease.workerStartedAt - outage.Start; since >= 0 && since < outage.Duration-earlier {
			return true
		}
	}
	return false
}

// startLease is called as the worker starts, which follows the first renewal.
func (w *simulation) startLease(l *fakeListener) {
	if w.Lease != nil {
		w.lease.workerStartedAt = w.getElapsedTime()
		w.recordRenewal(l)
	}
}

func (w *simulation) logLease(lease provider.Lease) {
	if w.lease.loggedLease = lease; !w.Lease.IsLogUnreadable {
		w.events <- lease
	}
}

func (w *simulation) recordRenewal(l *fakeListener) {
	w.logLease(provider.Lease{ExpiresAt: time.Now().Add(leaseDuration)})
	w.scheduleListenerAction(l, renewalInterval, func() { w.renewLease(l, maxRenewalAttempts) })
}

func (w *simulation) renewLease(l *fakeListener, tries int) {
	switch {
	case !w.job.isRunning || l.isStopping:
		return
	case !time.Now().Before(w.lease.loggedLease.ExpiresAt):
		w.recordViolation("no lost job: the listener was kept from renewing until the lease had ended")
		return
	case !w.areRenewalsFailing(0):
		w.recordRenewal(l)
		return
	case tries == 1:
		w.checkFinalAttempt()
	}
	try := renewalAttempt{w.Lease.FailureLatency, w.Lease.Backoff}
	if w.Lease.Attempts != nil {
		try = w.Lease.Attempts[maxRenewalAttempts-tries]
	}
	w.scheduleListenerAction(l, try.FailureLatency, func() {
		w.logLease(provider.Lease{ExpiresAt: w.lease.loggedLease.ExpiresAt, RenewalURL: "renewjob", RemainingAttempts: tries - 1})
		if tries == 1 {
			w.lease.isLost = w.job.isRunning
			w.scheduleChange(stepCancelDuration, w.completeJob)
			return
		}
		w.scheduleListenerAction(l, try.Backoff, func() { w.renewLease(l, tries-1) })
	})
}

// checkFinalAttempt runs when the last try is about to fail. Only the lease's end, a cancel or a bug may have let it be made.
func (w *simulation) checkFinalAttempt() {
	unforced := time.Until(w.lease.loggedLease.ExpiresAt) > 30*time.Second && !w.hasPanicked && !w.job.wasSignalled
	if unforced && !w.Lease.IsLogUnreadable {
		w.recordViolation("no lost job: the listener used its last try in an outage, with %s of its lease left", time.Until(w.lease.loggedLease.ExpiresAt))
	}
}

// recordSuspension holds each pause in a job to its limits: it follows a failed try, and ends with the worker or a cancel.
func (w *simulation) recordSuspension(paused bool) {
	switch lease := &w.lease; {
	case w.Lease == nil:
	case paused && w.job.isRunning:
		if lease.suspendedAt = w.getElapsedTime(); lease.loggedLease.RemainingAttempts == 0 {
			w.recordViolation("paused a listener that has a job, and no failed renewal")
		}
		w.monitorSuspension(lease.suspendedAt)
	case !paused && lease.suspendedAt > 0:
		lease.suspendedAt, lease.suspendedDuration, lease.resumedAt = 0, lease.suspendedDuration+w.getElapsedTime()-lease.suspendedAt, w.getElapsedTime()
	}
}

func (w *simulation) monitorSuspension(since time.Duration) {
	w.scheduleChange(5*time.Second, func() {
		if w.lease.suspendedAt != since || !w.listener.isRunning {
			return
		}
		if w.job.wasSignalled || !w.job.isRunning || w.listener.isStopping || !time.Now().Before(w.lease.loggedLease.ExpiresAt) {
			w.recordViolation("no hang: the listener is still paused after a cancel, the worker's end or the lease's")
			return
		}
		w.monitorSuspension(since)
	})
}

func (s fakeService) ProbeLease(ctx context.Context, _ string) error {
	s.injectPanic("ProbeLease")
	if err := retry.Sleep(ctx, roundTripTime); err != nil {
		return err
	}
	s.mu.Lock()
	s.lease.probeCount++
	down := s.Lease.Probe == probeIsAccurate && s.areRenewalsFailing(s.Lease.GatewayLeadTime) || s.Lease.Probe == probeFlaps && s.getElapsedTime()/(13*time.Second)%2 == 0
	s.mu.Unlock()
	switch {
	case s.Lease.Probe == probeHangs || down && s.Lease.FailureLatency == requestTimeoutLatency:
		return blockUntilCancelled(ctx)
	case s.Lease.Probe == probeIsBlocked || down:
		return errors.New("connection refused")
	}
	return nil
}

// drawLease gives most jobs on GitHub's runner an outage, and a length that lets it matter.
func drawLease(t *rapid.T, sc *scenario) {
	const s, m = time.Second, time.Minute
	if sc.Job == nil || !sc.Capabilities.RemovesAgentAfterJob || drawWithProbability(t, "no lease", 40) {
		return
	}
	sc.Job.Duration = drawChoice(t, "runs with a lease", 30*m, 4*m, 9*m)
	sc.Lease = &leaseScenario{
		Outages:         []timeRange{{drawChoice(t, "renewals fail from", 59*s, s, 200*s), drawChoice(t, "renewals fail for", 8*m, 30*s, 100*s, 9*m, 20*m)}},
		FailureLatency:  drawChoice(t, "renewal fails in", connectionRefusedLatency, serverErrorLatency, requestTimeoutLatency) + 7*time.Microsecond, // apart from our own timers
		Backoff:         drawChoice(t, "renewal back-off", 5*s, 10*s, 15*s),
		Probe:           drawChoice(t, "lease probe", probeIsAccurate, probeIsAccurate, probeIsBlocked, probeHangs, probeAlwaysSucceeds, probeFlaps),
		GatewayLeadTime: drawChoice(t, "gateway early", 0, 0, 45*s, 3*m),
		IsLogUnreadable: drawWithProbability(t, "log unread", 10),
	}
	if drawWithProbability(t, "drain in the outage", 30) {
		sc.Timeouts.Stop = drawChoice(t, "drain", 5*m, provider.NoTimeout)
		sc.Signals = append(sc.Signals, timedSignal{sc.Job.QueuedAt + sc.Lease.Outages[0].Start + drawChoice(t, "drain after", 2*m, s, 6*m) + time.Nanosecond, syscall.SIGTERM})
	}
	if drawWithProbability(t, "panic in the lease's probe", 3) {
		sc.PanicInMethod = "ProbeLease"
	}
}

package lifecycle

import (
	"context"
	"fmt"
	"time"

	"onejob/supervisor/provider"
)

const (
	// jobPickupTimeout is how long a service keeps a job assigned to an agent that does not fetch it.
	jobPickupTimeout = time.Minute
	// maxDeregistrationAttempts limits the relaunches of a crashing listener while a job is assigned to a retiring agent.
	maxDeregistrationAttempts = 5
)

// runRetiringState deregisters the agent before its listener is stopped, so that no job can arrive in between.
func (s *Supervisor) runRetiringState(reason string) transition {
	for attempt := 1; !s.job.hasStarted(); attempt++ {
		s.deregisterIdleAgent(reason)
		if attempt == maxDeregistrationAttempts {
			break
		}
		if wasRelaunched := s.relaunchForAssignedJob(reason); !wasRelaunched {
			break
		}
	}
	return transition{stateStoppingIdle, reason}
}

// runStoppingIdleState stops a listener that has no job. If it accepts a job before it acts on SIGINT, the job runs.
func (s *Supervisor) runStoppingIdleState(reason string) transition {
	s.stopListener(reason)
	return transition{stateRemoving, reason}
}

// deregisterIdleAgent removes the registration of a running listener that appears idle. The service rejects the
// removal of a busy agent, which is the only atomic test for an assigned job that has not arrived yet.
// It returns when the listener may be stopped, or a job has started.
func (s *Supervisor) deregisterIdleAgent(reason string) {
	if s.listener.hasExited() || !s.canDeregister() {
		s.checkForWorker()
		return
	}
	s.enterPhase(PhaseRetire, reason)
	current := s.registrations.current
	current.isDeregistering = true
	target := current.Registration
	deadline := minTime(deadlineAfter(s.Timeouts.Outage), s.retries.getOutageDeadline())
	shouldAbort := func() bool { return s.job.hasStarted() || s.listener.hasExited() || s.isCancelling() }

	for attempt := 0; !shouldAbort(); attempt++ {
		s.listener.resume() // it may have been suspended while acquiring a job, and the service may never respond
		timeout := min(apiCallTimeout, max(time.Until(deadline), relaunchCallTimeout), time.Until(s.shutdown.getServiceWaitDeadline()))
		err := s.awaitCall(timeout, shouldAbort, func(ctx context.Context) error { return s.service.disableAndRemoveAgent(ctx, target) })
		err = current.recordAuthResult(err, s.getRecheckInterval())
		s.checkForWorker()
		isAuthFailureConfirmed := attempt > 0 && s.service.isFatalAuthError(err)
		switch {
		case isRemoved(err):
			s.recordJobAssignment(false)
			s.recordRemoval(current)
			return
		case shouldAbort(), isAuthFailureConfirmed && !s.job.isAssigned():
			return
		case provider.IsKind(err, provider.AgentBusy):
			s.recordJobAssignment(true)
			deadline = deadlineAfter(s.Timeouts.Outage)
		case hasPassed(deadline) && !s.job.isAssigned():
			if provider.IsKind(err, provider.Unreachable) {
				s.requestExit(OutcomeUnreachable, fmt.Sprintf("unable to deregister for ONEJOB_OUTAGE_TIMEOUT (%s): %s", s.Timeouts.Outage, err))
			}
			return
		default:
			s.Log.Warn("cannot deregister the agent yet; the listener keeps running", "expected", "a removal", "seen", err,
				"gives_up_in", formatTimeUntil(minTime(deadline, s.getListenerStopTime())))
		}
		if hasPassed(s.job.getWorkerDeadline()) {
			s.requestExit(OutcomeFailed, reasonNoWorker)
			return
		}

		retryAt := computeRetryTime(err, 500*time.Millisecond, 30*time.Second, attempt)
		if !s.job.isAssigned() {
			retryAt = minTime(retryAt, deadline)
		}
		// A new stop signal shortens the time available, so it triggers an immediate retry.
		previousSignal := s.shutdown.stopSignal
		s.waitUntil(minTime(retryAt, s.job.getWorkerDeadline()), func() bool { return shouldAbort() || s.shutdown.stopSignal != previousSignal })
	}
}

// canDeregister reports whether the current registration still exists, and can be removed while its listener runs.
func (s *Supervisor) canDeregister() bool {
	return s.service.hasAPI && s.registrations.isCurrentPending()
}

// isRegisteredWithoutListener reports whether the service could have assigned a job to a listener that has exited.
func (s *Supervisor) isRegisteredWithoutListener() bool {
	return s.listener.hasExited() && s.listener.launchCount > 0 && s.registrations.isCurrentInUse() && s.canDeregister()
}

// relaunchForAssignedJob tries to remove a registration whose listener has exited. If the service has assigned it a
// job, which would otherwise be lost, it starts another listener and returns true.
func (s *Supervisor) relaunchForAssignedJob(reason string) bool {
	outcome := s.getExitReason().outcome
	isNormalExit := outcome == OutcomeRetired || outcome == OutcomeStopped
	if !isNormalExit || !s.isRegisteredWithoutListener() {
		return false
	}
	shouldAbort := func() bool {
		return s.job.hasStarted() || s.shutdown.interruptCount > 0 || s.shutdown.hasServiceWaitExpired()
	}
	deadline := deadlineAfter(jobPickupTimeout)
	for attempt := 0; !shouldAbort() && !hasPassed(deadline); attempt++ {
		s.enterPhase(PhaseRetire, reason)
		callDeadline := minTime(deadlineAfter(relaunchCallTimeout), s.shutdown.getServiceWaitDeadline())
		err := s.removeRegistration(s.registrations.current, callDeadline, shouldAbort)
		if err == nil || shouldAbort() {
			return false
		}
		if provider.IsKind(err, provider.AgentBusy) || s.job.isAssigned() {
			s.recordJobAssignment(true)
			s.Log.Warn("a job is assigned to this agent; starting another listener", "reason", s.listener.describeExit())
			s.waitForSelfUpdate(s.Timeouts.Connect, shouldAbort)
			if shouldAbort() {
				return false
			}
			s.launchListener()
			return true
		}
		retryAt := computeRetryTime(err, 500*time.Millisecond, 5*time.Second, attempt)
		s.waitUntil(minTime(retryAt, deadline, s.shutdown.getServiceWaitDeadline()), shouldAbort)
	}
	return false
}

package lifecycle

import (
	"context"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

// earlyRemovalDelay is how long stateFinishing waits for the listener to exit before it attempts the removal anyway.
const earlyRemovalDelay = 2 * time.Second

const reasonReassigned = "the job was cancelled before it began, and another is assigned"

// runBusyState waits for the worker to start and to exit. The job is cancelled only by enforceDeadlines or
// monitorJobUntil. During the wait, protectLease may suspend the listener.
func (s *Supervisor) runBusyState(string) transition {
	if s.job.isUnmonitored {
		return transition{stateStopping, s.getExitReason().message}
	}
	hasTimedOut := !s.waitUntil(s.job.getWorkerDeadline(), func() bool { return s.job.hadWorker() || s.listener.hasExited() })
	s.checkForWorker()
	if hasTimedOut && !s.job.hadWorker() {
		s.job.abortReason.setIfHigherPriority(OutcomeFailed, reasonNoWorker)
		return transition{stateStopping, reasonNoWorker}
	}
	if s.isReassigned() {
		s.resetCancelledJob()
		return transition{stateConnecting, reasonReassigned}
	}

	// Disabling the agent before its worker starts can revoke a job that the listener has not acquired yet.
	ctx, stopDisabling := context.WithCancel(s.ctx)
	defer stopDisabling()
	agentID := s.registrations.current.ID
	s.runInBackground(func() { s.disableAgentWithRetry(ctx, agentID) })

	s.waitForWorkerExit()
	if s.job.isWorkerRunning() {
		return transition{stateStopping, s.getExitReason().message}
	}
	return transition{stateFinishing, "the job ended"}
}

// isReassigned reports whether the job was cancelled before its worker started, and the service assigned another
// before the listener exited. That job is lost unless a new listener fetches it with the same registration.
func (s *Supervisor) isReassigned() bool {
	if s.service.capabilities.RemovesAgentAfterJob || !s.listener.hasExitedWith(provider.ExitNormal) {
		return false
	}
	shouldAbort := func() bool {
		isStopDue := s.shutdown.interruptCount > 0 || s.shutdown.hasServiceWaitExpired()
		return s.job.hadWorker() || s.job.abortReason.outcome != "" || isStopDue
	}
	deadline := deadlineAfter(min(jobPickupTimeout, s.Timeouts.Outage))
	for attempt := 0; !shouldAbort() && !hasPassed(deadline); attempt++ {
		agent, err := s.getAgentStatus(relaunchCallTimeout, shouldAbort)
		if !provider.IsKind(err, provider.Unreachable) {
			return err == nil && agent.IsReassigned && !shouldAbort()
		}
		retryAt := computeRetryTime(err, 500*time.Millisecond, 5*time.Second, attempt)
		s.waitUntil(minTime(retryAt, deadline), shouldAbort)
	}
	return false
}

// resetCancelledJob replaces a job that ran no code with the assignment of the next one.
func (s *Supervisor) resetCancelledJob() {
	s.job = jobState{}
	s.recordJobAssignment(true)
	if s.shutdown.isRequested() {
		s.requestExit(OutcomeStopped, "stopped by "+formatSignal(s.shutdown.stopSignal))
	}
}

// disableAgentWithRetry prevents the assignment of a second job, which the agent would never run.
// It runs outside the event loop, and retries until ctx is cancelled.
func (s *Supervisor) disableAgentWithRetry(ctx context.Context, agentID int64) {
	for attempt := 0; ; attempt++ {
		attemptCtx, cancel := context.WithTimeout(ctx, apiCallTimeout)
		err := s.service.DisableAgent(attemptCtx, agentID)
		cancel()
		if err == nil || provider.IsKind(err, provider.NotFound) || ctx.Err() != nil {
			return
		}
		if attempt == 0 {
			s.Log.Warn("cannot disable the agent yet; the job continues", "error", err)
		}
		retryAt := computeRetryTime(err, time.Second, time.Minute, attempt)
		if err := retry.Sleep(ctx, time.Until(retryAt)); err != nil {
			return
		}
	}
}

// waitForWorkerExit waits for the worker, even if the listener exits first.
func (s *Supervisor) waitForWorkerExit() {
	isDone := func() bool { return !s.job.isWorkerRunning() || s.job.isUnmonitored }
	s.monitorJobUntil(func() bool { return isDone() || s.listener.hasExited() })
	// The events for two nearly simultaneous exits can arrive in either order.
	s.waitUntil(deadlineAfter(time.Second), isDone)
	if !isDone() && !s.isCancelling() {
		s.Log.Warn("the listener exited before its worker; letting the job finish", "status", s.listener.exitEvent.Status)
	}
	s.monitorJobUntil(isDone)
}

// monitorJobUntil waits until isDone returns true.
// It cancels a job whose worker keeps running after two consecutive checks show the job as finished at the service.
func (s *Supervisor) monitorJobUntil(isDone func() bool) {
	shouldStopChecking := func() bool { return isDone() || s.isCancelling() }
	wasFinished := false
	for !s.waitUntil(s.computeNextCheckTime(wasFinished), shouldStopChecking) {
		if s.service.Usage().IsQuotaLow {
			continue
		}
		isFinished := s.isJobFinishedAtService(shouldStopChecking)
		if isFinished && wasFinished {
			const reason = "the service has ended the job, but the worker has not exited"
			deadline := deadlineAfter(s.Timeouts.Exit)
			s.Log.Warn(reason, "cancels_job_in", formatTimeUntil(deadline))
			if !s.waitUntil(deadline, shouldStopChecking) {
				s.startCancellation(reason, OutcomeFailed)
			}
		}
		wasFinished = isFinished
	}
	s.waitUntil(noDeadline(), isDone)
}

// isJobFinishedAtService queries the service. It returns false for an error, and for an agent that is merely not busy,
// because neither proves that the job has finished.
func (s *Supervisor) isJobFinishedAtService(shouldInterrupt func() bool) bool {
	agent, err := s.getAgentStatus(apiCallTimeout, shouldInterrupt)
	if s.service.capabilities.RemovesAgentAfterJob {
		return provider.IsKind(err, provider.NotFound)
	}
	return err == nil && agent.JobFinished
}

// runFinishingState waits for the listener to report the job and exit, and then classifies the job's result.
func (s *Supervisor) runFinishingState(string) transition {
	hasListenerExited := func() bool { return s.listener.hasExited() }
	deadline := deadlineAfter(s.Timeouts.Exit)
	removeAt := deadlineAfter(min(earlyRemovalDelay, time.Until(s.shutdown.getEventLoopDeadline())/4))
	if !s.waitUntil(minTime(deadline, removeAt), hasListenerExited) {
		s.inspectJobLogs()
		if s.canDeregister() && !hasPassed(deadline) {
			// This is safe, because the service rejects the removal until the job is reported. stateRemoving retries it.
			_ = s.removeRegistration(s.registrations.current, deadline, hasListenerExited)
		}
		if !s.waitUntil(deadline, hasListenerExited) {
			s.Log.Warn("the listener did not exit after the job; stopping it", "expected", "its exit", "seen", "none", "waited", s.Timeouts.Exit)
		}
	}
	s.inspectJobLogs()
	s.job.exitReason = s.classifyJobResult()
	if s.getExitReason().outcome == OutcomeCompleted && s.isWorkerCrashSuspected() {
		s.Log.Warn("the job ended abnormally", "reason", s.job.exitReason.message)
	}
	return transition{stateStopping, s.getExitReason().message}
}

// runStoppingState terminates the listener and the worker, if either is still running.
func (s *Supervisor) runStoppingState(reason string) transition {
	s.stopListener(reason)
	// After a panic, a job can arrive during the first call, which then returns early. stateBusy is no longer reachable, so that job is cancelled.
	s.stopListener(reason)
	return transition{stateRemoving, s.getExitReason().message}
}

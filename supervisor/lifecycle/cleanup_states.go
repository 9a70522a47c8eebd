package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"onejob/supervisor/provider"
)

const (
	// optionalRemovalTimeout bounds the removal of an agent that the service, or the next start, is expected to remove.
	optionalRemovalTimeout = 5 * time.Second
	// finalAttemptMargin is the time reserved before a deadline for one more removal attempt, even under a rate limit.
	finalAttemptMargin = time.Second
	// authFailureTimeout exceeds the time that Kubernetes takes to update a mounted secret after a token rotation.
	authFailureTimeout = 2 * time.Minute
	// jobStatusDelay is how long a service may list a job as running after the worker has reported it.
	jobStatusDelay = 5 * time.Second
	// processCleanupTimeout bounds the termination of the remaining processes, including a Docker daemon.
	processCleanupTimeout = 20 * time.Second
)

// runRemovingState removes the pending registrations, and logs those that it cannot remove.
func (s *Supervisor) runRemovingState(string) transition {
	s.registrations.markCurrentUnused()
	// Without the API, the removal passes the token to the listener's executable, which a job may have replaced.
	isRemovalSafe := s.service.hasAPI || !s.job.hasStarted()
	if slices.ContainsFunc(s.registrations.pending, s.isRemovalRequired) && isRemovalSafe {
		s.enterPhase(PhaseRemove, s.getExitReason().message)
		s.removeRegistrationsWithRetry()
	}
	s.registrations.isPassedOn = s.willPassRegistrations()
	s.logLeakedRegistrations()
	return transition{stateCleaningUp, s.getExitReason().message}
}

// isRemovalRequired reports whether the run must attempt to remove target before it exits.
func (s *Supervisor) isRemovalRequired(target *registration) bool {
	if s.willPassRegistrations() {
		return target == s.registrations.current && !target.isRetained || target.state == registrationNotFoundOnce
	}
	return s.service.hasAPI || !target.needsVerification()
}

// canLeaveToNextStart reports whether the run need not wait for the removal of target, which would delay a restart.
// A restart is expected after an error, or if there has already been one, but not after a stop signal.
func (s *Supervisor) canLeaveToNextStart(target *registration) bool {
	hasFailed := s.getExitReason().outcome.ExitCode() != 0
	isRestartExpected := target.origin == originEarlierProcess || target.origin == originEarlierRun && hasFailed
	return isRestartExpected && !s.shutdown.isRequested()
}

// removeRegistrationsWithRetry retries removePendingRegistrations until it succeeds, or getRemovalDeadline passes.
func (s *Supervisor) removeRegistrationsWithRetry() {
	defer s.failIfJobUnreported()
	startedAt := time.Now()
	authDeadline := noDeadline()
	getDeadline := func() time.Time { return minTime(s.getRemovalDeadline(startedAt), authDeadline) }

	for attempt := 0; ; attempt++ {
		deadline := getDeadline()
		hasDeadlineChanged := func() bool { return !getDeadline().Equal(deadline) }
		err := s.removePendingRegistrations(s.isRemovalRequired, deadline, hasDeadlineChanged)
		needsRetry := func(pending *registration) bool {
			isLeftToNextStart := pending.isBusy() && s.canLeaveToNextStart(pending)
			return s.isRemovalRequired(pending) && !isLeftToNextStart
		}
		isRejected := provider.IsKind(err, provider.Unauthorized) || provider.IsKind(err, provider.InvalidConfig)
		switch {
		case !errors.Is(err, errInterrupted) && !slices.ContainsFunc(s.registrations.pending, needsRetry):
			return
		case err == nil:
			continue // a stop signal has made more removals required
		case isRejected && s.registrations.createdCount == 0 && s.getExitReason().outcome == ClassifyError(err):
			return // the run is exiting because of the same error, and the credential has never worked
		case isRejected:
			authDeadline = minTime(authDeadline, deadlineAfter(authFailureTimeout))
		case !errors.Is(err, errInterrupted):
			authDeadline = noDeadline()
		}
		if time.Since(startedAt) >= jobStatusDelay {
			s.failIfJobUnreported()
		}
		deadline = getDeadline()
		finalAttemptAt := deadline.Add(-min(finalAttemptMargin, deadline.Sub(startedAt)/4))
		if hasPassed(finalAttemptAt) {
			return
		}
		if !errors.Is(err, errInterrupted) {
			s.Log.Warn("cannot remove the registration yet", "expected", "a removal", "seen", err, "gives_up_in", formatTimeUntil(deadline))
			retryAt := computeRetryTime(err, 250*time.Millisecond, 30*time.Second, attempt)
			s.waitUntil(minTime(retryAt, finalAttemptAt), hasDeadlineChanged)
		}
	}
}

// getRemovalDeadline returns the deadline of removals that began at startedAt. The grace period replaces
// ONEJOB_REMOVE_TIMEOUT, so a stop signal changes the result.
func (s *Supervisor) getRemovalDeadline(startedAt time.Time) time.Time {
	deadline := startedAt.Add(s.Timeouts.Remove)
	if s.shutdown.hasDeadline() {
		deadline = s.shutdown.getEventLoopDeadline()
	}
	if s.willPassRegistrations() {
		return minTime(deadline, startedAt.Add(jobStatusDelay+finalAttemptMargin))
	}
	mustWait := func(pending *registration) bool {
		return !s.isAutoRemovalExpected(pending) && !s.canLeaveToNextStart(pending)
	}
	if !slices.ContainsFunc(s.registrations.pending, mustWait) {
		return minTime(deadline, maxTime(startedAt, s.registrations.lastRemovalAt).Add(optionalRemovalTimeout))
	}
	return deadline
}

// removePendingRegistrations makes one attempt to remove each registration for which isSelected is true, newest first.
// It stops at an Unreachable error or an interruption. Otherwise it returns an AgentBusy error, or else the first one.
func (s *Supervisor) removePendingRegistrations(isSelected func(*registration) bool, deadline time.Time, shouldInterrupt func() bool) error {
	var resultErr error
	for _, target := range slices.Backward(slices.Clone(s.registrations.pending)) {
		if !isSelected(target) || !slices.Contains(s.registrations.pending, target) {
			continue
		}
		if shouldInterrupt() {
			return errInterrupted
		}
		err := s.removeRegistration(target, deadline, shouldInterrupt)
		if provider.IsKind(err, provider.Unreachable) || errors.Is(err, errInterrupted) {
			return err
		}
		if resultErr == nil || provider.IsKind(err, provider.AgentBusy) {
			resultErr = err
		}
	}
	return resultErr
}

// inspectBusyAgent determines why the service lists target as busy after its job: either that job is unreported, or
// a second one was assigned.
func (s *Supervisor) inspectBusyAgent(target *registration, timeout time.Duration, shouldInterrupt func() bool) {
	if s.service.capabilities.RemovesAgentAfterJob {
		target.hasUnreportedJob = true // such a service never assigns a second job
		return
	}
	id := target.ID
	agent, err := awaitResult(s, timeout, shouldInterrupt, func(ctx context.Context) (provider.AgentInfo, error) {
		_ = s.service.DisableAgent(ctx, id) // prevents further assignments; the next removal reports any error
		return s.service.GetAgent(ctx, id)
	})
	if err != nil {
		return
	}
	target.hasUnreportedJob = agent.Busy && !agent.JobFinished
	target.orphanedJob = agent.OrphanedJob
	if job := agent.OrphanedJob; job != nil {
		s.Log.Error("a second job is stranded on this agent, and will fail",
			"job", job.Name, "pipeline", job.Pipeline, "url", job.URL, "hint", "queue it again")
	}
}

// isAutoRemovalExpected reports whether the service will remove pending by itself, because its job was reported.
func (s *Supervisor) isAutoRemovalExpected(pending *registration) bool {
	isJobUnreported := s.job.exitReason.outcome == OutcomeFailed || pending.isBusy() && s.job.Result == ""
	return s.service.capabilities.RemovesAgentAfterJob && s.hasCompletedJob(pending) && !isJobUnreported
}

// isRemovalDeferred reports whether pending is an earlier run's registration, which does not affect this run's result.
func (s *Supervisor) isRemovalDeferred(pending *registration) bool {
	if s.willPassRegistrations() {
		return pending.origin != originThisRun
	}
	return s.job.hasStarted() && pending.isBusy() && s.canLeaveToNextStart(pending)
}

// listUnremovedRegistrations returns the pending registrations, newest first, except those retained for the next run.
func (s *Supervisor) listUnremovedRegistrations() []*registration {
	unremoved := slices.Clone(s.registrations.pending)
	slices.Reverse(unremoved)
	return slices.DeleteFunc(unremoved, func(pending *registration) bool { return pending.isRetained && s.willRepeat() })
}

func (s *Supervisor) logLeakedRegistrations() {
	for _, pending := range s.listUnremovedRegistrations() {
		log := s.Log.With("name", pending.Name, "id", pending.ID, "error", pending.lastRemovalErr)
		switch {
		case s.isAutoRemovalExpected(pending):
			log.Info("the service is expected to remove the registration")
		case s.willPassRegistrations() || s.isRemovalDeferred(pending):
			log.Warn("leaving the removal of a registration to the next run", "hint", "if the container does not run again, run onejob sweep")
		default:
			log.Error("a registration may be left behind", "hint", "run onejob sweep to remove it")
		}
	}
}

// runCleaningUpState runs the after hook and terminates the remaining processes, so that the container can start again.
func (s *Supervisor) runCleaningUpState(string) transition {
	s.waitForSelfUpdate(s.Timeouts.Exit, nil) // killing the updater would corrupt the agent's files
	s.waitForJobLogs()
	s.printAgentLogs()
	report := s.buildReport()
	err := s.awaitCleanupCall(provider.NoTimeout, func(ctx context.Context) error { return s.Runtime.RunAfterHook(ctx, report) })
	if hasPassed(s.shutdown.getEventLoopDeadline()) {
		s.Log.Warn("ONEJOB_STOP_TIMEOUT has expired; any after hook is aborted")
	} else if err != nil {
		s.Log.Warn("the after hook failed", "error", err)
	}
	s.flushStateFile()
	err = s.awaitCleanupCall(processCleanupTimeout, func(ctx context.Context) error {
		s.Runtime.TerminateRemainingProcesses(ctx)
		return nil
	})
	if err != nil {
		s.Runtime.KillAllProcesses()
	}
	return transition{stateExited, s.getExitReason().message}
}

// printAgentLogs prints the end of the agent's log files after a failure, because they are deleted with the container.
func (s *Supervisor) printAgentLogs() {
	printLogTail := func(kind LogKind) {
		// A timeout only omits the output.
		_ = s.awaitCall(diskTimeout, nil, func(ctx context.Context) error {
			s.Runtime.PrintLogTail(ctx, kind)
			return nil
		})
	}
	outcome := s.getExitReason().outcome
	hasFailed := outcome == OutcomeFailed || outcome == OutcomeUnreachable
	isAbnormalCompletion := outcome == OutcomeCompleted && s.isWorkerCrashSuspected()
	if s.job.hadWorker() && (hasFailed || isAbnormalCompletion) {
		printLogTail(WorkerLog)
	}
	if hasFailed && s.listener.launchCount > 0 {
		printLogTail(ListenerLog)
	}
}

// awaitCleanupCall is awaitCall for a slow call that follows stateRemoving.
// If a stop signal arrives during the call, it removes the registrations that were left to the next run, without waiting for fn.
func (s *Supervisor) awaitCleanupCall(timeout time.Duration, fn func(context.Context) error) error {
	if !s.registrations.isPassedOn {
		return s.awaitCall(timeout, nil, fn)
	}
	deadline := deadlineAfter(timeout)
	ctx, cancel := context.WithDeadline(s.ctx, deadline)
	defer cancel()
	resultErr := context.DeadlineExceeded
	hasReturned := false
	s.runAsync(func() error { return fn(ctx) }, func(err error) { resultErr, hasReturned = err, true })
	s.waitUntil(deadline, func() bool { return hasReturned || !s.willRepeat() })
	if !s.willRepeat() {
		s.registrations.isPassedOn = false
		s.removeRegistrationsWithRetry()
		s.logLeakedRegistrations()
		s.flushStateFile()
	}
	s.waitUntil(deadline, func() bool { return hasReturned })
	return resultErr
}

package lifecycle

import (
	"fmt"
	"math/rand/v2"
	"time"

	"onejob/supervisor/provider"
)

const (
	// maxRecheckInterval bounds the interval between a status check that shows a problem and the one that confirms it.
	maxRecheckInterval = time.Minute
	// startupTimeout exceeds the time that a healthy listener takes to start listening, or to start a worker.
	startupTimeout = 10 * time.Second
	// maxNotFoundAttempts is the attempt count from which "not found" means that a controller deleted the registration.
	maxNotFoundAttempts = 3

	reasonRegistrationDeleted = "the service no longer has the registration"
	reasonSessionConflict     = "another session is using this registration"
	reasonJobRevoked          = "the service revoked the job that it had offered, and removed the registration"
	reasonExitedWithoutJob    = "the listener exited without a job; its controller decides whether to replace it"
	reasonBrokerRecovered     = "the broker is reachable again"
	reasonNameAvailable       = "the configured name is available again"
	reasonAgentDisabled       = "the agent is disabled at the service, so it gets no job"
	hintAgentDisabled         = "enable it there, or stop the container"
)

// runConnectingState starts a listener, and waits until it is listening.
func (s *Supervisor) runConnectingState(string) transition {
	deadline := deadlineAfter(s.Timeouts.Connect)
	if s.listener.isRunning() {
		// The listener was left running because of readMigration.
		s.Log.Info("the runner is being migrated; waiting for it to fall back to its old endpoints")
		s.listener.connectError = ""
		s.listener.resume()
		deadline = deadline.Add(fallbackTimeout)
	} else {
		s.launchListener()
	}
	startedAt := s.listener.startedAt
	s.monitorBroker()
	hasBrokerRecovered := s.broker.newRecoveryPredicate()

	for attempt := 0; ; attempt++ {
		s.waitForConnection(deadline)
		if !s.hasConnectResult() {
			s.enforceOutageTimeout()
		}
		if s.hasConnectResult() {
			return s.handleListenerStatus()
		}

		s.suspendListener()
		err := s.checkListeningStatus()
		switch {
		case s.hasConnectResult():
			if s.listener.connectError == "" {
				s.listener.resume()
			}
			return s.handleListenerStatus()
		case provider.IsKind(err, provider.NotFound):
			return s.retryAfterFailure(stateReplacing, reasonRegistrationDeleted)
		case err != nil:
			// It may be listening without output, and have a job, so it keeps running until the API responds.
			s.listener.resume()
			s.recordOutage(startedAt, err.Error())
			deadline = computeRetryTime(err, time.Second, time.Minute, attempt)
		case s.broker.lastProbeErr != nil:
			return s.retryAfterOutage(stateWaitingForBroker, startedAt, s.broker.lastProbeErr.Error())
		case hasBrokerRecovered():
			s.countAttempt(reasonBrokerRecovered)
			s.retries.shouldSkipBackoff = true
			return transition{stateRestarting, reasonBrokerRecovered}
		default:
			return s.retryAfterFailure(stateRestarting, fmt.Sprintf("the listener was not listening after ONEJOB_CONNECT_TIMEOUT (%s)", s.Timeouts.Connect))
		}
	}
}

// waitForConnection waits until hasConnectResult is true, the broker recovers, or deadline or the outage deadline passes.
func (s *Supervisor) waitForConnection(deadline time.Time) {
	hasBrokerRecovered := s.broker.newRecoveryPredicate()
	isDone := func() bool { return s.hasConnectResult() || hasBrokerRecovered() }
	// A failed probe can start the outage timer during the first wait, so the second one reads the outage deadline.
	s.waitUntil(deadline, func() bool { return isDone() || s.retries.isInOutage() })
	s.waitUntil(minTime(deadline, s.retries.getOutageDeadline()), isDone)
	// A listener that has just started may be unaffected by the outage, and stopping it now could leak its session.
	s.waitUntil(minTime(deadline, s.retries.getOutageDeadline(), s.listener.startedAt.Add(startupTimeout)), s.hasConnectResult)
}

func (s *Supervisor) hasConnectResult() bool {
	return s.listener.isListening || s.shouldStopWaitingForJob()
}

// checkListeningStatus queries the service and checks for a worker, because a listener may listen without printing so.
func (s *Supervisor) checkListeningStatus() error {
	defer s.checkForWorker()
	if s.broker.isDown() && s.listener.isOutputRecognized {
		return nil
	}
	agent, err := s.getAgentStatus(relaunchCallTimeout, s.hasConnectResult)
	// Online can describe an earlier listener's session, so it counts only if no output line is expected.
	isListening := agent.Busy || agent.Online && !s.listener.isOutputRecognized
	if err == nil && isListening {
		s.listener.isListening = true
	}
	return err
}

// runIdleState waits for a job, and periodically checks at the service that the agent can still receive one.
func (s *Supervisor) runIdleState(string) transition {
	enteredAt := time.Now()
	defer func() { s.listener.totalIdleTime += time.Since(enteredAt) }()
	if s.retries.isInOutage() {
		s.Log.Info("listening again", "unable_for", time.Since(s.retries.outageSince))
	}
	s.retries.listeningSince = enteredAt
	s.retries.hasProbeFailed = s.broker.lastProbeErr != nil

	idleDeadline := deadlineAfter(s.Timeouts.Idle - s.listener.totalIdleTime)
	replaceAt := s.registrations.current.getReplacementDeadline()
	checkAt := s.computeNextCheckTime(false)
	wasOffline := false
	isDone := func() bool { return s.shouldStopWaitingForJob() || s.canRestoreName() }
	for {
		s.waitUntil(minTime(idleDeadline, replaceAt, checkAt, s.job.getWorkerDeadline()), isDone)
		switch {
		case s.shouldStopWaitingForJob():
			return s.handleListenerStatus()
		case s.canRestoreName():
			s.countAttempt(reasonNameAvailable)
			return transition{stateReplacing, reasonNameAvailable}
		case hasPassed(idleDeadline):
			return s.requestExit(OutcomeRetired, fmt.Sprintf("no job within ONEJOB_IDLE_TIMEOUT (%s)", s.Timeouts.Idle))
		case hasPassed(s.job.getWorkerDeadline()):
			return s.requestExit(OutcomeFailed, reasonNoWorker)
		case hasPassed(replaceAt):
			return s.retryAfterFailure(stateReplacing, "the agent was partly deregistered, so it may get no job")
		case s.service.Usage().IsQuotaLow:
			checkAt = s.computeNextCheckTime(false)
			continue
		}

		agent, err := s.checkIdleAgent(idleDeadline)
		isOffline := err == nil && !agent.Online && !agent.Busy
		isDisabled := agent.Disabled && !agent.Busy
		switch {
		case s.shouldStopWaitingForJob():
			return s.handleListenerStatus()
		case provider.IsKind(err, provider.NotFound):
			return s.retryAfterFailure(stateReplacing, reasonRegistrationDeleted)
		case s.service.isFatalAuthError(err):
			return s.requestExit(OutcomeCredentialRefused, err.Error())
		case err != nil:
			s.Log.Warn("cannot check the registration; the listener keeps running", "error", err)
		case isDisabled:
			// An operator disabled it deliberately, so it is neither enabled nor replaced.
			s.Log.Warn(reasonAgentDisabled, "name", agent.Name, "id", agent.ID, "hint", hintAgentDisabled)
		case isOffline:
			// A listener prints nothing for minutes when its polls fail, so test the broker directly.
			probeErr := s.probeBroker()
			if probeErr != nil && s.broker.isDown() {
				if s.isAwaitingJob() {
					s.suspendListener()
				}
				return s.retryAfterOutage(stateWaitingForBroker, time.Now(), s.broker.lastProbeErr.Error())
			}
			if wasOffline {
				s.retries.listeningSince = time.Now() // the time offline must not count as stable listening
				return s.retryAfterFailure(stateReplacing, "the listener reports that it is listening, but the service lists it as offline")
			}
		}
		wasOffline = isOffline
		checkAt = maxTime(s.computeNextCheckTime(isOffline), provider.AsError(err).RetryAt)
	}
}

// checkIdleAgent is the periodic check of stateIdle. It returns the agent's status.
func (s *Supervisor) checkIdleAgent(deadline time.Time) (provider.AgentInfo, error) {
	agent, err := s.getAgentStatus(min(apiCallTimeout, time.Until(deadline)), s.shouldStopWaitingForJob)
	if !s.service.isFatalAuthError(err) {
		return agent, err
	}
	// Confirm the error, because a single 401 or 403 can come from a gateway.
	if s.waitUntil(deadlineAfter(time.Second), s.shouldStopWaitingForJob) {
		return agent, err
	}
	return s.getAgentStatus(relaunchCallTimeout, s.shouldStopWaitingForJob)
}

// computeNextCheckTime returns the time of the next status check, which is sooner if isRecheck is true.
// The jitter is never negative, so each agent makes at most one call per interval.
func (s *Supervisor) computeNextCheckTime(isRecheck bool) time.Time {
	interval := s.Timeouts.CheckInterval
	hasAuthFailure := s.state == stateIdle && s.service.capabilities.ExitOnAuthFailure && !s.registrations.current.unauthorizedSince.IsZero()
	if isRecheck || hasAuthFailure || s.job.isAssigned() {
		interval = s.getRecheckInterval()
	}
	if !s.service.hasAPI || interval >= provider.NoTimeout {
		return noDeadline()
	}
	return deadlineAfter(interval + rand.N(interval/2+1))
}

func (s *Supervisor) getRecheckInterval() time.Duration {
	return min(s.Timeouts.CheckInterval, maxRecheckInterval)
}

// shouldStopWaitingForJob reports whether a transition is forced, the listener has failed, or an upgrade or a restart is requested.
func (s *Supervisor) shouldStopWaitingForJob() bool {
	return !s.isAwaitingJob() || s.listener.hasFailed() || s.upgrade.isRequested() || s.restartReason != ""
}

// handleListenerStatus returns the transition out of stateConnecting or stateIdle that the listener's output and
// exit status require, and counts the attempt if it failed.
func (s *Supervisor) handleListenerStatus() transition {
	process := s.listener.listenerProcess
	isControllerManaged := s.service.isControllerManaged
	// ExitRetryable means an outage if the listener printed a connect error, or else if the broker is unreachable.
	isOutage := process.connectError != ""
	if !isOutage && process.hasExitedWith(provider.ExitRetryable) && s.isAwaitingJob() {
		isOutage = s.probeBroker() != nil
	}

	switch {
	case process.hasExitedWith(provider.ExitOutdated), process.hasExited() && process.isVersionUnsupported:
		return s.handleUnsupportedVersion(process.describeExit())
	case !s.isAwaitingJob():
		return noTransition
	case s.upgrade.isRequested():
		return transition{stateUpgrading, s.upgrade.reason}
	case process.hasSessionConflict && isControllerManaged:
		// The registration cannot be replaced, so wait for the other session to expire.
		return s.handleConnectError(reasonSessionConflict)
	case process.hasSessionConflict:
		return s.retryAfterFailure(stateReplacing, reasonSessionConflict)
	case s.switchRegistrationMethod():
		return s.retryAfterFailure(stateReplacing, reasonRegistrationRejected)
	case process.isRunning() && isOutage:
		return s.handleConnectError("the listener cannot connect: " + process.connectError)
	case process.isRunning() && s.restartReason != "":
		return s.handleRestartRequest()
	case process.isRunning():
		return transition{stateIdle, "listening for a job"}
	}

	// The listener has exited.
	switch kind := process.exitEvent.Kind; {
	case kind == provider.ExitUpdating:
		return s.handleSelfUpdate(process.describeExit())
	case isControllerManaged && (kind == provider.ExitNormal || process.isRegistrationDeleted):
		return s.requestExit(OutcomeRetired, reasonExitedWithoutJob)
	case isControllerManaged && kind == provider.ExitRejected:
		return s.requestExit(OutcomeFailed, process.describeExit())
	case kind == provider.ExitNormal && process.hasDeletedCredentials && process.errorLine == "":
		s.countAttempt(reasonJobRevoked) // this is no failure, so it does not count towards maxConsecutiveFailures
		return transition{stateReplacing, reasonJobRevoked}
	case kind == provider.ExitNormal, kind == provider.ExitRejected:
		return s.retryAfterFailure(stateReplacing, process.describeExit())
	case kind == provider.ExitRetryable && isOutage:
		return s.handleConnectError(process.describeExit())
	}
	return s.retryAfterFailure(stateRestarting, process.describeExit())
}

// handleRestartRequest deregisters the agent only to test for an assigned job, which requires the API. Without it the
// registration is kept: a registration token may have expired, and the next listener receives any assigned job.
func (s *Supervisor) handleRestartRequest() transition {
	reason := s.restartReason
	s.restartReason = ""
	s.countAttempt(reason)
	s.retries.shouldSkipBackoff = true
	if !s.service.hasAPI {
		return transition{stateRestarting, reason}
	}
	return transition{stateReplacing, reason}
}

// handleConnectError treats a connect error as an outage, unless it shows that the registration is deleted.
func (s *Supervisor) handleConnectError(reason string) transition {
	// During a migration, only the new endpoint may lack the registration.
	isDeleted := s.listener.isRegistrationDeleted && s.readMigration() == provider.NoMigration
	isRepeatedNotFound := s.listener.hasNotFoundError && s.retries.attemptCount >= maxNotFoundAttempts
	switch {
	case s.service.isControllerManaged && (isDeleted || isRepeatedNotFound):
		return s.requestExit(OutcomeRetired, reasonExitedWithoutJob)
	case isDeleted:
		return s.retryAfterFailure(stateReplacing, reason)
	}
	return s.retryAfterOutage(stateWaitingForBroker, time.Now(), reason)
}

package lifecycle

import (
	"context"
	"fmt"
	"time"

	"onejob/supervisor/provider"
)

const (
	// brokerWaitTimeout bounds how long failing probes can delay a new listener, in case only the probes are failing.
	brokerWaitTimeout = time.Minute
	// fallbackTimeout bounds a listener's fallback to its old endpoints: two more attempts that hang, and their backoff.
	fallbackTimeout = 5 * time.Minute
)

// runWaitingForBrokerState keeps the listener suspended until the broker recovers, because a new one would fail too.
// If the broker responds, it checks whether the registration or an endpoint migration causes the connect error.
func (s *Supervisor) runWaitingForBrokerState(reason string) transition {
	probeErr := s.probeBroker()
	if probeErr == nil && s.isRegistrationUnusable() {
		return transition{stateReplacing, reason}
	}
	switch migration := s.readMigration(); {
	case migration == provider.MigrationWithoutFallback && probeErr == nil && !s.service.isControllerManaged:
		return transition{stateReplacing, reason}
	case migration != provider.NoMigration:
		return transition{stateConnecting, reason}
	}
	if probeErr != nil {
		s.monitorBroker()
	}
	if s.broker.isDown() {
		deadline := minTime(deadlineAfter(brokerWaitTimeout), s.retries.getOutageDeadline())
		s.waitUntil(deadline, func() bool { return !s.isAwaitingJob() || !s.broker.isDown() })
		s.enforceOutageTimeout()
		s.retries.shouldSkipBackoff = true
	}
	mayBeAcquiringJob := s.service.capabilities.PollsWhileAcquiringJob && s.listener.isSuspended && s.listener.isListening
	if mayBeAcquiringJob {
		return transition{stateConfirmingNoJob, reason}
	}
	return transition{stateRestarting, reason}
}

// isRegistrationUnusable reports whether the registration is deleted, or in use by another session.
// It queries the service only if shouldCheckStatus is true.
func (s *Supervisor) isRegistrationUnusable() bool {
	canQuery := s.retries.shouldCheckStatus() && !s.service.Usage().IsQuotaLow
	if !canQuery || s.listener.isListening || !s.isAwaitingJob() {
		return false
	}
	agent, err := s.getAgentStatus(relaunchCallTimeout, s.hasExitReason)
	hasOtherSession := err == nil && agent.Online && !agent.Busy && s.retries.attemptCount > 2
	return provider.IsKind(err, provider.NotFound) || hasOtherSession
}

// readMigration returns NoMigration unless the listener fails to connect to endpoints that GitHub is migrating it to.
// Restarting such a listener does not help, because every new one would try the failing endpoints first.
func (s *Supervisor) readMigration() provider.Migration {
	read := s.service.capabilities.ReadMigration
	hasUnexplainedError := s.listener.connectError != "" && !s.listener.hasSessionConflict && !s.broker.isDown()
	if read == nil || !hasUnexplainedError {
		return provider.NoMigration
	}
	// A timeout returns NoMigration.
	migration, _ := awaitResult(s, diskTimeout, nil, func(context.Context) (provider.Migration, error) { return read(), nil })
	if !s.isAwaitingJob() || !s.listener.isRunning() {
		return provider.NoMigration
	}
	return migration
}

// runConfirmingNoJobState delays the restart of a listener that may have been suspended while it acquired a job.
// A resumed listener can accept a job at any time, so only the service can confirm that it has none.
func (s *Supervisor) runConfirmingNoJobState(reason string) transition {
	isDone := func() bool { return !s.isAwaitingJob() || s.listener.hasExited() }
	for attempt := 0; !isDone(); attempt++ {
		s.suspendListener()
		agent, err := s.getAgentStatus(relaunchCallTimeout, isDone)
		s.checkForWorker()
		hasNoJob := provider.IsKind(err, provider.NotFound) || err == nil && !agent.Busy
		if isDone() || hasNoJob {
			break
		}
		s.listener.resume()
		deadline := s.job.getWorkerDeadline()
		if hasPassed(deadline) {
			return s.requestExit(OutcomeFailed, reasonNoWorker)
		}
		if !s.job.isAssigned() {
			if s.isOnlyAPIFailing(err, attempt) {
				s.Log.Warn("cannot check the registration; the listener keeps running", "error", err)
				s.listener.connectError = ""
				return transition{stateIdle, "the listener retries by itself"}
			}
			s.enforceOutageTimeout()
			if !hasPassed(s.retries.getOutageDeadline()) {
				deadline = s.retries.getOutageDeadline()
				s.logOutage()
			}
		}
		hasBrokerRecovered := s.broker.newRecoveryPredicate()
		retryAt := computeRetryTime(err, relaunchCallTimeout, time.Minute, attempt)
		s.waitUntil(minTime(deadline, retryAt), func() bool { return isDone() || hasBrokerRecovered() })
	}
	return transition{stateRestarting, reason}
}

// isOnlyAPIFailing reports whether apiErr does not affect the listener, as with an expired access token.
// After the first attempt, it probes the broker to decide.
func (s *Supervisor) isOnlyAPIFailing(apiErr error, attempt int) bool {
	return provider.IsKind(apiErr, provider.Unauthorized) || attempt > 0 && s.probeBroker() == nil
}

// runReplacingState releases a registration that no listener can use, so that a new one is created.
func (s *Supervisor) runReplacingState(reason string) transition {
	s.deregisterIdleAgent(reason)
	// If the removal fails, a job may be assigned to the registration, so it gets one more listener.
	if current := s.registrations.current; s.isAwaitingJob() && s.isRegisteredWithoutListener() && !current.hasAttemptedRemoval {
		current.hasAttemptedRemoval = true
		if err := s.removeRegistration(current, deadlineAfter(relaunchCallTimeout), s.hasExitReason); err != nil {
			return transition{stateRestarting, reason}
		}
	}
	s.releaseRegistration(reason)
	if s.retries.attemptCount == 1 {
		s.retries.shouldSkipBackoff = true // one unusable registration does not predict another
	}
	return transition{stateRestarting, reason}
}

// releaseRegistration stops any listener and marks the current registration as unused, so that the next attempt
// registers again. It skips the remaining steps as soon as a transition is forced.
func (s *Supervisor) releaseRegistration(reason string) {
	if s.isAwaitingJob() {
		s.stopListener(reason)
	}
	if s.isAwaitingJob() {
		s.registrations.markCurrentUnused()
		s.recordJobAssignment(false)
	}
}

// runRestartingState stops any listener, and waits for the backoff.
func (s *Supervisor) runRestartingState(reason string) transition {
	s.stopListener(reason)
	s.waitForSelfUpdate(s.Timeouts.Connect, s.hasExitReason)
	if !s.isAwaitingJob() {
		return noTransition
	}
	if !s.retries.shouldSkipBackoff {
		hasBrokerRecovered := s.broker.newRecoveryPredicate()
		deadline := minTime(s.retries.getBackoffDeadline(), s.retries.getOutageDeadline())
		s.waitUntil(deadline, func() bool { return !s.isAwaitingJob() || hasBrokerRecovered() })
		s.enforceOutageTimeout()
	}
	if s.registrations.isCurrentInUse() {
		return transition{stateConnecting, reason}
	}
	return transition{stateRegistering, reason}
}

// handleSelfUpdate returns the transition to stateSelfUpdating, or requests an exit after maxSelfUpdates.
func (s *Supervisor) handleSelfUpdate(reason string) transition {
	s.retries.recordListeningStopped()
	s.retries.selfUpdateCount++
	if s.retries.selfUpdateCount > maxSelfUpdates {
		return s.requestExit(OutcomeFailed, fmt.Sprintf("the agent still requires an update after %d self-updates; rebuild the image with a newer agent", maxSelfUpdates))
	}
	return transition{stateSelfUpdating, reason}
}

// runSelfUpdatingState waits for the vendor's updater to replace the agent's files before the next listener starts.
func (s *Supervisor) runSelfUpdatingState(reason string) transition {
	s.waitForSelfUpdate(s.Timeouts.Connect, s.hasExitReason)
	return transition{stateConnecting, reason}
}

// upgradeState tracks the single call of Config.UpgradeAgent that a run may make.
type upgradeState struct {
	isAllowed bool   // false after the attempt
	reason    string // empty until an upgrade is requested
	// isRequired is true if the service rejects the installed version, so that the run must exit if the upgrade fails.
	isRequired bool
}

func (u *upgradeState) isRequested() bool { return u.isAllowed && u.reason != "" }

// handleUnsupportedVersion returns the transition to stateUpgrading, or requests an exit if no upgrade is possible.
// detail is the error that showed the rejection.
func (s *Supervisor) handleUnsupportedVersion(detail string) transition {
	if s.isAwaitingJob() && s.upgrade.isAllowed {
		s.upgrade.isRequired = true
		return transition{stateUpgrading, "the service rejects this agent's version (" + detail + ")"}
	}
	return s.requestExit(OutcomeVersionRefused, "the service rejects this agent's version; rebuild the image with a newer one ("+detail+")")
}

// runUpgradingState deregisters an agent whose version is rejected or expired, and installs the current version.
func (s *Supervisor) runUpgradingState(reason string) transition {
	s.upgrade.isAllowed = false
	s.deregisterIdleAgent(reason)
	s.releaseRegistration(reason)
	if !s.isAwaitingJob() {
		return noTransition
	}
	s.enterPhase(PhaseUpdate, reason)
	s.waitForSelfUpdate(s.Timeouts.Connect, s.hasExitReason)
	err := s.awaitCall(provider.NoTimeout, s.hasExitReason, s.UpgradeAgent)
	switch {
	case s.hasExitReason():
		return noTransition
	case err != nil && s.upgrade.isRequired:
		return s.requestExit(OutcomeVersionRefused, fmt.Sprintf("%s, and no newer one could be installed, so rebuild the image with one: %s", reason, err))
	case err != nil:
		s.Log.Error("cannot install a newer agent; continuing with the installed one", "error", err)
	}
	return transition{stateRegistering, reason}
}

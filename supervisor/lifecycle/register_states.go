package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	// staleAgentOfflineTimeout exceeds the time for which a service lists a killed agent as online.
	staleAgentOfflineTimeout = 2 * time.Minute
	// maxPendingRegistrations is the count from which failing removals are an outage. The state file holds 32 entries.
	maxPendingRegistrations = 24
)

// runPreparingState loads the state file, and runs the container's setup steps.
func (s *Supervisor) runPreparingState(string) transition {
	s.loadRegistrations()
	err := s.awaitCall(provider.NoTimeout, s.hasExitReason, s.Runtime.Prepare)
	if err != nil && !s.hasExitReason() {
		return s.requestExit(ClassifyError(err), err.Error())
	}
	return transition{stateRegistering, "the container is ready"}
}

// runRegisteringState makes one registration attempt, and classifies its error.
func (s *Supervisor) runRegisteringState(reason string) transition {
	startedAt := time.Now()
	err := s.registerAgent()
	switch serviceErr := provider.AsError(err); {
	case s.hasExitReason():
		return noTransition
	case err == nil && s.listener.launchCount > 0:
		return transition{stateConnecting, reason}
	case err == nil:
		return transition{stateConnecting, "registered"}
	case serviceErr.Kind == provider.VersionUnsupported:
		return s.handleUnsupportedVersion(err.Error())
	case serviceErr.Kind == provider.Unauthorized, serviceErr.Kind == provider.InvalidConfig:
		return s.requestExit(ClassifyError(err), err.Error())
	case serviceErr.Kind == provider.Unreachable, serviceErr.Kind == provider.AgentBusy:
		next := s.retryAfterOutage(stateRestarting, startedAt, err.Error())
		s.retries.retryAt = serviceErr.RetryAt
		return next
	}
	return s.retryAfterFailure(stateRestarting, err.Error())
}

// registerAgent creates a registration. It resolves a name conflict at most once.
func (s *Supervisor) registerAgent() error {
	timeout := min(s.Timeouts.Connect, s.Timeouts.Outage)
	if err := s.awaitCall(timeout, s.hasExitReason, s.service.ResolvePool); err != nil {
		return err
	}
	name := s.GenerateName()
	s.registrations.preferredName = name
	s.removeStaleRegistrations()
	err := s.removeBlockingRegistrations(deadlineAfter(timeout))
	if provider.IsKind(err, provider.Unreachable) || s.hasExitReason() {
		return err
	}
	err = s.requestRegistration(name)
	if !provider.IsKind(err, provider.NameTaken) || s.hasExitReason() {
		return err
	}
	name, err = s.resolveNameConflict(name)
	if err != nil || s.hasExitReason() {
		return err
	}
	return s.requestRegistration(name)
}

// removeBlockingRegistrations makes one attempt to remove each pending registration that must not be left to
// startBackgroundRemovals.
func (s *Supervisor) removeBlockingRegistrations(deadline time.Time) error {
	tracker := &s.registrations
	if !s.service.hasAPI {
		return s.removePendingRegistrations(func(target *registration) bool { return !target.needsVerification() }, deadline, s.hasExitReason)
	}
	// Registering while the results of earlier requests are unknown would accumulate registrations during an outage.
	for _, target := range slices.Clone(tracker.pending) {
		if target.ID == 0 && target.state != registrationNotFoundOnce {
			if err := s.awaitRemovalStep(target, deadline, s.hasExitReason); provider.IsKind(err, provider.Unreachable) || s.hasExitReason() {
				return err
			}
		}
	}
	isOverLimit := len(tracker.pending) >= maxPendingRegistrations
	isBlocking := func(target *registration) bool {
		return (isOverLimit || tracker.hasPreferredName(target)) && !target.isRetained && target.state != registrationNotFoundOnce
	}
	return s.removePendingRegistrations(isBlocking, deadline, s.hasExitReason)
}

// removeStaleRegistrations removes what a killed run leaked, if there is no API. That passes the credential to the
// listener's executable, so it cannot precede the setup steps, which verify it. A failure does not prevent the
// registration, because the service may not support the lookup.
func (s *Supervisor) removeStaleRegistrations() {
	deadline := deadlineAfter(s.Timeouts.Connect / 4)
	s.registrations.stale = slices.DeleteFunc(s.registrations.stale, func(stale *registration) bool {
		stale.state = registrationUnverified // RemoveWithListener accepts only the ID from the last lookup
		err := s.removeRegistration(stale, deadline, s.hasExitReason)
		if err != nil {
			s.Log.Warn("an earlier run's registration may be left behind", "name", stale.Name, "id", stale.ID, "error", err)
		}
		return err == nil
	})
}

// requestRegistration sends one request to register name, and on success makes the registration current.
func (s *Supervisor) requestRegistration(name string) error {
	// Track the name first, so that the registration can be found and removed if the response is lost.
	requested := &registration{Name: name, state: registrationRequested}
	if s.usesStateFile() {
		s.registrations.pending = append(s.registrations.pending, requested)
		s.saveRegistrations()
		s.flushStateFile()
	}
	if s.hasExitReason() {
		s.untrackRegistration(requested)
		return errInterrupted
	}

	id, err := s.callRegister(name)
	if err != nil {
		if errors.Is(err, errInterrupted) || errors.Is(err, context.DeadlineExceeded) {
			requested.state = registrationTimedOut
		}
		if provider.AsError(err).HadNoEffect {
			s.untrackRegistration(requested)
		}
		return err
	}

	s.registrations.setCurrent(requested, id)
	// Exclude the failed registrations from the backoff, which would otherwise delay a relaunch for an assigned job.
	s.retries.attemptCount -= s.retries.registerAttemptCount
	s.retries.registerAttemptCount = 0
	s.Log.Info("registered", "name", name, "id", id)
	s.saveRegistrations()
	if s.IsPlaceholder {
		s.requestExit(OutcomePlaceholder, "the placeholder is registered")
	}
	return nil
}

// callRegister registers name at the service, replacing the retained registration if that has the same name.
// An exit reason aborts the request only if it is unsent: after that, only the response shows what must be removed.
func (s *Supervisor) callRegister(name string) (id int64, err error) {
	register := s.service.Register
	isReplaceable := func(pending *registration) bool { return pending.isRetained && pending.Name == name }
	if retained := s.registrations.findPending(isReplaceable); retained != nil {
		old := retained.Registration
		register = func(ctx context.Context, _ string) (int64, error) {
			return s.service.capabilities.ReplaceAgent(ctx, old)
		}
	}
	stopCtx, abortIfUnsent := context.WithCancel(s.ctx)
	defer abortIfUnsent()
	shouldInterrupt := func() bool {
		if s.hasExitReason() {
			abortIfUnsent()
		}
		return s.shutdown.hasServiceWaitExpired()
	}
	return awaitResult(s, s.Timeouts.Connect, shouldInterrupt, func(ctx context.Context) (int64, error) {
		return register(provider.WithStopContext(ctx, stopCtx), name)
	})
}

// resolveNameConflict returns the name to register instead of name, which is taken. That is name itself once its
// offline agent is removed, or a temporary name if that agent cannot be removed yet.
func (s *Supervisor) resolveNameConflict(name string) (string, error) {
	newConflictError := func(cause string) error {
		return hint.Wrap(provider.Errorf(provider.InvalidConfig, "cannot register %q: %s", name, cause),
			"give each agent its own name, or unset %s to get a unique one", s.NameVariable)
	}
	if s.service.isControllerManaged {
		return "", newConflictError("the name is in use") // no operation can look the agent up
	}
	existing, err := s.waitForAgentOffline(name)
	isTerminated := s.registrations.containsID(existing.ID) || existing.Busy && !existing.Online
	canRemoveLater := s.usesStateFile() && existing.ManagedByOnejob && !existing.IsPlaceholder
	switch {
	case provider.IsKind(err, provider.NotFound):
		return name, nil
	case !s.service.hasAPI && provider.IsKind(err, provider.InvalidConfig):
		return "", newConflictError("an agent has that name, and " + err.Error())
	case err != nil:
		return "", err
	case isTerminated && canRemoveLater:
		s.trackConflictingAgent(existing)
		s.Log.Warn("the previous agent with this name cannot be removed yet; using a temporary name", "name", name, "id", existing.ID)
		return s.DeriveName(name), nil
	case isTerminated:
		return "", provider.Errorf(provider.Unreachable, "cannot register %q yet: the previous agent with this name cannot be removed yet", name)
	case existing.IsPlaceholder && !s.IsPlaceholder:
		return "", newConflictError("that is the placeholder's name")
	case existing.Online:
		return "", newConflictError(fmt.Sprintf("an online agent (id %d) has that name", existing.ID))
	}
	s.Log.Info("removing an offline agent with the same name", "name", name, "id", existing.ID)
	err = s.awaitCall(apiCallTimeout, s.hasExitReason, func(ctx context.Context) error { return s.service.Remove(ctx, existing.ID) })
	if !isRemoved(err) {
		return "", fmt.Errorf("cannot remove the offline agent %q: %w", name, err)
	}
	return name, nil
}

// trackConflictingAgent schedules the removal of agent. It is not pending yet if the state file did not survive a restart.
// Without the API, a later run removes it when it registers the name.
func (s *Supervisor) trackConflictingAgent(agent provider.AgentInfo) {
	if !s.service.hasAPI {
		return
	}
	target := s.registrations.findPending(func(pending *registration) bool { return pending.ID == agent.ID })
	if target == nil {
		target = &registration{ID: agent.ID, state: registrationUnused, origin: originEarlierProcess}
		s.registrations.pending = append(s.registrations.pending, target)
	}
	target.Name, target.isRetained = agent.Name, false
}

// waitForAgentOffline polls the agent called name while it is online, in case it was killed, and returns its last status.
func (s *Supervisor) waitForAgentOffline(name string) (provider.AgentInfo, error) {
	deadline := deadlineAfter(min(s.Timeouts.Connect, staleAgentOfflineTimeout))
	for attempt := 0; ; attempt++ {
		agent, err := awaitResult(s, apiCallTimeout, s.hasExitReason, func(ctx context.Context) (provider.AgentInfo, error) {
			return s.service.lookUpAgent(ctx, provider.Registration{Name: name})
		})
		mayBeStale := agent.Online && !agent.IsPlaceholder && !s.registrations.containsID(agent.ID)
		if err != nil || !mayBeStale || hasPassed(deadline) {
			return agent, err
		}
		if attempt == 0 {
			s.Log.Warn("an agent with this name is online; waiting, in case it was killed",
				"name", name, "id", agent.ID, "gives_up_in", formatTimeUntil(deadline))
		}
		retryAt := deadlineAfter(retry.ComputeBackoff(time.Second, 10*time.Second, attempt))
		if s.waitUntil(minTime(deadline, retryAt), s.hasExitReason) {
			return agent, errInterrupted
		}
	}
}

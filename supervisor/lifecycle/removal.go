package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"onejob/supervisor/provider"
)

// maxBackgroundRemovalInterval bounds the backoff between two background attempts to remove one registration.
const maxBackgroundRemovalInterval = time.Minute

// backgroundRemoval is the retry state of one registration's removal. It continues in the next run.
type backgroundRemoval struct {
	failureCount int
	retryAt      time.Time
	cancel       context.CancelFunc // not nil while a call is in progress
}

// cancelBackgroundRemoval aborts any background call for r, and discards its result.
func (r *registration) cancelBackgroundRemoval() {
	if r.background.cancel != nil {
		r.background.cancel()
		r.background.cancel = nil
	}
}

// startBackgroundRemovals runs in every iteration of the event loop. It starts the calls that are due, and returns
// the time at which it must run again. No state waits for them, because a killed agent stays busy for minutes.
func (s *Supervisor) startBackgroundRemovals() time.Time {
	nextRetryAt := noDeadline()
	for _, target := range s.registrations.pending {
		switch {
		case target.background.cancel != nil || !s.canRemoveInBackground(target):
		case hasPassed(target.background.retryAt):
			s.startBackgroundCall(target)
		default:
			nextRetryAt = minTime(nextRetryAt, target.background.retryAt)
		}
	}
	return nextRetryAt
}

func (s *Supervisor) canRemoveInBackground(target *registration) bool {
	tracker := &s.registrations
	switch {
	case !s.service.hasAPI, tracker.preferredName == "", s.isRemovalFinal():
		return false
	case target.state == registrationInUse, target.state == registrationNotFoundOnce:
		return false
	case tracker.isCurrentInUse():
		return !target.isRetained || !tracker.hasPreferredName(target)
	}
	// Until an agent is registered, registerAgent handles the registrations that can conflict with it.
	keepsPoolNonEmpty := target.origin == originEarlierRun && s.service.capabilities.ReplaceAgent != nil
	return target.ID != 0 && !tracker.hasPreferredName(target) && !keepsPoolNonEmpty
}

// isRemovalFinal reports whether the run is making its last removal attempts.
func (s *Supervisor) isRemovalFinal() bool {
	return s.state == stateRemoving || s.state == stateCleaningUp
}

// startBackgroundCall starts the next call of target's removal, and schedules a retry if it fails.
func (s *Supervisor) startBackgroundCall(target *registration) {
	call, recordResult := s.newRemovalStep(target)
	ctx, cancel := context.WithTimeout(s.ctx, apiCallTimeout)
	retryState := &target.background
	retryState.cancel = cancel
	s.runAsync(func() error { return call(ctx) }, func(err error) {
		if errors.Is(ctx.Err(), context.Canceled) {
			return
		}
		target.cancelBackgroundRemoval()
		err = recordResult(err)
		if err == nil {
			return
		}
		if retryState.failureCount == 0 {
			s.Log.Warn("cannot remove an earlier registration yet; retrying in the background", "name", target.Name, "id", target.ID, "error", err)
		}
		retryState.retryAt = computeRetryTime(err, time.Second, maxBackgroundRemovalInterval, retryState.failureCount)
		retryState.failureCount++
	})
}

// removeRegistration makes one attempt to remove target. If shouldRetain is true, it disables and retains target instead.
func (s *Supervisor) removeRegistration(target *registration, deadline time.Time, shouldInterrupt func() bool) error {
	if target.needsVerification() {
		err := s.awaitRemovalStep(target, deadline, shouldInterrupt)
		if err != nil || target.needsVerification() {
			return err
		}
	}
	err := s.awaitRemovalStep(target, deadline, shouldInterrupt)
	if provider.IsKind(err, provider.AgentBusy) && s.hasCompletedJob(target) && target.orphanedJob == nil {
		s.inspectBusyAgent(target, min(apiCallTimeout, time.Until(deadline))/2, shouldInterrupt)
	}
	return err
}

// awaitRemovalStep makes the next call of target's removal in place of any background call, and waits for it.
func (s *Supervisor) awaitRemovalStep(target *registration, deadline time.Time, shouldInterrupt func() bool) error {
	target.cancelBackgroundRemoval()
	target.background.cancel = func() {} // prevents a background call during the wait
	defer target.cancelBackgroundRemoval()
	call, recordResult := s.newRemovalStep(target)
	err := s.awaitCall(min(apiCallTimeout, time.Until(deadline)), shouldInterrupt, call)
	if errors.Is(err, errInterrupted) {
		return err
	}
	return recordResult(err)
}

// newRemovalStep returns the next call of target's removal: the lookup if it needs verification, and otherwise the
// removal itself. recordResult takes the call's error on the event loop, and returns an error if it must be retried.
func (s *Supervisor) newRemovalStep(target *registration) (call func(context.Context) error, recordResult func(error) error) {
	agent := target.Registration
	if target.needsVerification() {
		found := make(chan provider.AgentInfo, 1)
		call = func(ctx context.Context) error {
			info, err := s.service.lookUpAgent(ctx, agent)
			found <- info
			return err
		}
		return call, func(err error) error {
			if err != nil {
				return s.recordLookupError(target, err)
			}
			s.verifyOwnership(target, <-found)
			return nil
		}
	}

	isJobReported := s.hasCompletedJob(target) && s.job.Result != "" && s.getExitReason().outcome == OutcomeCompleted
	shouldRetain := s.shouldRetain(target)
	needsPool := s.registrations.preferredName == ""
	call = func(ctx context.Context) error {
		if needsPool {
			if err := s.service.ResolvePool(ctx); err != nil {
				return err
			}
		}
		if shouldRetain {
			return s.service.disableIdleAgent(ctx, agent)
		}
		return s.service.removeAgent(ctx, agent, isJobReported)
	}
	return call, func(err error) error {
		switch {
		case err == nil && shouldRetain:
			s.retainRegistration(target)
		case isRemoved(err):
			s.recordRemoval(target)
		default:
			target.lastRemovalErr = err
			return err
		}
		return nil
	}
}

func (s *Supervisor) hasCompletedJob(target *registration) bool {
	return target == s.registrations.current && s.job.isCompleted()
}

// recordLookupError stops tracking target if err proves that the service has no agent for it.
func (s *Supervisor) recordLookupError(target *registration, err error) error {
	switch {
	case !provider.IsKind(err, provider.NotFound):
		target.lastRemovalErr = err
		return err
	case target.state != registrationTimedOut:
		s.untrackRegistration(target)
		return nil
	}
	// The request may still take effect, so stateRemoving looks it up once more.
	target.state = registrationNotFoundOnce
	if s.isRemovalFinal() {
		return provider.Errorf(provider.Unexpected, "the request to register %q may still be in progress", target.Name)
	}
	return nil
}

// verifyOwnership permits the removal of target if agent, the result of its lookup, is the one that onejob created for
// it. Otherwise it stops tracking target.
func (s *Supervisor) verifyOwnership(target *registration, agent provider.AgentInfo) {
	isDuplicate := slices.ContainsFunc(s.registrations.pending, func(other *registration) bool {
		return other.ID == agent.ID && !other.needsVerification()
	})
	if isDuplicate || !target.matchesAgent(agent) {
		s.untrackRegistration(target)
		return
	}
	if target.ID != agent.ID {
		target.ID = agent.ID
		s.saveRegistrations()
	}
	target.state = registrationUnused
}

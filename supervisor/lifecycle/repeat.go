package lifecycle

import "slices"

// RepeatState is passed from one run to the next. It is held in memory, so a job cannot modify it.
type RepeatState struct {
	// registrations were still pending at the end of the previous run.
	registrations []*registration
}

// willRepeat reports whether another run would follow if this one exited now.
func (s *Supervisor) willRepeat() bool {
	outcome := s.getExitReason().outcome
	isRetryable := outcome == "" || outcome == OutcomeFailed || outcome == OutcomeUnreachable
	// After a job the outcome is irrelevant: a job that was cancelled before its worker started gives OutcomeRetired.
	return s.RepeatState != nil && !s.shutdown.isRequested() && (s.job.hasStarted() || isRetryable)
}

// willPassRegistrations reports whether the next run takes over the pending registrations.
// Without the API it cannot remove them in the background, and reads them from the state file instead.
func (s *Supervisor) willPassRegistrations() bool { return s.willRepeat() && s.service.hasAPI }

// passRegistrations stores the pending registrations in RepeatState, if the next run takes them over.
func (s *Supervisor) passRegistrations() {
	if !s.willPassRegistrations() {
		return
	}
	for _, pending := range s.registrations.pending {
		pending.cancelBackgroundRemoval()
		pending.origin = max(pending.origin, originEarlierRun)
		if pending.state == registrationNotFoundOnce {
			pending.state = registrationUnverified // the next run makes the second lookup
		}
	}
	s.RepeatState.registrations = slices.Clone(s.registrations.pending)
}

// shouldRetain reports whether target must be disabled instead of removed, so that the pool is not empty while the
// next agent registers.
func (s *Supervisor) shouldRetain(target *registration) bool {
	switch {
	case s.service.capabilities.ReplaceAgent == nil:
		return false
	case s.state == stateFinishing || s.state == stateRemoving || s.state == stateCleaningUp:
		return target == s.registrations.current && s.willRepeat()
	}
	return target.origin == originEarlierRun && s.registrations.hasPreferredName(target)
}

func (s *Supervisor) retainRegistration(target *registration) {
	s.Log.Info("keeping the agent disabled until the next one is registered", "name", target.Name, "id", target.ID)
	target.isRetained, target.hasUnreportedJob, target.lastRemovalErr = true, false, nil
}

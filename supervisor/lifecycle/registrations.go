package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"onejob/supervisor/provider"
)

// registration is a record at the service that exists, or may exist.
type registration struct {
	provider.Registration
	state          registrationState
	origin         registrationOrigin
	lastRemovalErr error
	background     backgroundRemoval
	// isRetained is true if it was disabled instead of removed, to keep the pool from being empty between two runs.
	isRetained bool
	// hasUnreportedJob and orphanedJob are the possible causes of an AgentBusy error after the job.
	hasUnreportedJob bool
	orphanedJob      *provider.Job
	// hasAttemptedRemoval is true once stateReplacing has attempted the removal. If that failed, the listener restarts once.
	hasAttemptedRemoval bool
	// isDeregistering is true once a request to disable and remove it has been sent.
	isDeregistering bool
	isDisabled      bool // as of the last status check
	// unauthorizedSince is the time of the first consecutive Unauthorized error. It is zero after any other result.
	unauthorizedSince time.Time
}

type registrationOrigin int

const (
	originThisRun        registrationOrigin = iota
	originEarlierRun                        // of this process, with ONEJOB_REPEAT
	originEarlierProcess                    // a later start of the container can find it again
)

type registrationState int

const (
	registrationRequested    registrationState = iota // no conclusive response has arrived, so only the name is known
	registrationTimedOut                              // the request timed out, but the service may still execute it
	registrationNotFoundOnce                          // the request timed out, and one lookup returned NotFound
	registrationUnverified                            // it must be looked up first, for example because a job can modify the state file
	registrationInUse                                 // a listener may use it
	registrationUnused                                // it can be removed without a lookup
)

// needsVerification reports whether verifyOwnership must precede the removal.
func (r *registration) needsVerification() bool { return r.state < registrationInUse }

// isBusy reports whether the service rejected the last removal attempt because the agent has a job.
func (r *registration) isBusy() bool { return provider.IsKind(r.lastRemovalErr, provider.AgentBusy) }

// matchesAgent reports whether agent, the result of a lookup, is the one that onejob created for r.
func (r *registration) matchesAgent(agent provider.AgentInfo) bool {
	// No listener ran for a registration whose ID is unknown, so an online agent belongs to another container.
	isInUseElsewhere := r.ID == 0 && agent.Online
	return agent.ManagedByOnejob && !agent.IsPlaceholder && strings.EqualFold(agent.Name, r.Name) && !isInUseElsewhere
}

// getReplacementDeadline returns the time at which to replace r if a listener starts listening now.
// After a request to deregister it, r can only receive a job that was already assigned.
func (r *registration) getReplacementDeadline() time.Time {
	if r.isDeregistering {
		return deadlineAfter(jobPickupTimeout)
	}
	return noDeadline()
}

var errPersistentAuthFailure = errors.New("the credential is still refused")

// recordAuthResult returns err, and adds errPersistentAuthFailure to it once Unauthorized errors have lasted for
// minDuration. A shorter sequence can come from a gateway.
func (r *registration) recordAuthResult(err error, minDuration time.Duration) error {
	switch {
	case !provider.IsKind(err, provider.Unauthorized):
		r.unauthorizedSince = time.Time{}
	case r.unauthorizedSince.IsZero():
		r.unauthorizedSince = time.Now()
	case time.Since(r.unauthorizedSince) >= minDuration:
		return fmt.Errorf("%w; %w after %s", err, errPersistentAuthFailure, time.Since(r.unauthorizedSince).Round(time.Second))
	}
	return err
}

// registrationTracker holds the registrations of a run.
type registrationTracker struct {
	// pending lists those that the run must remove. An entry is added before its request is sent, and deleted only
	// after a conclusive response.
	pending       []*registration
	current       *registration // the most recently created one, even after its removal
	createdCount  int
	lastRemovalAt time.Time
	// preferredName is the last result of GenerateName. It is empty until ResolvePool has succeeded.
	preferredName string
	// stale lists those from the state file if there is no API. See removeStaleRegistrations.
	stale []*registration
	// isPassedOn is true if stateRemoving left the pending registrations to the next run.
	isPassedOn bool
}

// setCurrent records that the request for created succeeded, and returned id.
func (t *registrationTracker) setCurrent(created *registration, id int64) {
	created.ID, created.state = id, registrationInUse
	t.current = created
	t.createdCount++
	// Names are unique, so any other registration with this name was replaced, or does not exist.
	t.pending = slices.DeleteFunc(t.pending, func(other *registration) bool {
		return other != created && other.Name == created.Name
	})
}

// markCurrentUnused records that no listener will use the current registration again.
func (t *registrationTracker) markCurrentUnused() {
	if t.current != nil {
		t.current.state = registrationUnused
	}
}

func (t *registrationTracker) isCurrentInUse() bool {
	return t.current != nil && t.current.state == registrationInUse
}

// isCurrentPending reports whether the current registration is neither removed nor retained.
func (t *registrationTracker) isCurrentPending() bool {
	return slices.Contains(t.pending, t.current) && !t.current.isRetained
}

// findPending returns the first pending registration for which matches is true, or nil.
func (t *registrationTracker) findPending(matches func(*registration) bool) *registration {
	if index := slices.IndexFunc(t.pending, matches); index >= 0 {
		return t.pending[index]
	}
	return nil
}

func (t *registrationTracker) containsID(id int64) bool {
	return slices.ContainsFunc(t.pending, func(pending *registration) bool { return pending.ID == id })
}

func (t *registrationTracker) hasPreferredName(target *registration) bool {
	return strings.EqualFold(target.Name, t.preferredName)
}

// canRestoreName reports whether the current registration has a temporary name, and preferredName is available again.
func (s *Supervisor) canRestoreName() bool {
	tracker := &s.registrations
	isNameBlocked := slices.ContainsFunc(tracker.pending, func(pending *registration) bool { return tracker.hasPreferredName(pending) && !pending.isRetained })
	return s.service.hasAPI && !isNameBlocked && !tracker.hasPreferredName(tracker.current) && !tracker.current.isDeregistering
}

func (s *Supervisor) recordRemoval(removed *registration) {
	s.Log.Info("removed", "name", removed.Name, "id", removed.ID)
	s.registrations.lastRemovalAt = time.Now()
	s.untrackRegistration(removed)
}

// untrackRegistration deletes target from the pending registrations, and updates the state file.
func (s *Supervisor) untrackRegistration(target *registration) {
	s.registrations.pending = slices.DeleteFunc(s.registrations.pending, func(other *registration) bool { return other == target })
	s.saveRegistrations()
}

// stateFileWriter orders the writes of the state file. They run in the background, because its volume may be unresponsive.
type stateFileWriter struct {
	lastWriteDone     chan struct{} // closed when the most recent write has returned; nil before the first
	pendingWriteCount int
}

// usesStateFile reports whether onejob is responsible for removing the registrations of this run.
func (s *Supervisor) usesStateFile() bool { return !s.service.isControllerManaged && !s.IsPlaceholder }

// loadRegistrations schedules the removal of the registrations that earlier runs left.
// It waits for the state file even after a stop signal, so that those are still removed.
func (s *Supervisor) loadRegistrations() {
	if !s.usesStateFile() {
		return
	}
	tracker := &s.registrations
	if s.RepeatState != nil {
		tracker.pending, s.RepeatState.registrations = s.RepeatState.registrations, nil
	}
	stored, err := awaitResult(s, s.Timeouts.Connect, s.shutdown.hasServiceWaitExpired, func(context.Context) ([]provider.Registration, error) {
		return s.Runtime.LoadState(), nil
	})
	if err != nil {
		s.Log.Warn("cannot read the state file", "error", err, "hint", "run onejob sweep to remove any registration that it lists")
	}
	for _, entry := range stored {
		loaded := &registration{Registration: entry, state: registrationUnverified, origin: originEarlierProcess}
		isDuplicate := slices.ContainsFunc(tracker.pending, func(pending *registration) bool { return pending.Registration == entry })
		if !s.service.hasAPI {
			tracker.stale = append(tracker.stale, loaded)
		} else if !isDuplicate {
			tracker.pending = append(tracker.pending, loaded)
		}
	}
}

// saveRegistrations starts to write the pending registrations, and the stale ones that are busy, to the state file.
func (s *Supervisor) saveRegistrations() {
	if !s.usesStateFile() {
		return
	}
	var entries []provider.Registration
	for _, stale := range s.registrations.stale {
		if stale.isBusy() {
			entries = append(entries, stale.Registration)
		}
	}
	for _, pending := range s.registrations.pending {
		entries = append(entries, pending.Registration)
	}

	previousWriteDone := s.stateFile.lastWriteDone
	writeDone := make(chan struct{})
	s.stateFile.lastWriteDone = writeDone
	s.stateFile.pendingWriteCount++
	s.runAsync(func() error {
		defer close(writeDone)
		if previousWriteDone != nil {
			<-previousWriteDone
		}
		s.Runtime.SaveState(entries)
		return nil
	}, func(error) { s.stateFile.pendingWriteCount-- })
}

// flushStateFile waits up to diskTimeout for the pending writes.
func (s *Supervisor) flushStateFile() {
	if !s.waitUntil(deadlineAfter(diskTimeout), func() bool { return s.stateFile.pendingWriteCount == 0 }) {
		s.Log.Warn("the state file is not written yet; the agent's volume may be unresponsive")
	}
}

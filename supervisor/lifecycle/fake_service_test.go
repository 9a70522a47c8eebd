package lifecycle_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	roundTripTime = 40 * time.Millisecond
	// runIDRange separates the IDs and generated names of consecutive runs.
	runIDRange = 10_000
)

type callFault int

const (
	callSucceeds callFault = iota
	callGetsServerError
	callHangs
	callLosesResponse
	callTakesEffectLate // the caller gives up, and only then does the request take effect
	callIsThrottled
	callIsUnauthorized
	callGetsInvalidResponse
	callRejectsVersion
)

type agentRecord struct {
	provider.AgentInfo
	isOwned, isDisabled bool
	busyUntil           time.Time
	onlineDuration      time.Duration // of another container's agent, from the start

	isFromEarlierRun, isFromEarlierProcess bool
	isLeaked                               bool // an earlier run reported it, and did not pass it on
}

type fakeServiceState struct {
	records           []*agentRecord
	current           *agentRecord
	callCount         int
	registrationCount int
	hasPanicked       bool
	// isNameInUseElsewhere is true if an online agent has ConfiguredName when the run starts.
	isNameInUseElsewhere bool
}

func (w *simulation) seedRecords() {
	w.records = []*agentRecord{
		{ID: 1, Name: "foreign"},
		{ID: 2, Name: "placeholder", IsPlaceholder: true},
	}
	if w.HasForeignStateFile {
		w.records = append(w.records, &agentRecord{ID: 4, Name: "neighbour", ManagedByOnejob: true, onlineDuration: provider.NoTimeout})
	}
	if w.NameOnlineDuration > 0 {
		w.records = append(w.records, &agentRecord{ID: 5, Name: w.ConfiguredName, ManagedByOnejob: true, onlineDuration: w.NameOnlineDuration})
	}
	if w.HasPredecessor {
		predecessor := &agentRecord{ID: 3, Name: "predecessor", ManagedByOnejob: true, isOwned: true, isFromEarlierRun: true, isFromEarlierProcess: true}
		if w.PredecessorHasName {
			predecessor.Name = w.ConfiguredName
		}
		w.savedRegistrations = []provider.Registration{{Name: "foreign", ID: 1}, {Name: "placeholder"}, {Name: predecessor.Name, ID: 3}}
		if w.IsPredecessorBusy {
			predecessor.busyUntil = time.Now().Add(w.BusyAfterKillDuration)
		}
		w.records = append(w.records, predecessor)
	}
	if w.HasForeignStateFile {
		w.savedRegistrations = append(w.savedRegistrations, []provider.Registration{{Name: "neighbour"}, {Name: "other", ID: 4}, {Name: "gone", ID: 9}}...)
	}
}

func (w *simulation) findRecord(match func(*agentRecord) bool) *agentRecord {
	if i := slices.IndexFunc(w.records, match); i >= 0 {
		return w.records[i]
	}
	return nil
}

func (w *simulation) hasRecord(r *agentRecord) bool { return slices.Contains(w.records, r) }

func (w *simulation) deleteRecord(r *agentRecord) {
	w.records = slices.DeleteFunc(w.records, func(other *agentRecord) bool { return other == r })
}

func (w *simulation) isBusy(r *agentRecord) bool {
	return w.job.assignedTo == r || time.Now().Before(r.busyUntil)
}

func (w *simulation) deleteRecordExternally() {
	if w.current != nil && !w.isBusy(w.current) {
		w.deleteRecord(w.current)
	}
}

// listOwnedAgents lists the records that this run, or its predecessor, made and that are still there.
func (w *simulation) listOwnedAgents() (names []string) {
	for _, r := range w.records {
		if r.isOwned && !r.isLeaked {
			names = append(names, r.Name)
		}
	}
	return names
}

var errForbidden = provider.Errorf(provider.Unauthorized, "403")

// getAccessDeniedError is the answer about one record to a credential that has lost its access.
func (w *simulation) getAccessDeniedError() error {
	if w.Capabilities.NotFoundMayMeanForbidden && w.Access == accessByAPI {
		return provider.Errorf(provider.NotFound, "404")
	}
	return errForbidden
}

// serveRequest carries one request to the service, where effect runs under the lock.
func (w *simulation) serveRequest(ctx context.Context, denied error, effect func() error) error {
	w.mu.Lock()
	fault := callSucceeds
	if w.callCount < len(w.CallFaults) {
		fault = w.CallFaults[w.callCount]
	}
	down := w.isWithin(w.APIOutage)
	w.callCount++
	w.mu.Unlock()

	if w.isWithin(w.DNSHangs) {
		select {
		case <-provider.StopContextFrom(ctx).Done():
		case <-ctx.Done():
		}
		return provider.Errorf(provider.Unreachable, "no answer from the name server")
	}
	if down {
		return provider.Errorf(provider.Unreachable, "connection refused")
	}
	if err := retry.Sleep(ctx, roundTripTime/2); err != nil {
		return &provider.Error{Kind: provider.Unreachable, Err: err}
	}
	if w.isWithin(w.GatewayResponds) {
		return &provider.Error{Kind: provider.Unreachable, Err: errors.New("a 404 that is not the service's")}
	}
	if w.isWithin(w.AccessRevoked) {
		return denied
	}
	switch fault {
	case callGetsServerError:
		return &provider.Error{Kind: provider.Unreachable, Err: errors.New("503")}
	case callHangs:
		return blockUntilCancelled(ctx)
	case callTakesEffectLate:
		err := blockUntilCancelled(ctx)
		w.scheduleChange(3*roundTripTime/4, func() { _ = effect() })
		return err
	case callIsThrottled:
		return &provider.Error{Kind: provider.Unreachable, Err: errors.New("429"), RetryAt: time.Now().Add(time.Minute), HadNoEffect: true}
	case callRejectsVersion:
		return provider.Errorf(provider.VersionUnsupported, "out of date")
	case callIsUnauthorized:
		return provider.Errorf(provider.Unauthorized, "401")
	}

	w.mu.Lock()
	err := effect()
	w.dispatchJob()
	w.mu.Unlock()
	switch gaveUp := retry.Sleep(ctx, roundTripTime/2); {
	case gaveUp != nil:
		return &provider.Error{Kind: provider.Unreachable, Err: gaveUp}
	case fault == callLosesResponse:
		return &provider.Error{Kind: provider.Unreachable, Err: errors.New("connection reset")}
	case fault == callGetsInvalidResponse:
		return errors.New("not JSON")
	}
	return err
}

// accessMode is how much the credential allows.
type accessMode int

const (
	accessByAPI accessMode = iota
	accessByListener
	accessByController
)

type fakeService struct{ *simulation }

func (s fakeService) Capabilities() provider.Capabilities {
	capabilities := s.scenario.Capabilities
	capabilities.ProbeLease = s.ProbeLease
	capabilities.ReadMigration = s.ReadMigration
	if s.Access == accessByAPI {
		capabilities.API = s
	}
	if s.IsRepeating && !capabilities.RemovesAgentAfterJob {
		capabilities.ReplaceAgent = s.replaceAgent
	}
	if s.Access == accessByListener {
		capabilities.RemoveWithListener = s.Remove
		capabilities.FindOwnAgent = s.findOwnAgent
	}
	return capabilities
}

func (s fakeService) ListAgents() provider.NextPageFunc  { return nil }
func (s fakeService) RefreshToken(context.Context) error { return nil }
func (s fakeService) ResolvePool(context.Context) error  { return nil }

func (s fakeService) Usage() provider.APIUsage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return provider.APIUsage{CallCount: s.callCount, IsQuotaLow: s.IsQuotaLow}
}

func (s fakeService) Register(ctx context.Context, name string) (int64, error) {
	return s.replaceAgent(ctx, provider.Registration{Name: name})
}

// replaceAgent registers old.Name. If the agent with that name has old.ID and is not busy, it is replaced in place.
func (s fakeService) replaceAgent(ctx context.Context, old provider.Registration) (int64, error) {
	name := old.Name
	s.appendTrace("request " + name)
	s.mu.Lock()
	if s.Access == accessByAPI && s.VolumeHangsAt == 0 && !slices.Contains(s.savedRegistrations, provider.Registration{Name: name}) {
		s.recordViolation("no leak: asked for %s before the state file had its name", name)
	}
	s.mu.Unlock()

	var made *agentRecord
	register := func() error {
		if s.job.isDetected {
			s.recordViolation("no secret: registered after a job had run in the container")
		}
		existing := s.findRecord(func(r *agentRecord) bool { return r.Name == name })
		if existing != nil && (existing.ID != old.ID || s.isBusy(existing)) {
			return provider.Errorf(provider.NameTaken, "409")
		}
		s.registrationCount++
		made = &agentRecord{ID: int64(s.runIndex*runIDRange + 10 + s.registrationCount), Name: name, ManagedByOnejob: true, isOwned: s.Access != accessByController}
		if existing != nil {
			made.ID = existing.ID
			s.deleteRecord(existing)
		}
		if s.registrationCount == 1 {
			made.onlineDuration = s.StaleSessionDuration
		}
		s.records = append(s.records, made)
		return nil
	}
	var err error
	if s.Access == accessByController {
		s.mu.Lock()
		err = register()
		s.mu.Unlock()
	} else {
		err = s.serveRequest(ctx, errForbidden, register)
	}
	if err != nil {
		return 0, err
	}
	s.injectPanic("Register")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = made
	return made.ID, nil
}

// serveRecordRequest is a call that needs the API, about one record.
func (s fakeService) serveRecordRequest(ctx context.Context, denied error, match func(*agentRecord) bool, effect func(*agentRecord) error) error {
	return s.serveRequest(ctx, denied, func() error {
		if r := s.findRecord(match); r != nil {
			return effect(r)
		}
		return provider.Errorf(provider.NotFound, "404")
	})
}

func (s fakeService) readRecord(ctx context.Context, denied error, match func(*agentRecord) bool) (provider.AgentInfo, error) {
	found := make(chan provider.AgentInfo, 1)
	err := s.serveRecordRequest(ctx, denied, match, func(r *agentRecord) error {
		view := r.AgentInfo
		view.Busy, view.Online = s.isBusy(r), s.hasSession(r) && !s.isWithin(s.BrokerOutage) || s.getElapsedTime() < r.onlineDuration
		view.Disabled, view.JobCancelled = r.isDisabled, s.job.isCancelled && !s.scenario.Capabilities.RemovesAgentAfterJob
		view.IsReassigned = s.job.isReassigned && s.job.assignedTo == r && !s.job.isAcquired
		view.JobFinished = s.job.finishedOnAgent == r
		found <- view
		return nil
	})
	if err != nil {
		return provider.AgentInfo{}, err
	}
	return <-found, nil
}

func matchID(id int64) func(*agentRecord) bool {
	return func(r *agentRecord) bool { return r.ID == id }
}

func (s fakeService) FindAgent(ctx context.Context, name string) (provider.AgentInfo, error) {
	s.appendTrace("Find")
	return s.readRecord(ctx, errForbidden, func(r *agentRecord) bool { return r.Name == name })
}

func (s fakeService) findOwnAgent(ctx context.Context, registration provider.Registration) (provider.AgentInfo, error) {
	agent, err := s.readRecord(ctx, errForbidden, func(record *agentRecord) bool {
		return record.Name == registration.Name && (registration.ID == 0 || record.ID == registration.ID)
	})
	if err == nil && !agent.ManagedByOnejob {
		return provider.AgentInfo{}, provider.Errorf(provider.InvalidConfig, "onejob did not register it")
	}
	return agent, err
}

func (s fakeService) GetAgent(ctx context.Context, id int64) (provider.AgentInfo, error) {
	s.injectPanic("Get")
	return s.readRecord(ctx, s.getAccessDeniedError(), matchID(id))
}

func (s fakeService) DisableAgent(ctx context.Context, id int64) error {
	s.injectPanic("Disable")
	if s.scenario.Capabilities.RemovesAgentAfterJob {
		return nil
	}
	return s.serveRecordRequest(ctx, s.getAccessDeniedError(), matchID(id), func(r *agentRecord) error { r.isDisabled = true; return nil })
}

func (s fakeService) Remove(ctx context.Context, id int64) error {
	s.injectPanic("Remove")
	s.mu.Lock()
	record := s.findRecord(matchID(id))
	s.mu.Unlock()
	if s.EarlierRemovalsHang && record != nil && record.isFromEarlierRun {
		return blockUntilCancelled(ctx)
	}
	return s.serveRecordRequest(ctx, s.getAccessDeniedError(), matchID(id), func(r *agentRecord) error {
		switch {
		case !r.isOwned && (r.Name != s.ConfiguredName || s.getElapsedTime() < r.onlineDuration):
			s.recordViolation("removed %s, which is not ours", r.Name)
		case s.Access == accessByListener && s.job.isDetected:
			s.recordViolation("no secret: handed the token to a listener that a job could have replaced")
		case s.isBusy(r):
			return provider.Errorf(provider.AgentBusy, "422")
		}
		s.deleteRecord(r)
		return nil
	})
}

func (s fakeService) ProbeBroker(ctx context.Context) error {
	s.injectPanic("Probe")
	if err := retry.Sleep(ctx, roundTripTime); err != nil {
		return err
	}
	if s.ProbeAlwaysFails || s.isWithin(s.ProbesFail) || s.isWithin(s.BrokerOutage) {
		return errors.New("the broker answers 503")
	}
	return nil
}

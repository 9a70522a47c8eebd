package main

import (
	"net/http"
	"slices"
	"time"

	"onejob/test/sim"
)

const (
	// longBusyTimeout is how long the service keeps an agent busy after its job has killed it.
	longBusyTimeout = 40 * time.Second
	// maxListenDelay bounds the time from the end of a job to the next session. It covers the wait for the job's status,
	// the backoff after a failed run and one start on a loaded machine, and is shorter than longBusyTimeout.
	maxListenDelay = 25 * time.Second
)

// isAgentKiller reports whether the job called name kills its own worker and listener.
func (r *run) isAgentKiller(name string) bool {
	return r.killsAgent && r.entrypoint.repeats && name == "first"
}

// judgeLiveness finds each job after which no agent listened within maxListenDelay, though no fault or signal prevented it.
func (r *run) judgeLiveness() (found []finding) {
	calls := r.service.Calls()
	for _, job := range r.service.Jobs() {
		endedAt := job.FinishedAt
		if r.isAgentKiller(job.Name) {
			endedAt = job.AcquiredAt
		}
		window := span{endedAt, endedAt.Add(maxListenDelay)}
		hasSession := slices.ContainsFunc(calls, func(call sim.Call) bool {
			return call.Op == sim.OpSession && call.Status == http.StatusOK && window.contains(call.Time)
		})
		if len(job.StepsRun) > 0 && !endedAt.IsZero() && !hasSession && r.isListenerExpected(window) {
			found = append(found, finding{listenerDelayed, "after the " + job.Name + " job"})
		}
	}
	return found
}

// isListenerExpected reports whether the container had no signal, and met no injected fault, during window.
func (r *run) isListenerExpected(window span) bool {
	isSignalled := !r.hung && r.stopped() && r.termAt.Before(window.to) || r.killed() && r.killAt.Before(window.to)
	hasOutage := overlaps(slices.Concat(r.adminDown, r.brokerDown), window.from, window.to)
	hasFailedCall := r.callFailed(window, sim.OpPools, sim.OpList, sim.OpRegister, sim.OpSession)
	return !isSignalled && !hasOutage && !hasFailedCall && r.mishap == nil && r.shortage == nil && r.completionFault == nil
}

func (s span) contains(at time.Time) bool { return at.After(s.from) && at.Before(s.to) }

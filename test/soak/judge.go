package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"onejob/test/sim"
)

// row is a line of the table.
type row int

const (
	// What became of the jobs and the registrations, with no cause weighed.
	jobsSucceeded row = iota
	jobsCancelled
	jobsFailed
	jobsNeverReported
	jobsStillQueued
	registrationsLeft

	// Each job of the three rows after the first has one of these causes.
	cancelledInTime
	cancelledTooLong
	stoppedUnfetched
	notRelaunched
	unreportable
	killedOutright
	killedByJob
	listenerDied
	secondJobStranded
	abandonedAtCompletion
	killedAtDeadline
	outageAndStop
	outageAlone
	lostForNoCause

	// So has each registration that was left.
	leftByKill
	leftAtDeadline
	leaks

	unswept
	unreported
	undeliveredResults
	deniedResults
	secondJobs
	lateExits
	zombies
	hangs
	endedEarly
	poolEmptied
	listenerDelayed
	rows
)

var rowTitles = [rows]string{
	jobsSucceeded:     "Jobs that succeeded",
	jobsCancelled:     "Jobs cancelled and reported",
	jobsFailed:        "Jobs reported as failed",
	jobsNeverReported: "Jobs never reported",
	jobsStillQueued:   "Jobs left in the queue for another agent",
	registrationsLeft: "Registrations left",

	cancelledInTime:       "Cancelled by the entrypoint, though it would have ended within the grace period",
	cancelledTooLong:      "Cancelled by the entrypoint, and it would have outlasted the grace period",
	stoppedUnfetched:      "The entrypoint stopped a listener that a fault was keeping from its Azure job",
	notRelaunched:         "The entrypoint did not restart a crashed listener, because the API did not report a waiting Azure job in time",
	unreportable:          "The grace period ended in an outage, with the job unreported",
	killedOutright:        "SIGKILL with no warning",
	killedByJob:           "The job killed its own worker and listener",
	listenerDied:          "The listener crashed or hung after acquiring the job, before starting a worker",
	secondJobStranded:     "Azure's second job, after a call to disable the agent was made to fail",
	abandonedAtCompletion: "The service abandoned the job while its completion call was made to fail",
	killedAtDeadline:      "The grace period ended with the job unreported, though the service responded",
	outageAndStop:         "An outage in mid-job, and a stop whose deadline had not come",
	outageAlone:           "An outage in mid-job alone",
	lostForNoCause:        "None of these",

	leftByKill:     "SIGKILL with no warning",
	leftAtDeadline: "The agent was busy, or the API unreachable, in the last 2 s of the grace period",
	leaks:          "None of these",

	unswept:            "Registrations left after one sweep",
	unreported:         "Registrations left and not reported, without SIGKILL",
	undeliveredResults: "Reports of a result that the service did not receive",
	deniedResults:      "Jobs that succeeded at the service, but not in the report",
	secondJobs:         "Second jobs",
	lateExits:          "Exits past the grace period",
	zombies:            "Zombies",
	hangs:              "Runs that never ended by themselves",

	endedEarly:      "Repeating containers that ended, though neither stopped nor idle",
	listenerDelayed: "Jobs after which a repeating container had no listener for 25 s, with no fault or signal",
	poolEmptied:     "Azure agents of a repeating container that were removed before the next was registered",
}

// headings come before their rows.
var headings = map[row]string{
	jobsSucceeded: "Results", cancelledInTime: "Why a job did not succeed", leftByKill: "Why a registration was left", unswept: "Other faults",
}

// isCause marks the rows that say why a job did not succeed.
func (r row) isCause() bool { return r >= cancelledInTime && r <= lostForNoCause }

// isFault marks the rows in which any count fails the soak.
func (r row) isFault() bool { return r >= killedAtDeadline && r <= lostForNoCause || r >= leaks }

// finding is one count in a row.
type finding struct {
	row    row
	detail string
}

// lastChance is how long before the end of the budget the service must allow a removal for a leftover to be a leak.
const lastChance = 2 * time.Second

// How long the fake agent waits for an answer, and then at most before it asks again.
const (
	requestLimit = 100 * vendorScale * time.Second
	retryPause   = 60 * vendorScale * time.Second
)

// removalPause is the longest that onejob leaves between two questions to the API about a dead listener's agent.
const removalPause = 8 * time.Second

// judge goes by the simulator's records and the soak's own history. What the entrypoint said excuses nothing.
func (r *run) judge() []finding {
	var found []finding
	count := func(in row, when bool, format string, args ...any) {
		if when {
			found = append(found, finding{in, fmt.Sprintf(format, args...)})
		}
	}
	for _, record := range r.left {
		count(registrationsLeft, true, "%s", record.Name)
		count(r.causeOfLeftover(record), true, "the registration %s (id %d)", record.Name, record.ID)
		count(unreported, !r.killed() && !r.entrypoint.admits(r.container, record.Name), "%s (id %d)", record.Name, record.ID)
	}
	for _, record := range r.unswept {
		count(unswept, true, "%s (id %d)", record.Name, record.ID)
	}
	taken := 0
	for _, job := range r.service.Jobs() {
		if job.Acquired {
			taken++
		}
		result := r.resultOf(job)
		count(result, true, "the %s job", job.Name)
		if result != jobsSucceeded && result != jobsStillQueued {
			count(r.causeOfLoss(job, result), true, "the %s job, which ended as %q", job.Name, job.Result)
		}
		count(zombies, strings.Contains(job.Log, zombieLine), "in the %s job", job.Name)
	}
	count(secondJobs, taken > 1 && !r.entrypoint.repeats || r.service.Counters().SecondJobs > 0, "it took %d jobs", taken)
	if r.entrypoint.repeats {
		found = append(found, r.judgeRepeating()...)
		found = append(found, r.judgeLiveness()...)
	}
	found = append(found, r.checkReportedResults()...)
	count(lateExits, r.stopped() && r.exit.Time.After(r.deadline()), "%s after TERM", r.exit.Time.Sub(r.termAt))
	count(hangs, r.hung, "still running after %s", runLimit)
	return found
}

// killed is true of the plan's SIGKILL, and not of the one that follows an overrun budget.
func (r *run) killed() bool { return !r.killAt.IsZero() && r.exit.Code == 137 }

func (r *run) stopped() bool { return !r.termAt.IsZero() && r.termAt.Before(r.exit.Time) }

func (r *run) deadline() time.Time { return r.termAt.Add(r.budget) }

func (r *run) resultOf(job sim.Job) row {
	switch {
	case job.Result == sim.Succeeded:
		return jobsSucceeded
	case !job.Assigned || !job.Acquired && r.platform == sim.PlatformGitHub: // GitHub queues such a job again
		return jobsStillQueued
	case !job.Finished || job.Lost || job.Stranded:
		return jobsNeverReported
	case job.Interrupted || job.Result != sim.Failed:
		return jobsCancelled
	}
	return jobsFailed
}

// causeOfLeftover knows no cause without a stop or a kill, since every fault ends.
func (r *run) causeOfLeftover(record sim.Record) row {
	from := r.deadline().Add(-lastChance)
	switch {
	case r.killed():
		return leftByKill
	case !r.stopped() || r.hung:
	case r.freeAt[record.ID].After(from), r.removalFailed(span{from, r.deadline()}):
		return leftAtDeadline
	}
	return leaks
}

// causeOfLoss takes the first cause that fits.
func (r *run) causeOfLoss(job sim.Job, result row) row {
	ended := r.exit.Time
	if job.Finished && job.FinishedAt.Before(ended) {
		ended = job.FinishedAt
	}
	// No entrypoint has reason to cancel before the documented window opens.
	window := min(max(r.budget/3, 9*time.Second), 30*time.Second)
	cancelAt := r.deadline().Add(-window)
	giveUpAt := cancelAt.Add(window / 2) // on a job that has no worker
	wouldEnd := ended
	if job.Acquired {
		wouldEnd = job.AcquiredAt.Add(r.jobLength)
	}
	stopped := r.stopped() && !r.hung && ended.After(r.termAt)
	inWindow := stopped && (ended.After(cancelAt) || result == jobsNeverReported && wouldEnd.After(cancelAt))
	switch {
	case r.killed() && !ended.Before(r.killAt):
		return killedOutright
	case r.isAbandonedByPlan(job):
		return abandonedAtCompletion
	case job.Stranded && r.callFailed(span{to: job.AssignedAt}, sim.OpDisable):
		return secondJobStranded // only disabling the agent keeps that job away
	case job.Stranded:
	case r.isAgentKiller(job.Name) && len(job.StepsRun) > 0:
		return killedByJob
	case r.doomed(job):
		return listenerDied
	case inWindow && !job.Acquired && r.listenerWasHindered(giveUpAt):
		return stoppedUnfetched
	case inWindow && !job.Acquired && r.mishap.endsListening() && r.apiWasFailing(slices.MinFunc([]time.Time{giveUpAt, r.exit.Time}, time.Time.Compare)):
		return notRelaunched
	case inWindow && result == jobsNeverReported && overlaps(r.reportsFail, cancelAt, r.deadline()):
		return unreportable
	case inWindow && result == jobsNeverReported:
		return killedAtDeadline
	case inWindow && wouldEnd.Before(r.deadline()):
		return cancelledInTime
	case inWindow:
		return cancelledTooLong
	case stopped && overlaps(r.renewalsFail, r.termAt, ended):
		return outageAndStop
	case r.jobOutage != nil:
		return outageAlone
	}
	return lostForNoCause
}

// doomed reports whether the mishap came about, and the job was given to the listener that had it and not to a later one.
func (r *run) doomed(job sim.Job) bool {
	struck := r.mishap != nil && r.mishap.dooms && !r.mishapAt.IsZero()
	return struck && len(job.StepsRun) == 0 && (r.relaunchAt.IsZero() || job.AssignedAt.Before(r.relaunchAt))
}

// apiWasFailing reports whether a fault was keeping the entrypoint, at that moment, from hearing that a job waited.
func (r *run) apiWasFailing(at time.Time) bool {
	return r.latestCall(at, sim.OpDelete, sim.OpList).FaultedAt.After(at.Add(-removalPause)) || overlaps(r.adminDown, at.Add(-lastChance), at)
}

func (r *run) latestCall(before time.Time, ops ...sim.Op) (latest sim.Call) {
	for _, c := range r.service.Calls() {
		if slices.Contains(ops, c.Op) && c.Time.Before(before) {
			latest = c
		}
	}
	return latest
}

// listenerWasHindered reports whether a fault was keeping the listener from its job at that moment.
func (r *run) listenerWasHindered(at time.Time) bool {
	latest := r.latestCall(at, sim.OpSession, sim.OpPoll)
	heldByDeadListener := latest.Status == http.StatusConflict && r.mishap != nil && latest.Time.After(at.Add(-retryPause))
	return heldByDeadListener || latest.FaultedAt.After(at.Add(-requestLimit-retryPause)) || overlaps(r.brokerDown, at.Add(-retryPause), at)
}

func overlaps(spans []span, from, to time.Time) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.to.After(from) && s.from.Before(to) })
}

// removalFailed reports whether a fault stood in the way of a removal in that time.
func (r *run) removalFailed(during span) bool {
	return overlaps(r.adminDown, during.from, during.to) || r.callFailed(during, sim.OpDelete, sim.OpList)
}

// callFailed reports whether an injected fault spoiled such a call in that time.
func (r *run) callFailed(during span, ops ...sim.Op) bool {
	return slices.ContainsFunc(r.service.Calls(), func(c sim.Call) bool {
		return slices.Contains(ops, c.Op) && c.FaultedAt.After(during.from) && c.FaultedAt.Before(during.to)
	})
}

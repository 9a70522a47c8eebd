package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

// outageLadder has the longest first, as it decides when the whole run ends.
var outageLadder = []time.Duration{9 * time.Minute, 8 * time.Minute, 4 * time.Minute, 2 * time.Minute, time.Minute, 30 * time.Second}

const (
	// outageBegins is just before the renewal that is due a minute into a job, which is the worst moment.
	outageBegins = 50 * time.Second
	// shortOutage is long enough for an unprotected runner to cancel its job, which takes the processor for a while.
	shortOutage = time.Minute
)

// rung is one job and the outage that it meets.
type rung struct {
	*trial
	length   time.Duration
	job      sim.JobID
	latch    *harness.JobBarrier
	survived bool
}

// beginSurvival refuses all connections of a running job, for each contender and length at once. It returns when the
// short outages are over and the jobs that remain only wait.
func beginSurvival() (finish func() []row) {
	var rungs []*rung
	var short, long sync.WaitGroup
	for _, length := range outageLadder {
		if length > *maxOutage {
			continue
		}
		for _, c := range entrypoints {
			r := &rung{trial: newRealTrial(c, imageVariables...), length: length}
			r.job, r.latch = r.startHeldJob("true")
			rungs = append(rungs, r)
			if length <= shortOutage {
				short.Go(r.run)
			} else {
				long.Go(r.run)
			}
		}
	}
	short.Wait()
	return func() []row {
		long.Wait()
		return []row{survivalRow(rungs)}
	}
}

func (r *rung) run() {
	r.sleep(time.Until(r.service.Job(r.job).AcquiredAt.Add(outageBegins)))
	outage := r.service.RefuseConnections(sim.AllOps)
	lease := r.service.Job(r.job).LeaseExpiresAt
	r.sleep(r.length)
	outage.Clear()
	r.untilExitOr("a renewal or a result", func() bool {
		job := r.service.Job(r.job)
		return job.Finished || job.LeaseExpiresAt.After(lease)
	})

	defer takeTurn()()
	defer r.close()
	r.latch.Release()
	r.untilExitOr("a result", func() bool { return r.service.Job(r.job).Finished })
	r.survived = r.service.Job(r.job).Result == sim.Succeeded
}

// sleep ends early if the container exits.
func (r *rung) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.Exited():
	}
}

func (r *rung) untilExitOr(what string, done func() bool) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	go func() {
		_, _ = r.Wait(ctx)
		cancel()
	}()
	r.expect(r.service.WaitUntil(ctx, done) == nil || !r.IsRunning(), what)
}

// survivalRow climbs each contender's ladder as far as its first lost job.
func survivalRow(rungs []*rung) row {
	survived, lost := map[contender]time.Duration{}, map[contender]time.Duration{}
	for _, r := range slices.Backward(rungs) {
		switch {
		case lost[r.who] > 0:
		case r.survived:
			survived[r.who] = r.length
		default:
			lost[r.who] = r.length
		}
	}
	cells := map[contender]string{}
	for _, c := range entrypoints {
		cells[c] = fmt.Sprintf("%g min", survived[c].Minutes())
		if lost[c] > 0 {
			cells[c] += fmt.Sprintf(" (lost at %g)", lost[c].Minutes())
		}
	}
	return realRunner.row("Longest outage that a running job survives", cells).want("≥ 8 min", survived[onejob] >= 8*time.Minute)
}

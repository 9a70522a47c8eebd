package main

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"onejob/test/sim"
)

const stopBudget = 10 * time.Second

// stop is a docker stop of a container whose step waits in a child process, as a build does.
type stop struct {
	title string
	among []contender
	env   []string
	// prelude is the start of the step's script.
	prelude string
}

func benchStop() []row {
	pair := []contender{onejob, runSh}
	return []row{
		stop{"TERM in mid-job to reported and removed", entrypoints, imageVariables, ""}.row(),
		stop{"The same, if the step ignores SIGINT", pair, imageVariables, "trap '' INT; "}.row(),
		stop{"The same, without the variables of GitHub's image", pair, nil, ""}.row(),
	}
}

func (s stop) row() row {
	seconds, flaws := samples{}, map[contender]string{}
	for range cmp.Or(*runs, 3) {
		for _, c := range s.among {
			if flaws[c] != "" {
				continue // one bad run decides the cell
			}
			took, flaw := s.run(c)
			seconds.add(c, took.Seconds())
			flaws[c] = flaw
		}
	}
	medians := seconds.each(median)
	cells := medians.as("%.1f s")
	for c, flaw := range flaws {
		if flaw != "" {
			cells[c] += " (" + flaw + ")"
		}
	}
	return realRunner.row(s.title, cells).want("≤ 4 s", medians[onejob] <= 4 && flaws[onejob] == "")
}

// run gives the time to the container's exit, and what was left undone.
func (s stop) run(c contender) (took time.Duration, flaw string) {
	defer takeTurn()()
	t := newRealTrial(c, slices.Concat(s.env, []string{"ONEJOB_STOP_TIMEOUT=" + stopBudget.String()})...)
	defer t.close()
	latch := t.latch()
	id := t.service.QueueJob(sim.NewScriptJob(s.prelude + latch.Script()))
	t.start()
	t.untilReached(latch)
	sent := time.Now()
	t.Signal(syscall.SIGTERM)
	defer time.AfterFunc(stopBudget, t.Kill).Stop()
	took = t.untilExit().Time.Sub(sent)
	switch job := t.service.Job(id); {
	case !job.Finished || job.Lost:
		flaw = "job unreported"
	case t.service.RecordCount() > 0:
		flaw = "not removed"
	}
	return took, flaw
}

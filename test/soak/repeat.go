package main

import (
	"cmp"
	"flag"
	"slices"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

var repeatingRuns = flag.Int("repeating", -1, "how many runs are made with ONEJOB_REPEAT and a second job (default a twentieth of -runs)")

func lastRepeating() int {
	last := *repeatingRuns
	if last < 0 {
		last = *runs / 20
	}
	return min(last, cmp.Or(*replay, last))
}

// repeating meets the same faults. Its idle timeout ends a run that has no TERM.
var repeating = entrypoint{
	name: "onejob, repeating",
	spec: func(r *run) (harness.Spec, error) {
		r.secondJob, r.idle = r.job != nil, cmp.Or(r.idle, 5*time.Second)
		if r.jobOutage == nil {
			r.jobLength = min(r.jobLength, 10*time.Second)
		}
		spec, err := onejob.spec(r)
		spec.Env = append(spec.Env, "ONEJOB_REPEAT=true", "ONEJOB_CLEAN=false")
		return spec, err
	},
	admits:  onejob.admits,
	repeats: true,
}

// judgeRepeating adds what only such a container can do wrong.
func (r *run) judgeRepeating() (found []finding) {
	if report, _ := r.container.ReadReport(); !r.stopped() && !r.killed() && report.Outcome != "retired" {
		found = append(found, finding{endedEarly, report.Outcome + ": " + report.Reason})
	}
	for _, job := range r.service.Jobs() {
		// What comes after the exit is the sweep's.
		calls := slices.DeleteFunc(r.service.Calls(), func(c sim.Call) bool { return c.Time.After(r.exit.Time) })
		next := slices.IndexFunc(calls, func(c sim.Call) bool {
			return c.Time.After(job.FinishedAt) && (c.Op == sim.OpRegister || c.Op == sim.OpDelete && c.Agent == job.Agent)
		})
		if r.platform == sim.PlatformAzure && job.Result == sim.Succeeded && next >= 0 && calls[next].Op == sim.OpDelete && (!r.stopped() || calls[next].Time.Before(r.termAt)) {
			found = append(found, finding{poolEmptied, "after the " + job.Name + " job"})
		}
	}
	return found
}

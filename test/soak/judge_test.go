package main

import (
	"net/http"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/sim"
)

type ledger struct {
	sim.Service
	calls []sim.Call
}

func (l ledger) Calls() []sim.Call { return l.calls }

// Each run has TERM at 0 and a budget of 30 s, so its window opens at 20 s and a listener with no worker is stopped at 25 s.
func TestOnlyAFaultThatWasActiveThenIsACause(t *testing.T) {
	term := time.Now()
	at := func(seconds int) time.Time { return term.Add(time.Duration(seconds) * time.Second) }
	spoiled := func(op sim.Op, seconds int) sim.Call {
		return sim.Call{Op: op, Time: at(seconds), FaultedAt: at(seconds)}
	}
	conflict := func(seconds int) sim.Call {
		return sim.Call{Op: sim.OpSession, Time: at(seconds), Status: http.StatusConflict}
	}
	crash, hang := &mishap{quirk: behavior.CrashAt(behavior.Listening)}, &mishap{quirk: behavior.HangAt(behavior.Listening), dooms: true}

	for name, c := range map[string]struct {
		calls                []sim.Call
		brokerDown           []span
		adminDown            []span
		mishap               *mishap
		mishapAt, relaunchAt time.Time
		job, leftover        row
	}{
		"a poll that hangs":                            {calls: []sim.Call{spoiled(sim.OpPoll, 18)}, job: stoppedUnfetched, leftover: leaks},
		"a poll that failed long before":               {calls: []sim.Call{spoiled(sim.OpPoll, 2)}, job: killedAtDeadline, leftover: leaks},
		"a good poll after a failed one":               {calls: []sim.Call{spoiled(sim.OpPoll, 18), {Op: sim.OpPoll, Time: at(20)}}, job: killedAtDeadline, leftover: leaks},
		"a broker that is down":                        {brokerDown: []span{{at(0), at(24)}}, job: stoppedUnfetched, leftover: leaks},
		"a broker that came back long since":           {brokerDown: []span{{at(0), at(5)}}, job: killedAtDeadline, leftover: leaks},
		"a dead listener's session":                    {mishap: crash, calls: []sim.Call{conflict(23)}, job: stoppedUnfetched, leftover: leaks},
		"a session that onejob stranded":               {calls: []sim.Call{conflict(23)}, job: killedAtDeadline, leftover: leaks},
		"a crash, with an API that answers":            {mishap: crash, job: killedAtDeadline, leftover: leaks},
		"a crash, with an API that fails":              {mishap: crash, calls: []sim.Call{spoiled(sim.OpDelete, 19)}, job: notRelaunched, leftover: leaks},
		"a crash, with an API that failed long before": {mishap: crash, calls: []sim.Call{spoiled(sim.OpDelete, 2)}, job: killedAtDeadline, leftover: leaks},
		"a crash, with an API that answered again":     {mishap: crash, calls: []sim.Call{spoiled(sim.OpDelete, 19), {Op: sim.OpDelete, Time: at(21)}}, job: killedAtDeadline, leftover: leaks},
		"a crash, with an API that is down":            {mishap: crash, adminDown: []span{{at(22), at(26)}}, job: notRelaunched, leftover: leaks},
		"a crash, with an API that came back":          {mishap: crash, adminDown: []span{{at(0), at(15)}}, job: killedAtDeadline, leftover: leaks},
		"a listener that hung with the job":            {mishap: hang, mishapAt: at(-5), job: listenerDied, leftover: leaks},
		"a hang that never came about":                 {mishap: hang, job: killedAtDeadline, leftover: leaks},
		"a hung listener that had been replaced":       {mishap: hang, mishapAt: at(-9), relaunchAt: at(-3), job: killedAtDeadline, leftover: leaks},
		"a last removal that fails":                    {calls: []sim.Call{spoiled(sim.OpDelete, 29)}, job: killedAtDeadline, leftover: leftAtDeadline},
		"a last removal that was given up":             {calls: []sim.Call{{Op: sim.OpDelete, Time: at(29)}}, job: killedAtDeadline, leftover: leaks},
	} {
		r := run{budget: 30 * time.Second, mishap: c.mishap, service: ledger{calls: c.calls}}
		r.termAt, r.exit.Time, r.brokerDown = term, at(30), c.brokerDown
		r.adminDown, r.mishapAt, r.relaunchAt = c.adminDown, c.mishapAt, c.relaunchAt
		if got := r.causeOfLoss(sim.Job{Assigned: true, AssignedAt: at(-1)}, jobsNeverReported); got != c.job {
			t.Errorf("%s: the job's cause is %q, want %q", name, rowTitles[got], rowTitles[c.job])
		}
		if got := r.causeOfLeftover(sim.Record{}); got != c.leftover {
			t.Errorf("%s: the leftover's cause is %q, want %q", name, rowTitles[got], rowTitles[c.leftover])
		}
	}
}

func TestRunsArePairedByTheirNumbers(t *testing.T) {
	won, lost := []finding{{row: registrationsLeft}, {row: jobsSucceeded}}, []finding{{row: jobsCancelled}, {row: cancelledInTime}}
	ours, theirs := tally{fates: map[int]row{}}, tally{fates: map[int]row{}}
	for number, pair := range [][2][]finding{{won, won}, {lost, won}, {lost, won}, {nil, won}, {lost, lost}, {won, lost}} {
		ours.add(number, pair[0])
		theirs.add(number, pair[1])
	}
	ours.add(9, lost) // the shell did not make it
	if got, want := ours.lostAlone(theirs), ([rows]int{cancelledInTime: 2, jobsStillQueued: 1}); got != want {
		t.Errorf("onejob alone lost %v, want %v", got, want)
	}
	if got, want := theirs.lostAlone(ours), ([rows]int{cancelledInTime: 1}); got != want {
		t.Errorf("the shell alone lost %v, want %v", got, want)
	}
}

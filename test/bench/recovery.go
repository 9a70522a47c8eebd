package main

import (
	"cmp"
	"slices"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

// benchRecovery times from the end of a broker outage to the next poll. The outages go on for 10 to 40 s after the
// listeners have reported them, so that they end at different points between two retries.
func benchRecovery() []row {
	var lengths []time.Duration
	count := time.Duration(cmp.Or(*runs, 9))
	for i := range count {
		lengths = append(lengths, 10*time.Second+i*30*time.Second/count)
	}
	seconds := samples{}
	for _, one := range together(lengths, recoverFrom) {
		for c, value := range one {
			seconds.add(c, value)
		}
	}
	medians := seconds.each(median)
	return []row{
		realRunner.row("A reported outage's end to listening", medians.as("%.1f s")).want("≤ 3 s", medians[onejob] <= 3),
		realRunner.row("The same, in the slowest run", seconds.each(slices.Max).as("%.1f s")),
	}
}

// recoverFrom gives all the entrypoints one outage, at the same time.
func recoverFrom(length time.Duration) figures {
	trials, outages := map[contender]*trial{}, map[contender]*sim.Injection{}
	done := takeTurn()
	for _, t := range together(entrypoints, startIdle) {
		trials[t.who], outages[t.who] = t, t.service.RefuseConnections(sim.AllBroker)
	}
	done()
	for _, t := range trials {
		t.untilConnectError()
	}
	time.Sleep(length)

	done = takeTurn()
	ended := time.Now()
	for _, outage := range outages {
		outage.Clear()
	}
	// onejob starts a new listener. The others only wait to try again, which needs no turn.
	trials[onejob].untilPolling(ended)
	done()
	seconds := sideBySide(entrypoints, func(c contender) float64 { return trials[c].untilPolling(ended).Sub(ended).Seconds() })

	defer takeTurn()()
	for _, t := range trials {
		t.close()
	}
	return seconds
}

func startIdle(c contender) *trial {
	t := newRealTrial(c, imageVariables...)
	t.start()
	t.untilPolling(time.Time{})
	return t
}

// untilConnectError reads stderr alone, as with the variables of GitHub's image stdout has the runner's whole log.
func (t *trial) untilConnectError() {
	_, err := t.WaitLine(t.ctx, func(line harness.Line) bool { return line.IsStderr && harness.MatchSubstring("connect error")(line) })
	t.expect(err == nil, "a connect error")
}

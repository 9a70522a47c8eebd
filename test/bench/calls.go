package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/sim"
)

// benchCalls counts the admin calls that the simulator receives in a run with one job. The vendor's configure is left
// out, but the calls of its remove command, which the shell uses, count.
func benchCalls() (rows []row) {
	for _, run := range []struct {
		title, platform string
		scope           sim.Scope
		env             []string
		limit           float64
	}{
		{"GitHub repository", sim.PlatformGitHub, sim.Repository, nil, 2},
		{"GitHub organisation with `ONEJOB_GROUP_ID`", sim.PlatformGitHub, sim.Organization, []string{"ONEJOB_GROUP_ID=1"}, 2},
		{"GitHub organisation without it", sim.PlatformGitHub, sim.Organization, nil, 2},
		{"Azure, beyond `configure`", sim.PlatformAzure, sim.Repository, nil, 5},
	} {
		among := costs.contenders
		if run.scope != sim.Repository {
			among = []contender{onejob}
		}
		counts := sideBySide(among, func(c contender) float64 {
			t := newTrial(c, run.platform, sim.Options{Scope: run.scope}, run.env...)
			defer t.close()
			_, latch := t.startHeldJob("sleep 0.2")
			configured := vendorCalls(t.service)
			latch.Release()
			t.untilRemoved()
			return float64(t.service.Counters().CountAdminCalls() + vendorCalls(t.service) - configured)
		})
		rows = append(rows, countRow("Admin calls in one run, "+run.title, counts, run.limit))
	}
	return rows
}

func countRow(title string, counts figures, limit float64) row {
	return costs.row(title, counts.as("%.0f")).want(fmt.Sprintf("≤ %.0f", limit), counts[onejob] <= limit)
}

func vendorCalls(service sim.Service) (total int) {
	for _, n := range service.Counters().Configure {
		total += n
	}
	return total
}

const (
	fleetSize = 25
	// fleetScale takes a count from the measured fleet to one of 1,000. The runners do not know of each other.
	fleetScale = 1000 / fleetSize
)

// benchFleet measures only onejob, on GitHub: the others make no admin calls while they listen.
func benchFleet() []row {
	return together([]func() row{
		idleCallRate,
		func() row { return peakAfterOutage(sim.AllBroker, "the broker") },
		func() row { return peakAfterOutage(sim.AllOps, "all of GitHub") },
	}, func(measure func() row) row { return measure() })
}

// startFleet returns once every runner is online.
func startFleet(quirks []behavior.Behavior, env ...string) (service sim.Service, fleet []*trial, stop func()) {
	service = must(sim.New(sim.PlatformGitHub, sim.Options{}))
	for range fleetSize {
		t := prepare(onejob, service, must(harness.NewFakeAgent(sim.PlatformGitHub)), env)
		check(t.agent.SetBehaviors(quirks...))
		t.start()
		fleet = append(fleet, t)
	}
	first := fleet[0]
	first.expect(service.WaitUntil(first.ctx, func() bool { return online(service) == fleetSize }) == nil, "the fleet to listen")
	return service, fleet, func() {
		defer service.Close()
		first.expect(online(service) == fleetSize, "the whole fleet to be online at the end")
		for _, t := range fleet {
			t.close()
		}
	}
}

func online(service sim.Service) int {
	return len(slices.DeleteFunc(service.Records(), func(r sim.Record) bool { return !r.Online }))
}

// idleCallRate shortens the check interval from its default of 15 minutes to 2 s, counts all admin calls for 20
// intervals, and scales the count to 1,000 runners and the four intervals of an hour.
func idleCallRate() row {
	const interval, intervals, intervalsPerHour = 2 * time.Second, 20, 4
	service, _, stop := startFleet(nil, "ONEJOB_CHECK_INTERVAL="+interval.String())
	defer stop()
	time.Sleep(2 * interval) // no check is due in the first
	before := service.Counters().CountAdminCalls()
	time.Sleep(intervals * interval)
	perHour := float64(service.Counters().CountAdminCalls()-before) / intervals * intervalsPerHour * fleetScale
	title := "Admin calls per hour from 1,000 idle runners"
	return countRow(title, figures{onejob: perHour}, 4000)
}

// complainsSoon shortens the first listener's silence about a failing poll.
var complainsSoon = behavior.ScaleTime(0.02).LimitToLaunches(1)

// peakAfterOutage refuses an idle fleet's connections until 30 s after every listener has reported it, at default
// settings. It counts the admin calls in the minute after as GitHub's secondary limit does: 1 point for a read and 5 for
// a write, of 900 a minute.
func peakAfterOutage(group sim.Op, what string) row {
	service, fleet, stop := startFleet([]behavior.Behavior{complainsSoon})
	defer stop()
	outage := service.RefuseConnections(group)
	for _, t := range fleet {
		t.untilConnectError()
	}
	time.Sleep(30 * time.Second)
	ended := time.Now()
	outage.Clear()
	time.Sleep(time.Minute)
	points := 0.0
	for _, call := range service.Calls() {
		switch {
		case call.By != sim.BySupervisor || call.Op == sim.OpProbe || call.Time.Before(ended):
		case call.Method == http.MethodGet:
			points++
		default:
			points += 5
		}
	}
	title := "Their rate-limit points in the minute after an outage of " + what
	return countRow(title, figures{onejob: points * fleetScale}, 900)
}

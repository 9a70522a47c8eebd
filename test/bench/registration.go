package main

import (
	"cmp"
	"fmt"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/sim"
)

// These are the median durations of Microsoft's listener, built from source, against a loopback mock on two cores.
// The fake agent sleeps for them, because the shipped agent cannot run against the simulator.
const (
	azureConfigureDuration = 1830 * time.Millisecond
	azureStartupDuration   = 1430 * time.Millisecond
)

// benchRegistration compares Azure's two registration methods, from the exec of PID 1 to the agent's first poll.
func benchRegistration() []row {
	var withAPI, withConfigure, withShell []float64
	for range cmp.Or(*runs, 5) {
		withAPI = append(withAPI, measureAzureStart(onejob, "ONEJOB_AZURE_REGISTRATION=api"))
		withConfigure = append(withConfigure, measureAzureStart(onejob, "ONEJOB_AZURE_REGISTRATION=configure"))
		withShell = append(withShell, measureAzureStart(shell))
	}
	ratio := median(withAPI) / median(withConfigure)
	result := row{title: "Start to first poll", cells: []string{
		fmt.Sprintf("%.2f s (%.2f of `configure`)", median(withAPI), ratio),
		fmt.Sprintf("%.2f s", median(withConfigure)),
		fmt.Sprintf("%.2f s", median(withShell)),
	}}
	return []row{result.want("≤ 0.55 of both others", ratio <= 0.55 && median(withAPI) <= 0.55*median(withShell))}
}

// measureAzureStart returns the seconds until the first poll.
func measureAzureStart(who contender, env ...string) float64 {
	defer takeTurn()()
	t := newTrial(who, sim.PlatformAzure, sim.Options{}, env...)
	defer t.close()
	check(t.agent.SetBehaviors(behavior.DelayAt(behavior.Configuring, azureConfigureDuration), behavior.DelayAt(behavior.Start, azureStartupDuration)))
	t.start()
	return t.untilPolling(time.Time{}).Sub(t.StartedAt).Seconds()
}

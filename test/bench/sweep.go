package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

func benchSweep() (rows []row) {
	for _, platform := range sim.Platforms {
		rows = append(rows, sweepRow(platform, 1), sweepRow(platform, 10))
	}
	return rows
}

// sweepRow sweeps a pool of that many thousand dead agents at full speed.
func sweepRow(platform string, thousands int) row {
	defer takeTurn()()
	t := newTrial(onejob, platform, sim.Options{CallHistorySize: -1})
	defer t.close()
	size := 1000 * thousands
	seedDead(t.service, size)

	// With --every it stays to have its peak read. The peak in its rusage would include this process's, from before the exec.
	t.spec.Command = append(t.spec.Command, "sweep", "--json", "--rate=off", "--min-age=0", "--every=1h")
	t.start()
	swept, err := t.WaitLine(t.ctx, func(line harness.Line) bool {
		return line.IsStderr && (line.ParseLog().Text("msg") == "swept" || line.ParseLog().Text("level") != "INFO")
	})
	t.expect(err == nil && swept.ParseLog().Text("msg") == "swept", "a sweep with no warning")
	peak := t.mebibytes("VmHWM")
	t.Signal(syscall.SIGTERM)
	usage := t.untilRemoved().Usage

	calls := t.service.Counters().CountAdminCalls()
	return row{title: fmt.Sprintf("%s, %d,000 agents", serviceNames[platform], thousands), cells: []string{
		fmt.Sprintf("%.1f s", swept.Time.Sub(t.StartedAt).Seconds()),
		fmt.Sprintf("%.1f s", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds()),
		fmt.Sprintf("%.1f MiB", peak),
		fmt.Sprint(calls),
	}}.want("< 64 MiB, ≤ 2.02 calls each", peak < 64 && float64(calls) <= 2.02*float64(size))
}

func seedDead(service sim.Service, count int) {
	// An Azure agent publishes its whole environment: here 8 KB, as in a pod beside a dozen services.
	capabilities := map[string]string{}
	for n := range 120 {
		capabilities[fmt.Sprintf("SOME_SERVICE_%03d_PORT_443_TCP", n)] = strings.Repeat("x", 32)
	}
	for n := range count {
		record := service.SeedRecord(sim.StaleAgent(fmt.Sprint("dead-", n), time.Hour))
		if azure, ok := service.(*sim.Azure); ok {
			azure.AddCapabilities(record.ID, capabilities)
		}
	}
}

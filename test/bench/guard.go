package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"onejob/test/sim"
)

// benchGuard measures PID 1 under a limit of 2 GiB, of which the job holds a quarter. The cgroup is made of plain files,
// so that this runs on any machine; test/vm measures the same on a real one.
func benchGuard() []row {
	const limit, period = 2 << 30, time.Minute
	type state struct{ busy, guarded bool }
	type use struct{ percent, wakeups float64 }
	uses := together([]state{{false, true}, {true, true}, {true, false}}, func(s state) use {
		t := newTrial(onejob, sim.PlatformGitHub, sim.Options{}, fmt.Sprint("ONEJOB_MEMORY_GUARD=", s.guarded))
		defer t.close()
		group := must(t.agent.NewFakeCgroup(limit))
		check(group.WriteFile("memory.current", limit/4))
		t.spec.Mounts = append(t.spec.Mounts, group.Mount())
		if s.busy {
			t.startHeldJob()
		} else {
			t.start()
			t.untilPolling(time.Time{})
		}
		time.Sleep(settleTime)
		ran, slept := processorTime(t.PID()), sleeps(t.PID())
		time.Sleep(period)
		return use{100 * (processorTime(t.PID()) - ran).Seconds() / period.Seconds(), (sleeps(t.PID()) - slept) / period.Seconds()}
	})
	guardRow := func(title string, u use) row {
		return costs.row(title, map[contender]string{onejob: fmt.Sprintf("%.3f %% of a core, %.2f wake-ups/s", u.percent, u.wakeups)})
	}
	return []row{
		guardRow("Under a memory limit, idle", uses[0]).want("< 1/s", uses[0].wakeups < 1),
		guardRow("The same in a job that holds 0.5 of 2 GiB", uses[1]).want("< 0.5 %", uses[1].percent < 0.5),
		guardRow("That job with the memory guard off", uses[2]),
	}
}

// processorTime is read from the scheduler, since the clock ticks in /proc/PID/stat miss work as brief as this.
func processorTime(pid int) (total time.Duration) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		total += time.Duration(must(strconv.ParseInt(strings.Fields(string(must(os.ReadFile(thread))))[0], 10, 64)))
	}
	return total
}

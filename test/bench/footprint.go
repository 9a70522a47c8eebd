package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/sim"
)

const (
	systemBundle = "/etc/ssl/certs/ca-certificates.crt"
	// settleTime lets the work of starting up end before a steady state is measured.
	settleTime = 5 * time.Second
	orphanStep = `i=0; while [ $((i += 1)) -le 10000 ]; do (: &); done`
)

// memory is in MiB. The private part is anonymous: the rest is files, which containers share and the kernel can drop.
type memory struct{ rss, private float64 }

func (m memory) String() string { return fmt.Sprintf("%.1f / %.1f MiB", m.rss, m.private) }

type memoryUse struct{ settled, peak memory }

func benchMemory() []row {
	bundle := append(must(os.ReadFile(systemBundle)), sim.CAPEM()...)
	memoryRow := func(title string, ours, theirs memory) row {
		return costs.row(title, map[contender]string{onejob: ours.String(), shell: theirs.String()}).want("RSS ≤ 16 MiB", ours.rss <= 16)
	}
	return slices.Concat(together(sim.Platforms, func(platform string) []row {
		ours, theirs := memoryInAJob(onejob, platform, bundle), memoryInAJob(shell, platform, bundle)
		return []row{
			memoryRow("RSS / private memory in a quiet job, "+serviceNames[platform], ours.settled, theirs.settled),
			memoryRow("The same at its peak, with 10,000 orphans and 1 GB of output", ours.peak, theirs.peak),
		}
	})...)
}

// memoryInAJob reads the memory of PID 1, against a service with TLS whose authority is added to the system's bundle.
func memoryInAJob(c contender, platform string, bundle []byte) memoryUse {
	t := newTrial(c, platform, sim.Options{TLS: true})
	defer t.close()
	path := t.file("bundle.pem", bundle)
	t.spec.Env = append(t.spec.Env, "SSL_CERT_FILE="+path, "CURL_CA_BUNDLE="+path)
	t.spec.Stdout = must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))
	defer func() { _ = t.spec.Stdout.Close() }()
	check(t.agent.SetBehaviors(behavior.FloodAt(behavior.WorkerReporting, 1e9)))
	reporting := t.service.BlockRequest(sim.OpComplete, sim.Before)

	id, latch := t.startHeldJob(orphanStep)
	time.Sleep(settleTime)
	settled := memory{t.mebibytes("VmRSS"), t.mebibytes("RssAnon")}
	latch.Release()
	// The kernel keeps the peak of the RSS, but not of its private part.
	for private := settled.private; ; {
		select {
		case <-time.After(20 * time.Millisecond):
			t.expect(t.ctx.Err() == nil && t.IsRunning(), "the job to end")
			private = max(private, t.mebibytes("RssAnon"))
		case <-reporting.Arrived():
			peak := memory{t.mebibytes("VmHWM"), private}
			reporting.Release()
			t.untilExit()
			t.expect(t.service.Job(id).Result == sim.Succeeded, "the job to succeed")
			return memoryUse{settled, peak}
		}
	}
}

func (t *trial) mebibytes(field string) float64 {
	return statusField(fmt.Sprintf("/proc/%d/status", t.PID()), field) / 1024
}

// benchWakeups counts how often any thread of PID 1 goes to sleep, over a minute, once it has settled.
func benchWakeups() []row {
	const period = time.Minute
	return together([]string{"idle", "in a quiet job"}, func(state string) row {
		counts := sideBySide(costs.contenders, func(c contender) float64 {
			t := newTrial(c, sim.PlatformGitHub, sim.Options{})
			defer t.close()
			if state == "idle" {
				t.start()
				t.untilPolling(time.Time{})
			} else {
				t.startHeldJob()
			}
			time.Sleep(settleTime)
			before := sleeps(t.PID())
			time.Sleep(period)
			return (sleeps(t.PID()) - before) / period.Seconds()
		})
		return costs.row("Wake-ups "+state, counts.as("%.2f/s")).want("< 1/s", counts[onejob] < 1)
	})
}

func sleeps(pid int) (total float64) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))) {
		total += statusField(thread, "voluntary_ctxt_switches")
	}
	return total
}

func statusField(path, name string) float64 {
	_, rest, found := strings.Cut(string(must(os.ReadFile(path))), "\n"+name+":")
	if !found {
		check(fmt.Errorf("%s has no %s", path, name))
	}
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}

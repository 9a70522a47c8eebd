//go:build vm

package guest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	limit    = 256 // MiB, of which the guard leaves a job 192
	guardOff = "ONEJOB_MEMORY_GUARD=false"
)

// take uses that many MiB as fast as the kernel gives them, and ends.
func take(size int) string { return fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1", size) }

// hold takes them, and keeps them.
func hold(size int) string { return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | sleep 900", size) }

// fillCache reads a file that is all holes, since a wait for the host's disk would make the outcome depend on the host.
const fillCache = "truncate -s 256M ~/file; dd if=$HOME/file of=/dev/null bs=64k"

// queue queues the steps, and after them an always() step that runs the last script.
func queue(r *fixture.Fixture, always string, steps ...string) sim.JobID {
	job := sim.NewScriptJob(steps...)
	job.Steps = append(job.Steps, sim.Step{Run: always + "\necho tidied $((6 * 7))", Always: true})
	return r.Service.QueueJob(job)
}

// wantRescued checks all that the guard promises.
func wantRescued(c container, id sim.JobID, limit int) sim.Job {
	r := c.r
	r.T.Helper()
	if report := assertRemoved(r, c.Container, 0, "completed"); report.MemoryKills != 1 || report.OOMKills != 0 {
		r.T.Errorf("the report is %+v, want one kill by the guard and none by the kernel", report)
	}
	job, prefix := r.AssertJobResult(id, sim.Failed), "##vso[task.logissue type=error]"
	if r.Agent.IsReal {
		prefix = "##[error]"
	} else if r.IsGitHub() {
		prefix = "::error::"
	}
	fixture.AssertContains(r.T, job.Log, prefix+"The job ran out of memory", fmt.Sprintf("limit is %d MiB", limit), "tidied 42")
	return job
}

// wantLost checks what the kernel does by itself.
func wantLost(c container, id sim.JobID) {
	r := c.r
	r.T.Helper()
	c.AssertExit(137)
	if _, err := c.ReadReport(); err == nil || r.Service.RecordCount() != 1 || strings.Contains(r.Service.Job(id).Log, "tidied 42") {
		r.T.Error("there is a report, a removal or an always() step, so this case does not need the guard")
	}
}

func wantUntouched(c container, id sim.JobID) {
	c.r.T.Helper()
	if report := assertRemoved(c.r, c.Container, 0, "completed"); report.MemoryKills+report.OOMKills != 0 {
		c.r.T.Errorf("the report is %+v, want no kill", report)
	}
	c.r.AssertJobResult(id, sim.Succeeded)
}

// withAndWithoutTheGuard runs a job that needs the guard.
func withAndWithoutTheGuard(t *testing.T, platform string, b box, always string, steps ...string) {
	t.Run("guarded", func(t *testing.T) {
		r := newFixture(t, platform)
		id := queue(r, always, steps...)
		wantRescued(b.start(r), id, limit)
	})
	t.Run("unguarded", func(t *testing.T) {
		r := newFixture(t, platform)
		id := queue(r, always, steps...)
		wantLost(b.start(r, guardOff), id)
	})
}

func TestOneProcessTakesTooMuch(t *testing.T) {
	// The earlier step's daemon is to live on, and be running again.
	withAndWithoutTheGuard(t, sim.PlatformGitHub, pod(limit), `echo >~/ask; read -r _ <~/answer`,
		`mkfifo ~/ask ~/answer; (read -r _ <~/ask; echo >~/answer) >/dev/null 2>&1 &`, take(2*limit))
}

func TestOneProcessTakesTooMuchBesideAFullCache(t *testing.T) {
	withAndWithoutTheGuard(t, sim.PlatformAzure, pod(limit), "", fillCache, take(2*limit))
}

func TestManyProcessesTakeTooMuchInTheHostsNamespace(t *testing.T) {
	withAndWithoutTheGuard(t, sim.PlatformAzure, pod(limit).inHostNamespace(), "",
		"for n in $(seq 32); do ("+hold(limit/8)+" &); done; sleep 900")
}

func TestTheDaemonOfAnEarlierStepTakesTooMuch(t *testing.T) {
	withAndWithoutTheGuard(t, sim.PlatformGitHub, pod(limit), "",
		"mkfifo ~/go; (read -r _ <~/go; "+take(2*limit)+") >/dev/null 2>&1 &", "echo >~/go; sleep 900")
}

func TestAVolumeInMemoryTakesTooMuch(t *testing.T) {
	withAndWithoutTheGuard(t, sim.PlatformGitHub, pod(limit), "sleep 1; rm /dev/shm/big", "dd if=/dev/zero of=/dev/shm/big bs=1M")
}

func TestAJobJustBelowTheMarginMayUseAnyAmountOfFileCache(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	// With the agent's own, it holds all but 12 MiB of what it may.
	id := queue(r, "", `cd /sys/fs/cgroup; size=$((180 - ($(cat memory.current) - $(sed -n 's/^file //p' memory.stat)) / 1048576))
		mkfifo ~/held; (dd if=/dev/zero bs=${size}M count=1 | { head -c 1 >~/held; sleep 900; }) >/dev/null 2>&1 &
		cat ~/held >/dev/null
		for n in 1 2; do `+fillCache+`; rm ~/file; done`)
	c := pod(limit).start(r)
	wantUntouched(c, id)
	if peak, _ := c.cost(); peak < limit-4 {
		t.Errorf("the cache never reached the limit: the peak is %d MiB", peak)
	}
}

func TestSwapCountsAsRoom(t *testing.T) {
	shell := func(script string) {
		if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
	}
	shell("fallocate -l 64M /swap; mkswap /swap; swapon /swap")
	t.Cleanup(func() { shell("swapoff /swap") })
	// It is less than the margin, so that nothing is swapped out and has to wait for the host's disk.
	b := pod(limit).with("memory.swap.max", mib(32))
	t.Run("a job that fits", func(t *testing.T) {
		r := newFixture(t, sim.PlatformGitHub)
		id := queue(r, "", take(limit-60))
		wantUntouched(b.start(r), id)
	})
	withAndWithoutTheGuard(t, sim.PlatformGitHub, b, "", take(2*limit))
}

func TestWhereTheKernelKillsOneProcessTheGuardKeepsOut(t *testing.T) {
	b := pod(limit).with("memory.oom.group", "0")
	for name, b := range map[string]box{"its own namespace": b, "the host's namespace": b.inHostNamespace()} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, sim.PlatformGitHub)
			latch := r.NewJobBarrier()
			id := queue(r, latch.Script(), take(2*limit))
			c := b.start(r)
			latch.WaitUntilReached()
			used := float64(c.number("cpu.stat", "usage_usec")) / 1e6
			latch.Release()
			report := assertRemoved(r, c.Container, 0, "completed")
			r.AssertJobResult(id, sim.Failed)
			if peak, cpu := c.cost(); report.OOMKills == 0 || report.MemoryKills != 0 || peak < limit-4 || peak > limit+4 || cpu < used-0.001 || cpu > used+0.5 {
				t.Errorf("the report is %+v, with %d MiB and %g s; the kernel counted %g s", report, peak, cpu, used)
			}
		})
	}
}

// These mostly sleep, so they run side by side.
func TestPastMemoryHigh(t *testing.T) {
	const high, hugePages = 384, "/sys/kernel/mm/transparent_hugepage/enabled"
	// With huge pages, a throttled job creeps on at a pace that differs from run to run.
	fixture.Must(t, os.WriteFile(hugePages, []byte("never"), 0))
	t.Cleanup(func() { fixture.Must(t, os.WriteFile(hugePages, []byte("always"), 0)) })
	b := box{cgroup: map[string]string{"memory.high": mib(high), "memory.swap.max": "0"}}
	run := func(name string, scenario func(*testing.T, *fixture.Fixture)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t, sim.PlatformGitHub)
			r.WaitTimeout = 10 * time.Minute // the kernel throttles onejob too
			scenario(t, r)
		})
	}
	run("a stall is ended", func(t *testing.T, r *fixture.Fixture) {
		id := queue(r, "", take(3*high))
		c := b.start(r)
		wantRescued(c, id, high)
		if took := c.WaitForExit().Time.Sub(c.StartedAt); took < 25*time.Second {
			t.Errorf("the step was killed within %s", took)
		}
	})
	run("also where the kernel counts no pressure", func(_ *testing.T, r *fixture.Fixture) {
		id := queue(r, "", take(3*high))
		wantRescued(b.with("cgroup.pressure", "0").start(r), id, high)
	})
	run("unguarded, it goes on", func(t *testing.T, r *fixture.Fixture) {
		id := queue(r, "", take(3*high))
		c := b.start(r, guardOff)
		r.WaitUntil("the step to start", func() bool { return len(r.Service.Job(id).StepsRun) > 0 })
		for end := time.Now().Add(r.WaitTimeout); c.number("memory.pressure", "total=") < 45e6 && time.Now().Before(end); {
			time.Sleep(time.Second)
		}
		if used := c.number("memory.current", "") >> 20; r.Service.Job(id).Finished || used < high {
			t.Errorf("the job has not stalled: it has %d MiB", used)
		}
	})
	run("a job that still gets on is left alone", func(t *testing.T, r *fixture.Fixture) {
		latch := r.NewJobBarrier()
		id := queue(r, "", "dd if=/dev/zero of=/dev/shm/big bs=1M count=64\n"+latch.Script()+"\nsleep 5; rm /dev/shm/big")
		c := b.start(r)
		latch.WaitUntilReached()
		held := c.number("memory.current", "") - c.number("memory.stat", "\ninactive_file") - c.number("memory.stat", "\nactive_file")
		fixture.Must(t, os.WriteFile(c.group+"/memory.high", fmt.Append(nil, held-held/50), 0))
		latch.Release()
		wantUntouched(c, id)
	})
}

// The guest's clock counts instructions, so this is the same on any host. The benchmark has the cost in real time.
func TestTheGuardCostsLittleFarFromTheLimit(t *testing.T) {
	const period = 3 * time.Second
	r := newFixture(t, sim.PlatformGitHub)
	id, latch := r.QueueBlockedJob()
	c := pod(1024).start(r)
	latch.WaitUntilReached()
	threads := fmt.Sprintf("/proc/%d/task/*/schedstat", c.WaitForProcess("onejob").PID)
	used := func() (total time.Duration) {
		files, _ := filepath.Glob(threads)
		for _, file := range files {
			text, _ := os.ReadFile(file)
			var ran time.Duration
			_, err := fmt.Sscan(string(text), &ran)
			fixture.Must(t, err)
			total += ran
		}
		return total
	}
	time.Sleep(period) // for the work of starting to end
	before := used()
	time.Sleep(period)
	percent := 100 * (used() - before).Seconds() / period.Seconds()
	if t.Logf("onejob took %.3f %% of a core", percent); percent == 0 || percent > 0.5 {
		t.Error("it must keep looking, and take under 0.5 %")
	}
	latch.Release()
	wantUntouched(c, id)
}

func TestAStartedEngine(t *testing.T) {
	const limit = 512
	fixture.Must(t, os.MkdirAll("/etc/docker", 0o755))
	fixture.Must(t, os.WriteFile("/etc/docker/daemon.json", []byte(`{"storage-driver": "vfs", "bridge": "none", "iptables": false}`), 0o644))
	start := func(t *testing.T, b box, env ...string) (container, sim.JobID) {
		r := newFixture(t, sim.PlatformGitHub)
		// An earlier step's container, as a job's service is, must live on.
		id := queue(r, "docker exec service /bin/busybox true", `tar -C / -c bin/busybox | docker import - busybox
			docker run --detach --rm --name service --network host busybox /bin/busybox sleep 900`,
			"docker exec service /bin/busybox "+take(2*limit))
		b.privileged = true
		return b.start(r, append(env, "ONEJOB_DOCKER=start", "ONEJOB_USER=runner", "DOCKER_HOST=unix:///run/docker.sock")...), id
	}
	for name, b := range map[string]box{"its own namespace": pod(limit), "the host's namespace": pod(limit).inHostNamespace()} {
		t.Run(name, func(t *testing.T) {
			c, id := start(t, b)
			wantRescued(c, id, limit)
			if peak, _ := c.cost(); peak < limit-64 {
				t.Errorf("a peak of %d MiB leaves out the engine's container", peak)
			}
		})
	}
	t.Run("unguarded, in the host's namespace", func(t *testing.T) { wantLost(start(t, pod(limit).inHostNamespace(), guardOff)) })
}

func TestTheRealRunnerSurvivesAStepThatTakesTooMuch(t *testing.T) {
	const limit = 512
	if os.Getenv(harness.AgentDirVariable) == "" {
		t.Skip("needs a real runner: make test-real")
	}
	r := newFixture(t, sim.PlatformGitHub)
	id := queue(r, "", take(2*limit))
	t.Log(wantRescued(pod(limit).start(r), id, limit).Log)
}

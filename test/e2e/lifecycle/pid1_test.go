package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// daemon leaves the job's session, and sheds the variable by which the worker finds leftovers.
const daemon = "env -i setsid sleep 600"

// replaceListener puts a script in the listener's place.
func replaceListener(r *fixture.Fixture, script string) {
	r.T.Helper()
	r.RequireFakeAgent()
	if err := os.Rename(r.WriteScript("listener", script), r.Agent.ListenerPath()); err != nil {
		r.T.Fatal(err)
	}
}

// untilOutput waits for a whole line, where a part of one might be in onejob's own log.
func untilOutput(r *fixture.Fixture, c *fixture.Container, text string) {
	r.T.Helper()
	r.PollUntil("the line "+text, func() bool {
		return slices.ContainsFunc(c.Lines(), func(line harness.Line) bool { return line.Text == text })
	})
}

// field reads one field of a process's status; "?" once it has gone.
func field(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		if value, found := strings.CutPrefix(line, name+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return "?"
}

func oomScore(t *testing.T, pid int) int {
	t.Helper()
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
	score, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return score
}

// makeOrphans returns when all its orphans have ended, as each holds the pipe.
const makeOrphans = `i=0; while [ $((i+=1)) -le 50 ]; do (true &); done | cat`

func zombies(c *fixture.Container) int {
	return len(slices.DeleteFunc(c.ListProcesses(), func(p harness.Process) bool { return !p.IsZombie }))
}

func TestOrphansAreReaped(t *testing.T) {
	runTable(t, map[string]bool{"as PID 1": false, "as a subreaper": true}, func(_ *testing.T, r *fixture.Fixture, notPID1 bool) {
		spec := r.NewSpec("AGENT_ALLOW_RUNASROOT=1", "RUNNER_ALLOW_RUNASROOT=1")
		spec.NotPID1 = notPID1
		b := runBusy(r, spec, makeOrphans)
		r.PollUntil("the zombies to be reaped", func() bool { return zombies(b.Container) == 0 })
		b.finishJob(r)
	})
}

func TestTheZombieCountSeesAnInitThatDoesNotReap(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	latch := r.NewJobBarrier()
	c := r.Run(harness.Spec{Command: []string{"/bin/sh", "-c", "(" + latch.Script() + "; " + makeOrphans + ") & exec sleep 600"}, Env: r.Agent.Env()})
	c.WaitForProcess("sleep")
	latch.Release()
	r.PollUntil("zombies to pile up", func() bool { return zombies(c) >= 50 })
}

func TestOutsidePID1ItEndsItsOwnDaemonsAndNobodyElses(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		// The namespace keeps a mistake from reaching anything but the bystander.
		spec := r.NewSpec()
		const script = `tail -f /dev/null & "$0" & wait $!; echo "onejob ended with $?"; wait`
		spec.Command = []string{"/bin/sh", "-c", script, spec.Command[0]}
		b := runBusy(r, spec, "(trap '' TERM; "+daemon+" >/dev/null 2>&1 &)")
		b.WaitForProcess("sleep")
		b.barrier.Release()
		b.WaitForLine("onejob ended with 0")
		r.AssertJobResult(b.job, sim.Succeeded)
		r.AssertPool()
		assertEqual(t, "daemons", len(b.FindProcesses("sleep")), 0)
		assertEqual(t, "bystanders", len(b.FindProcesses("tail")), 1)
	})
}

func TestTheListenerStartsWithCleanSignalsAndAHigherOOMScore(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	replaceListener(r, "exec sleep 600")
	spec := r.NewSpec()
	spec.Command = []string{"/bin/sh", "-c", `trap '' HUP INT QUIT PIPE TERM USR1 TSTP TTIN TTOU URG PROF 34 35 64; exec "$0"`, spec.Command[0]}
	c := r.Run(spec)
	listener := c.WaitForProcess("sleep")
	for _, set := range []string{"SigIgn", "SigBlk"} {
		assertEqual(t, set, field(listener.PID, set), strings.Repeat("0", 16))
	}
	inherited := oomScore(t, os.Getpid())
	assertEqual(t, "the listener's OOM score", oomScore(t, listener.PID), min(max(inherited, 0)+250, 1000))
	r.PollUntil("onejob to keep its own OOM score", func() bool { return oomScore(t, c.PID()) == inherited })
	c.Signal(sigINT)
	assertRemoved(r, c, 0, "stopped")
}

func TestADaemonHoldingTheListenersPipesDelaysNothing(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		// The stand-in takes its part from its name, and its root from its directory.
		moved := filepath.Join(r.Agent.Dir, "bin.1.0.0")
		if err := errors.Join(os.Rename(filepath.Dir(r.Agent.ListenerPath()), moved), os.Mkdir(filepath.Dir(r.Agent.ListenerPath()), 0o755)); err != nil {
			t.Fatal(err)
		}
		replaceListener(r, "("+daemon+" &); exec "+filepath.Join(moved, r.Agent.ListenerName())+` "$@"`)
		b := startBusy(r, "")
		b.WaitForProcess("sleep")
		assertEqual(t, "the reported result", b.finishJob(r).Job.Result, "Succeeded")
	})
}

func TestBrokenOutputPreventsNeitherTheJobNorTheStop(t *testing.T) {
	runTable(t, map[string]bool{"blocked": false, "closed": true}, func(t *testing.T, r *fixture.Fixture, closed bool) {
		r.SetBehaviors(behavior.FloodAt(behavior.Listening, 2<<20), behavior.ScaleTime(0.02))
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _, _ = reader.Close(), writer.Close() }()
		if closed {
			_ = reader.Close()
		}
		spec := r.NewSpec()
		spec.Stdout, spec.Stderr = writer, writer
		b := runBusy(r, spec, "")
		b.Signal(sigINT)
		report := assertRemoved(r, b.Container, 130, "cancelled")
		assertInterrupted(r, b.job)
		if report.DroppedOutputBytes < 1<<20 {
			t.Errorf("%d bytes of 2 MiB are reported as dropped", report.DroppedOutputBytes)
		}
	})
}

func TestARunNeedsNoStandardDescriptors(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		spec := r.NewSpec()
		spec.Command = []string{"/bin/sh", "-c", `exec "$0" <&- >&- 2>&-`, spec.Command[0]}
		runBusy(r, spec, "").finishJob(r)
	})
}

func TestOneTERMIsHeardInAStormOfOtherSignals(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.StartIdle(longStopTimeout)
		noise := []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGCHLD, syscall.SIGPIPE}
		for i := range 20_000 {
			c.Signal(noise[i%len(noise)])
			if i == 10_000 {
				c.Signal(sigTERM)
			}
		}
		assertRemoved(r, c, 0, "stopped")
		assertEqual(t, "the log has the exit", slices.Contains(c.Phases(), "exit"), true)
	})
}

func TestAStormOfTERMsDoesNotHurryAJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "", longStopTimeout)
		for range 5_000 {
			b.Signal(sigTERM)
			b.Signal(syscall.SIGHUP)
		}
		b.finishJob(r)
	})
}

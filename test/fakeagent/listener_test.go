package main_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

var fast = behavior.ScaleTime(0.001)

// register gives the bare listener. It is not PID 1, so its worker can outlive it.
func register(r *fixture.Fixture, env ...string) harness.Spec {
	r.T.Helper()
	spec, err := harness.NewBareListenerSpec(context.Background(), r.Service, r.Agent, "a1")
	if err != nil {
		r.T.Fatal(err)
	}
	spec.NotPID1, spec.Env = true, append(spec.Env, env...)
	return spec
}

func byPlatform[T any](r *fixture.Fixture, github, azure T) T {
	if r.IsGitHub() {
		return github
	}
	return azure
}

func TestWholeJob(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		id := r.Service.QueueJob(sim.JobSpec{Steps: []sim.Step{
			{Run: `echo "seen=$INHERITED,$ACTIONS_RUNNER_INPUT_JITCONFIG."`}, {Run: "exit 3"}, {Run: "true"}, {Run: "true", Always: true},
		}})
		c := r.Run(register(r, "INHERITED=yes"))
		c.AssertExit(0)

		job := r.AssertJobResult(id, sim.Failed)
		if !slices.Equal(job.StepsRun, []int{0, 1, 3}) || !strings.Contains(job.Log, "seen=yes,.") {
			t.Errorf("steps %v, log %q", job.StepsRun, job.Log)
		}
		lines := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ: Listening for Jobs\n.*Z: Running job: build\n.*Z: Job build completed with result: Failed$`)
		if !lines.MatchString(c.Output()) {
			t.Error("the three lines of a run are missing")
		}
		if logs, _ := filepath.Glob(filepath.Join(r.Agent.Dir, "_diag", "Worker_*.log")); len(logs) != 1 {
			t.Errorf("worker logs: %q", logs)
		}
		r.AssertPool(byPlatform(r, nil, []string{"a1"})...)
		if n := r.Service.Counters().CountAdminCalls(); n != 0 {
			t.Errorf("%d calls were put down to a supervisor", n)
		}
	})
}

func TestSignalsWhileIdle(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 0, syscall.SIGTERM: 143, syscall.SIGUSR1: 138} {
		t.Run(signal.String(), func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				c := r.Run(register(r))
				c.WaitForLine("Listening for Jobs")
				c.Signal(signal)
				c.AssertExit(code)
				tidy := signal == syscall.SIGINT || signal == syscall.SIGTERM && r.IsGitHub()
				if record := r.Service.Records()[0]; record.Online == tidy {
					t.Errorf("online = %t afterwards", record.Online)
				}
			})
		})
	}
}

func TestSIGINTCancelsTheJobAndSkipsAlways(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		id, latch := r.QueueBlockedJob(sim.Step{Run: "true", Always: true})
		c := r.Run(register(r))
		latch.WaitUntilReached()
		sent := time.Now()
		c.Signal(syscall.SIGINT)
		if took := c.AssertExit(0).Time.Sub(sent); took < 150*time.Millisecond {
			t.Errorf("took %v: the step's child should have held it until the scaled SIGTERM", took)
		}
		c.WaitForLine("completed with result: Canceled")
		if job := r.AssertJobResult(id, byPlatform(r, sim.Failed, sim.Canceled)); !job.Interrupted || len(job.StepsRun) != 1 {
			t.Errorf("job: %+v", job)
		}
	})
}

func TestServiceCancelRunsAlways(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(fast)
		id, latch := r.QueueBlockedJob(sim.Step{Run: "true"}, sim.Step{Run: "true", Always: true})
		c := r.Run(register(r))
		latch.WaitUntilReached()
		r.Service.CancelJob(id)
		c.AssertExit(0)
		if job := r.AssertJobResult(id, sim.Canceled); !slices.Equal(job.StepsRun, []int{0, 2}) {
			t.Errorf("steps %v", job.StepsRun)
		}
	})
}

func TestWorkerOutlivesItsListener(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
		id, latch := r.QueueBlockedJob()
		c := r.Run(register(r))
		latch.WaitUntilReached()
		c.Signal(syscall.SIGKILL)
		c.AssertExit(137)
		latch.Release()
		r.AssertJobResult(id, sim.Succeeded)
	})
}

func TestAzureLeavesAKilledWorkersJobUnreported(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	id, latch := r.QueueBlockedJob()
	c := r.Run(register(r))
	latch.WaitUntilReached()
	c.SignalProcess(r.Agent.WorkerName(), syscall.SIGKILL)
	c.AssertExit(0)
	c.WaitForLine("completed with result: Failed")
	if job := r.Service.Job(id); job.Finished {
		t.Errorf("job: %+v", job)
	}
}

func TestAzureAsksTheServiceBeforeItCancels(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.SetBehaviors(behavior.ScaleTime(0.02))
	r.Service.SetSwitches(func(s *sim.Switches) { s.ShutdownFailsJob = true })
	id, latch := r.QueueBlockedJob()
	c := r.Run(register(r))
	latch.WaitUntilReached()
	gate := r.Service.BlockRequest(sim.OpFeatureFlag, sim.Before)
	c.Signal(syscall.SIGINT)
	r.WaitForBlockedRequest(gate)
	gate.Release()
	c.AssertExit(0)
	if job := r.AssertJobResult(id, sim.Failed); !job.Interrupted {
		t.Errorf("job: %+v", job)
	}
}

func TestListenerReportsAKilledWorker(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeadWorkerReported = true })
		id, latch := r.QueueBlockedJob()
		c := r.Run(register(r))
		latch.WaitUntilReached()
		c.SignalProcess(r.Agent.WorkerName(), syscall.SIGKILL)
		c.AssertExit(0)
		r.AssertJobResult(id, sim.Failed)
	})
}

func TestKilledContainerLosesItsJobAfterTheLag(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		const lag = 200 * time.Millisecond
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout, s.SessionLifetime = lag, lag })
		id, latch := r.QueueBlockedJob()
		spec := register(r)
		spec.NotPID1 = false
		c := r.Run(spec)
		latch.WaitUntilReached()
		killed := time.Now()
		c.Kill()
		if job := r.AssertJobResult(id, sim.Abandoned); !job.Lost || job.FinishedAt.Sub(killed) < lag {
			t.Errorf("job: %+v", job)
		}
		r.WaitUntil("the session to expire", func() bool { return !r.Service.Records()[0].Online })
	})
}

func TestStaleSessionConflicts(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(fast, behavior.CrashAt(behavior.Listening).LimitToLaunches(1))
		spec := register(r)
		r.Run(spec).AssertExit(137)
		second := r.Run(spec)
		second.AssertExit(byPlatform(r, 5, 1))
		if n := strings.Count(second.Output(), "already exists."); n != 8 || len(r.Agent.ReadLaunches("run")) != 2 {
			t.Errorf("%d conflicts in %d launches, want 8 in 2", n, len(r.Agent.ReadLaunches("run")))
		}
	})
}

func TestDeletedWhileIdle(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.Run(register(r))
		c.WaitForLine("Listening for Jobs")
		r.Service.DeleteRecord(r.WaitForOnlineAgent().ID)
		c.AssertExit(byPlatform(r, 0, 2))
	})
}

func TestRecoversFromARefusingBroker(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(fast)
		spec := register(r)
		outage := r.Service.RefuseConnections(sim.AllBroker)
		c := r.Run(spec)
		if !c.WaitForLine("connect error").IsStderr {
			t.Error("the error is not on stderr")
		}
		outage.Clear()
		c.WaitForLine("reconnected.")
		r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob("true")), sim.Succeeded)
	})
}

func TestFaultReachesAnOpenPoll(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.Run(register(r))
		r.WaitUntil("a poll", func() bool { return r.Service.Counters().Listener[sim.OpPoll] > 0 })
		r.Service.InjectFault(sim.Fault{On: sim.OpPoll, Do: sim.RespondStatus(401)})
		c.AssertExit(byPlatform(r, 1, 2))
	})
}

func TestGitHubGivesUpOnTheTenthPollError(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
	r.SetBehaviors(behavior.ScaleTime(0.00001))
	r.Service.InjectFault(sim.Fault{On: sim.OpPoll, Do: sim.RespondStatus(503)})
	c := r.Run(register(r))
	c.AssertExit(2)
	if n := strings.Count(c.Output(), "connect error"); n != 1 {
		t.Errorf("%d error lines, want 1", n)
	}
}

func TestGitHubVersionRefused(t *testing.T) {
	t.Parallel()
	for optIn, code := range map[string]int{"": 1, "1": 7} {
		r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
		r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
		c := r.Run(register(r, "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE="+optIn))
		c.AssertExit(code)
		c.WaitForLine("Listening for Jobs")
	}
}

func TestAzureStrandsASecondJob(t *testing.T) {
	t.Parallel()
	for _, race := range []bool{true, false} {
		r := fixture.New(t, sim.PlatformAzure, sim.Options{})
		r.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace = race })
		r.Service.QueueJob(sim.NewScriptJob("true"))
		second := r.Service.QueueJob(sim.NewScriptJob("true"))
		r.Run(register(r)).AssertExit(0)
		if job := r.Service.Job(second); job.Stranded != race || job.Acquired || r.Service.Records()[0].Busy != race {
			t.Errorf("race %t: %+v", race, job)
		}
	}
}

func TestUpdaterOutlivesTheListener(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 50*time.Millisecond).LimitToLaunches(1))
		id := r.Service.QueueJob(sim.NewScriptJob("true"))
		spec := register(r)
		// The updater holds the listener's stdout, so cat ends only when both have.
		wrapped := spec
		wrapped.Command = append([]string{"sh", "-c", `{ "$@"; echo "exit $?"; } | cat`, "sh"}, spec.Command...)
		first := r.Run(wrapped)
		first.WaitForLine("exit 4")
		first.WaitForExit()
		if markers, _ := filepath.Glob(filepath.Join(r.Agent.Dir, byPlatform(r, "update.finished", "_diag/SelfUpdate-*.log.succeed"))); len(markers) != 1 {
			t.Errorf("markers: %q", markers)
		}
		if target, _ := os.Readlink(filepath.Join(r.Agent.Dir, "bin")); !strings.HasSuffix(target, ".1") {
			t.Errorf("bin points at %q", target)
		}
		r.Run(spec).AssertExit(0)
		r.AssertJobResult(id, sim.Succeeded)
	})
}

func TestOutputBehaviors(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.UseGermanLocale(), behavior.EnableTrace(), behavior.FloodAt(behavior.WorkerSpawned, 1<<20), behavior.ExitAt(behavior.JobDone, 2))
		r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Run(register(r))
		c.AssertExit(2)
		if n := strings.Count(c.Output(), "build wird ausgeführt"); n != 2 || c.OutputBytes() < 1<<20 {
			t.Errorf("%d start lines in %d bytes", n, c.OutputBytes())
		}
	})
}

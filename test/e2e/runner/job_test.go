package runner_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// inEachImage runs a scenario with and without the variables of GitHub's image. The runner needs a core to start and
// to cancel in time, so the scenarios take turns.
func inEachImage(t *testing.T, scenario func(t *testing.T, r *fixture.Fixture, env []string)) {
	t.Run("plain", func(t *testing.T) { scenario(t, newFixture(t), nil) })
	t.Run("GitHub's variables", func(t *testing.T) { scenario(t, newFixture(t), imageVariables) })
}

func TestOneJob(t *testing.T) {
	inEachImage(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		c := r.Start(env...)
		c.WaitForPhase("idle")
		job := r.Service.QueueJob(sim.JobSpec{Name: "compile", Steps: []sim.Step{{Run: "echo $((6 * 7)) widgets"}}})
		report := assertRemoved(r, c, 0, "completed")

		fixture.AssertContains(t, r.AssertJobResult(job, sim.Succeeded).Log, "42 widgets")
		if report.Job.Name != "compile" || report.Job.Result != "Succeeded" {
			t.Errorf("the report's job is %+v, want compile and Succeeded", report.Job)
		}
		if got, want := strings.Join(c.Phases(), " "), "register connect idle busy finish remove exit"; got != want {
			t.Errorf("the phases are %q, want %q", got, want)
		}
		if traced := strings.Contains(c.Output(), "[WORKER "); traced != (env != nil) {
			t.Errorf("the worker's log is in the output: %t, with the variables %q", traced, env)
		}
	})
}

func TestAStopWhileIdle(t *testing.T) {
	inEachImage(t, func(_ *testing.T, r *fixture.Fixture, env []string) {
		c := r.Start(env...)
		c.WaitForPhase("idle")
		dockerStop(c)
		assertRemoved(r, c, 0, "stopped")
	})
}

func TestAStopInMidJob(t *testing.T) {
	inEachImage(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		id, latch := r.QueueBlockedJob(sim.Step{Run: "true"})
		c := r.Start(env...)
		latch.WaitUntilReached()
		dockerStop(c)
		assertRemoved(r, c, 143, "cancelled")

		// The runner reports its own shutdown as a failure.
		if job := r.AssertJobResult(id, sim.Failed); !job.Interrupted || job.Lost || slices.Contains(job.StepsRun, 1) {
			t.Errorf("interrupted=%t lost=%t steps=%v, want a reported shutdown in the first step", job.Interrupted, job.Lost, job.StepsRun)
		}
		fixture.AssertContains(t, r.Service.Job(id).Log, "##[error]onejob is cancelling this job", "ONEJOB_STOP_TIMEOUT (10s)")
	})
}

func TestADrain(t *testing.T) {
	inEachImage(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		id, latch := r.QueueBlockedJob(sim.Step{Run: "true"})
		c := r.Start(append([]string{"ONEJOB_STOP_TIMEOUT=10m"}, env...)...)
		latch.WaitUntilReached()
		c.Signal(syscall.SIGTERM)
		c.WaitForLine("stop requested")
		latch.Release()
		assertRemoved(r, c, 0, "completed")

		if job := r.AssertJobResult(id, sim.Succeeded); !slices.Equal(job.StepsRun, []int{0, 1}) {
			t.Errorf("the steps that ran are %v, want both", job.StepsRun)
		}
	})
}

// dockerStop sends TERM, and KILL ten seconds later.
func dockerStop(c *fixture.Container) {
	c.Signal(syscall.SIGTERM)
	defer time.AfterFunc(10*time.Second, c.Kill).Stop()
	c.WaitForExit()
}

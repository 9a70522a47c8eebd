// Package lifecycle tests the phases of one run, from registration to exit, with the built binary as PID 1.
package lifecycle

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// longStopTimeout prevents the grace period from expiring on a slow machine.
const longStopTimeout = "ONEJOB_STOP_TIMEOUT=5m"

func newFixture(t *testing.T, platform string) *fixture.Fixture {
	return fixture.NewParallel(t, platform).DisableAutoRemove()
}

func forEachPlatform(t *testing.T, scenario func(*testing.T, *fixture.Fixture)) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) { scenario(t, r.DisableAutoRemove()) })
}

// runTable runs a scenario for each case on both services.
func runTable[Case any](t *testing.T, cases map[string]Case, scenario func(*testing.T, *fixture.Fixture, Case)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) { scenario(t, r, c) }) })
	}
}

// runTableOn runs a scenario for each case on one service.
func runTableOn[Case any](t *testing.T, platform string, cases map[string]Case, scenario func(*testing.T, *fixture.Fixture, Case)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { scenario(t, newFixture(t, platform), c) })
	}
}

// startIdle calls StartIdle, and also returns the idle agent's record.
func startIdle(r *fixture.Fixture, env ...string) (*fixture.Container, sim.Record) {
	r.T.Helper()
	return r.StartIdle(env...), r.WaitForOnlineAgent()
}

// busyContainer is a container whose job is blocked at a barrier.
type busyContainer struct {
	*fixture.Container
	job     sim.JobID
	barrier *fixture.JobBarrier
}

// startBusy runs a job whose first step is prelude and then the barrier, and whose second step does nothing.
func startBusy(r *fixture.Fixture, prelude string, env ...string) busyContainer {
	r.T.Helper()
	return runBusy(r, r.NewSpec(env...), prelude)
}

func runBusy(r *fixture.Fixture, spec harness.Spec, prelude string) busyContainer {
	r.T.Helper()
	latch := r.NewJobBarrier()
	job := r.Service.QueueJob(sim.NewScriptJob(prelude+"\n"+latch.Script(), "true"))
	c := r.Run(spec)
	latch.WaitUntilReached()
	return busyContainer{c, job, latch}
}

// finishJob releases the barrier, and checks that the job and the run succeed.
func (b busyContainer) finishJob(r *fixture.Fixture) harness.Report {
	r.T.Helper()
	b.barrier.Release()
	return assertCompleted(r, b.Container, b.job)
}

// runJob runs onejob from start to exit around a job that does nothing.
func runJob(r *fixture.Fixture, env ...string) (*fixture.Container, harness.Report) {
	r.T.Helper()
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start(env...)
	return c, assertCompleted(r, c, job)
}

// requestStop sends a stop signal, and returns once onejob has logged it.
func requestStop(c *fixture.Container, signal syscall.Signal) {
	c.Signal(signal)
	c.WaitForLine("stop requested")
}

func assertEqual[T comparable](t testing.TB, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, want %v", what, got, expected)
	}
}

// assertReport checks the exit code, and the report's exit code, outcome and registration.
func assertReport(r *fixture.Fixture, c *fixture.Container, code int, outcome, registration string) harness.Report {
	r.T.Helper()
	c.AssertExit(code)
	report := c.WaitForReport()
	assertEqual(r.T, "the report's exit code", report.ExitCode, code)
	assertEqual(r.T, "the report's outcome", report.Outcome, outcome)
	assertEqual(r.T, "the report's registration", report.Registration, registration)
	assertEqual(r.T, "second jobs", r.Service.Counters().SecondJobs, 0)
	return report
}

func assertRemoved(r *fixture.Fixture, c *fixture.Container, code int, outcome string) harness.Report {
	r.T.Helper()
	report := assertReport(r, c, code, outcome, "removed")
	r.AssertPool()
	return report
}

func assertCompleted(r *fixture.Fixture, c *fixture.Container, job sim.JobID) harness.Report {
	r.T.Helper()
	report := assertRemoved(r, c, 0, "completed")
	r.AssertJobResult(job, sim.Succeeded)
	return report
}

// assertLeftBehind checks that the one record is still there, and that both the report and the log name it.
func assertLeftBehind(r *fixture.Fixture, c *fixture.Container, code int, outcome string) {
	r.T.Helper()
	report := assertReport(r, c, code, outcome, "left")
	r.AssertPool(report.Agent.Name)
	if !slices.Equal(report.LeftBehind, []harness.Registration{report.Agent}) {
		r.T.Errorf("left behind %v, want %v", report.LeftBehind, report.Agent)
	}
	fixture.AssertContains(r.T, c.WaitForLine("may be left behind").Text, report.Agent.Name)
}

// assertInterrupted checks that the worker reported the cancellation to the service, and started no later step.
func assertInterrupted(r *fixture.Fixture, id sim.JobID) {
	r.T.Helper()
	result := sim.Canceled
	if r.IsGitHub() {
		result = sim.Failed // how its runner reports a shutdown
	}
	job := r.AssertJobResult(id, result)
	if !job.Interrupted || job.Lost || slices.Contains(job.StepsRun, 1) {
		r.T.Errorf("interrupted=%t lost=%t steps=%v, want a reported shutdown in the first step", job.Interrupted, job.Lost, job.StepsRun)
	}
}

// waitForRequests waits until onejob itself has made n requests of a kind.
func waitForRequests(r *fixture.Fixture, op sim.Op, n int) {
	r.T.Helper()
	r.WaitUntil("requests to "+string(op), func() bool { return r.Service.Counters().Supervisor[op] >= n })
}

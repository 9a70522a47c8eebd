// Package runner_test runs the main job on GitHub's real runner, with the built binary as PID 1.
package runner_test

import (
	"os"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// imageVariables are set in GitHub's own image.
var imageVariables = []string{"ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1", "RUNNER_MANUALLY_TRAP_SIG=1"}

func newFixture(t testing.TB) *fixture.Fixture {
	t.Helper()
	if os.Getenv(harness.AgentDirVariable) == "" {
		t.Skip("needs a real runner: make test-runner")
	}
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
	r.WaitTimeout = 2 * time.Minute
	r.DisableAutoRemove()
	return r
}

func assertRemoved(r *fixture.Fixture, c *fixture.Container, code int, outcome string) harness.Report {
	r.T.Helper()
	c.AssertExit(code)
	report := c.WaitForReport()
	if report.Outcome != outcome || report.Registration != "removed" || report.Registrations != 1 || report.Relaunches != 0 {
		r.T.Errorf("the report is %+v, want %s, with one listener and its registration removed", report, outcome)
	}
	r.AssertPool()
	return report
}

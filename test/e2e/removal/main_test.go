// Package removal tests that registrations are removed or reported despite gateway errors, revoked tokens and restarts.
package removal

import (
	"os"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
)

// TestMain isolates the network, because some tests use host names that must not resolve.
func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

// assertExit checks the exit code and the report's registration field.
func assertExit(r *fixture.Fixture, c *fixture.Container, code int, registration string) harness.Report {
	r.T.Helper()
	c.AssertExit(code)
	report := c.WaitForReport()
	if report.Registration != registration {
		r.T.Errorf("the report is %+v, want the registration %s", report, registration)
	}
	return report
}

func stopAndAssertExit(r *fixture.Fixture, c *fixture.Container, code int, registration string) harness.Report {
	r.T.Helper()
	c.Signal(syscall.SIGTERM)
	return assertExit(r, c, code, registration)
}

// assertLeftBehindMatchesPool checks that the report names exactly the records in the pool.
func assertLeftBehindMatchesPool(r *fixture.Fixture, report harness.Report) {
	r.T.Helper()
	var names []string
	for _, left := range report.LeftBehind {
		names = append(names, left.Name)
	}
	r.AssertPool(names...)
}

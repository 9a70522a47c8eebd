// Package repeat tests a container that serves job after job.
package repeat

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

const repeat = "ONEJOB_REPEAT=true"

// forEachNameMode runs a scenario on Azure, with new names and with a fixed one.
func forEachNameMode(t *testing.T, scenario func(t *testing.T, r *fixture.Fixture, name string)) {
	t.Parallel()
	for title, name := range map[string]string{"random": "ONEJOB_NAME", "fixed": "ONEJOB_NAME=standing"} {
		t.Run(title, func(t *testing.T) { scenario(t, fixture.NewRepeat(t, sim.PlatformAzure), name) })
	}
}

// getReports returns the reports in the log so far.
func getReports(c *fixture.Container) (all []harness.Report) {
	for _, line := range c.Lines() {
		var entry struct{ Report *harness.Report }
		if json.Unmarshal([]byte(line.Text), &entry) == nil && entry.Report != nil {
			all = append(all, *entry.Report)
		}
	}
	return all
}

// assertRuns checks each report's outcome and registration, given as "completed/removed".
func assertRuns(t *testing.T, c *fixture.Container, want ...string) {
	t.Helper()
	var got []string
	for _, report := range getReports(c) {
		got = append(got, report.Outcome+"/"+report.Registration)
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the runs were %q, want %q", got, want)
	}
}

// getExpectedRunSummary returns the assertRuns entry for a completed job that is not the last.
func getExpectedRunSummary(r *fixture.Fixture) string {
	if r.IsGitHub() {
		return "completed/removed"
	}
	return "completed/kept"
}

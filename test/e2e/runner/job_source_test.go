package runner_test

import (
	"os"
	"path/filepath"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestTheReportSaysWhereTheJobCameFrom(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.Service.QueueJob(sim.NewScriptJob("true"))
	assertRemoved(r, r.Start(imageVariables...), 0, "completed")
	report, err := os.ReadFile(filepath.Join(r.Agent.Home, "report.json"))
	fixture.Must(t, err)
	fixture.AssertContains(t, string(report), `"repository":"acme/widgets","workflow":"ci"`, `/acme/widgets/actions/runs/1"`, `"cpu_seconds":`)
}

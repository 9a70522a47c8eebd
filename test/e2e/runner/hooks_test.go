package runner_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestTheManualsHooks(t *testing.T) {
	r := newFixture(t)
	page, err := os.ReadFile("../../../docs/hooks.md")
	fixture.Must(t, err)
	example := func(name string) string {
		script, err := os.ReadFile("../../../docs/examples/hooks/" + name)
		fixture.Must(t, err)
		fixture.AssertContains(t, string(page), string(script))
		return r.WriteScript(name, string(script))
	}
	reports := filepath.Join(r.Agent.Home, "runs.jsonl")
	env := []string{
		"ONEJOB_BEFORE_HOOK=" + example("before.sh"), "ONEJOB_AFTER_HOOK=" + example("after.sh"), "REPORTS_FILE=" + reports,
		"ACTIONS_RUNNER_HOOK_JOB_STARTED=" + example("job-started.sh"), "ACTIONS_RUNNER_HOOK_JOB_COMPLETED=" + example("job-completed.sh"),
	}
	wantReport := func(outcome string) {
		kept, err := os.ReadFile(reports)
		fixture.Must(t, err)
		fixture.AssertContains(t, string(kept), `{"outcome":"`+outcome)
	}

	r.Start(slices.Concat(env, []string{"NEEDED_MIB=999999999999"})...).AssertStartFails(64, "MiB of disk are free")
	wantReport("")

	job := r.Service.QueueJob(sim.NewScriptJob(`test -d "$CACHE_DIR" && echo "in $CACHE_DIR"`))
	assertRemoved(r, r.Start(slices.Concat(env, []string{"NEEDED_MIB=1"})...), 0, "completed")
	fixture.AssertContains(t, r.AssertJobResult(job, sim.Succeeded).Log, "/caches/acme/widgets", "The cache holds")
	wantReport("completed")
}

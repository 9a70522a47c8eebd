package status

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestTheStatusAndTheReportSayWhichJobItWasAndWhatItCost(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const used = 48 << 20
		at, latch := fixture.NewListenAddress(), r.NewJobBarrier()
		c := r.Run(r.NewCgroup("memory", 2<<30).ApplyTo(r.NewSpecWithSocket("ONEJOB_LISTEN=" + at)))
		c.WaitForPhase("idle")
		// Another container that shares the folder has begun a job too.
		other := "[2999-01-01 00:00:00Z INFO Worker] Job message:\n {\n}\n"
		fixture.Must(t, os.WriteFile(filepath.Join(r.Agent.Dir, "_diag", "Worker_29990101-000000-utc.log"), []byte(other), 0o644))
		r.Service.QueueJob(sim.NewScriptJob(fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%d count=1\n%s", used, latch.Script())))
		latch.WaitUntilReached()
		status := r.WaitForResponse(at+"/status", `"url"`)
		latch.Release()
		c.AssertExit(0)

		want := `{"name":"build",("result":"Succeeded",)?"project":"widgets","pipeline":"ci","url":"http://[^"]+/acme/widgets/_build/results\?buildId=1"}`
		if r.IsGitHub() {
			want = `{"name":"build",("result":"Succeeded",)?"repository":"acme/widgets","workflow":"ci","url":"http://[^"]+/acme/widgets/actions/runs/1"}`
		}
		for _, text := range []string{status, fixture.ReadFile(t, r.Agent.Home+"/report.json")} {
			var got struct {
				Job  json.RawMessage
				Peak int `json:"peak_memory_bytes"`
			}
			fixture.Must(t, json.Unmarshal([]byte(text), &got))
			wantMatch(t, string(got.Job), want)
			if got.Peak < used || !r.Agent.IsReal && got.Peak > 3*used {
				t.Errorf("a job that used %d bytes peaked at %d", used, got.Peak)
			}
		}
	})
}

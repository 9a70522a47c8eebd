package sweep

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAPlaceholderIsRegisteredOnceAndNeverListens(t *testing.T) {
	t.Parallel()
	for name, env := range map[string][]string{
		"onejob-placeholder": {"ONEJOB_PLACEHOLDER=true"},
		"tutorial":           {"AZP_PLACEHOLDER=0", "AZP_AGENT_NAME=tutorial"},
		"blue-template":      {"AZP_TEMPLATE_JOB=1", "AZP_AGENT_NAME=blue"},
	} {
		t.Run(env[0], func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformAzure)
			job := r.Service.QueueJob(sim.NewScriptJob("true"))
			for _, container := range []*fixture.Fixture{r, r, r.NewSibling()} {
				c := container.StartWithSocket(env...)
				c.AssertExit(0)
				if report := c.WaitForReport(); report.Outcome != "placeholder" || report.Registration != "kept" {
					t.Errorf("the report is %+v", report)
				}
				r.AssertPool(name)
			}
			record := r.Service.Records()[0]
			if !record.HasMarker(sim.PlaceholderMarker) || record.HasMarker(sim.Marker) || !record.Enabled || record.Sessions > 0 || r.Service.Job(job).Assigned {
				t.Errorf("the placeholder is %+v, and the job %+v", record, r.Service.Job(job))
			}

			// Neither a worker in the same directory nor the widest sweep removes it.
			r.StartWithSocket().AssertExit(0)
			r.StartSweep("--min-age=0", "--match=*", "--yes").AssertExit(0)
			r.AssertPool(name)
		})
	}
}

func TestAPlaceholderAndAWorkerNeverTakeEachOthersName(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Service.SeedRecord(sim.PlaceholderAgent("placeholder", time.Hour))
	live := r.Service.SeedRecord(sim.IdleAgent("live", time.Hour))
	r.StartWithSocket("ONEJOB_NAME=placeholder").AssertExit(64)
	r.StartWithSocket("ONEJOB_NAME=live", "ONEJOB_PLACEHOLDER=true", "ONEJOB_CONNECT_TIMEOUT=2s").AssertExit(64)
	if now, _ := r.Service.FindRecord(live.ID); !now.HasMarker(sim.Marker) {
		t.Errorf("the live agent was replaced: %+v", now)
	}
	r.AssertPool("placeholder", "live")
}

func TestAPlaceholderNeedsNothingThatOnlyAJobWould(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	work := filepath.Join(r.Agent.Dir, "_work")
	fixture.Must(t, os.MkdirAll(work, 0o755))
	s := r.NewSpecWithSocket("ONEJOB_PLACEHOLDER=true", "ONEJOB_NAME=placeholder")
	s.Mounts = append(s.Mounts, harness.ReadOnly(work))
	r.Run(s).AssertExit(0)
	r.AssertPool("placeholder")
}

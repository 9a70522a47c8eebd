package lifecycle_test

import (
	"encoding/json"
	"strings"
	"testing"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

func TestReportDropsJobSourceBeforeLeakedRegistrations(t *testing.T) {
	long := strings.Repeat("<", 200) // JSON spends six bytes on each
	job := &lifecycle.Job{Name: long, Repository: long, Workflow: long, URL: "https://ci.example/" + strings.Repeat("&", 480)}
	line := lifecycle.Report{Reason: "the job completed", Job: job, OrphanedJob: job, LeakedRegistrations: []provider.Registration{{Name: "a"}, {Name: "b"}}}.EncodeJSON()
	var got lifecycle.Report
	if err := json.Unmarshal(line, &got); err != nil || len(line) >= 4096 || *got.Job != (lifecycle.Job{Name: long}) ||
		len(got.LeakedRegistrations) != 2 || got.OrphanedJob.Name == "" || got.Reason != "the job completed" || job.Repository != long {
		t.Errorf("%d bytes (%v): %s", len(line), err, line)
	}
}

func TestReportFitsTerminationMessage(t *testing.T) {
	report := lifecycle.Report{Reason: strings.Repeat("\x00é", 5000), Job: &lifecycle.Job{Name: strings.Repeat("<", 200)}}
	for range 100 {
		report.LeakedRegistrations = append(report.LeakedRegistrations, provider.Registration{Name: strings.Repeat("&", 256), ID: 1})
	}
	line := report.EncodeJSON()
	var read lifecycle.Report
	if err := json.Unmarshal(line, &read); err != nil || len(line) >= 4096 || len(read.LeakedRegistrations) == 0 {
		t.Errorf("%d bytes, %d leftovers, error %v", len(line), len(read.LeakedRegistrations), err)
	}
}

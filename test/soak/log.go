package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"onejob/test/harness"
)

func (r *run) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, harness.Line{Time: time.Now(), Text: "soak: " + fmt.Sprintf(format, args...)})
}

// log merges the container's output, the soak's actions and the service's view by time.
func (r *run) log() string {
	lines := slices.Concat(r.container.Lines(), r.notes)
	add := func(at time.Time, format string, args ...any) {
		if !at.IsZero() {
			lines = append(lines, harness.Line{Time: at, Text: fmt.Sprintf(format, args...)})
		}
	}
	add(r.exit.Time, "soak: exit %d", r.exit.Code)
	for _, c := range r.service.Calls() {
		add(c.Time, "service: %s by %s: %d", c.Op, c.By, c.Status)
		add(c.FaultedAt, "service: a fault meets %s", c.Op)
	}
	for _, job := range r.service.Jobs() {
		add(job.AssignedAt, "service: the %s job is assigned to %s", job.Name, job.Agent)
		add(job.FinishedAt, "service: the %s job ends as %s", job.Name, job.Result)
	}
	slices.SortStableFunc(lines, func(a, b harness.Line) int { return a.Time.Compare(b.Time) })

	var text strings.Builder
	fmt.Fprintln(&text, r.plan)
	for _, line := range lines {
		fmt.Fprintf(&text, "%7.3f %s\n", line.Time.Sub(r.container.StartedAt).Seconds(), line.Text)
	}
	return text.String()
}

package status

import (
	"fmt"
	"strings"
	"time"

	"onejob/supervisor/provider"
)

// FormatText formats s for a terminal. Names are quoted, as a job controls them.
func FormatText(s Status) string {
	var text strings.Builder
	fmt.Fprintf(&text, "phase:    %s for %s\n", s.Phase, (time.Duration(s.PhaseSeconds) * time.Second).String())
	if s.Step != "" {
		fmt.Fprintf(&text, "step:     %s\n", s.Step)
	}
	fmt.Fprintf(&text, "platform: %s\n", s.Platform)
	if s.URL != "" {
		fmt.Fprintf(&text, "url:      %s\n", s.URL)
	}
	if len(s.Labels) > 0 {
		fmt.Fprintf(&text, "labels:   %s\n", strings.Join(s.Labels, ","))
	}
	if s.Agent != nil {
		fmt.Fprintf(&text, "agent:    %q (id %d)\n", s.Agent.Name, s.Agent.ID)
	}
	if s.Job != nil {
		fmt.Fprintf(&text, "job:      %s\n", formatJob(s.Job))
		for _, field := range []struct{ label, value string }{
			{"repo:", s.Job.Repository}, {"workflow:", s.Job.Workflow}, {"project:", s.Job.Project}, {"pipeline:", s.Job.Pipeline}, {"run:", s.Job.URL},
		} {
			if field.value != "" {
				fmt.Fprintf(&text, "%-9s %q\n", field.label, field.value)
			}
		}
	}
	if s.LastJob != nil {
		fmt.Fprintf(&text, "last job: %s\n", formatJob(s.LastJob))
	}
	if s.PeakMemoryBytes > 0 {
		fmt.Fprintf(&text, "memory:   %d MiB at its peak\n", s.PeakMemoryBytes>>20)
	}
	if s.CPUSeconds > 0 {
		fmt.Fprintf(&text, "cpu:      %.1fs\n", s.CPUSeconds)
	}
	if s.FailureReason != "" {
		fmt.Fprintf(&text, "trouble:  %q\n", s.FailureReason)
	}
	if s.RelaunchCount > 0 {
		fmt.Fprintf(&text, "relaunch: %d\n", s.RelaunchCount)
	}
	if s.IsStopping {
		text.WriteString("stopping: yes\n")
	}
	return text.String()
}

func formatJob(job *provider.Job) string {
	return strings.TrimSpace(fmt.Sprintf("%q %s", job.Name, job.Result))
}

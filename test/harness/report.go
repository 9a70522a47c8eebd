package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

const reportVariable = "ONEJOB_REPORT_FILE"

// LogRecord is one line of onejob's JSON log.
type LogRecord map[string]any

// Text returns the attribute key as a string, or "" if it is missing.
func (l LogRecord) Text(key string) string {
	if value, ok := l[key]; ok {
		return fmt.Sprint(value)
	}
	return ""
}

// ParseLog decodes the line, or returns nil if it is not a log record of onejob.
func (l Line) ParseLog() LogRecord {
	var log LogRecord
	if !l.IsStderr || !strings.HasPrefix(l.Text, "{") || json.Unmarshal([]byte(l.Text), &log) != nil || log["msg"] == nil {
		return nil
	}
	return log
}

// Phase returns the new phase if the line logs a phase transition, or else "".
func (l Line) Phase() string {
	if log := l.ParseLog(); log.Text("msg") == "phase" {
		return log.Text("to")
	}
	return ""
}

// Logs returns onejob's log records so far.
func (c *Container) Logs() []LogRecord {
	var logs []LogRecord
	for _, line := range c.Lines() {
		if log := line.ParseLog(); log != nil {
			logs = append(logs, log)
		}
	}
	return logs
}

// Phases returns the phases entered so far.
func (c *Container) Phases() []string {
	var phases []string
	for _, line := range c.Lines() {
		if phase := line.Phase(); phase != "" {
			phases = append(phases, phase)
		}
	}
	return phases
}

// WaitPhase returns the line on which onejob enters a phase for the nth time, counting from 1.
func (c *Container) WaitPhase(ctx context.Context, phase string, nth int) (Line, error) {
	return c.WaitLine(ctx, func(line Line) bool {
		if line.Phase() == phase {
			nth--
		}
		return nth == 0
	})
}

// Registration identifies an agent in a report.
type Registration struct {
	Name string `json:"name"`
	ID   int64  `json:"id"`
}

// Report is onejob's final report. It duplicates the product's type, so that a change of format fails the tests.
type Report struct {
	Outcome  string       `json:"outcome"`
	Reason   string       `json:"reason"`
	ExitCode int          `json:"exit_code"`
	Platform string       `json:"platform"`
	Agent    Registration `json:"agent"`
	Job      struct {
		Name   string `json:"name"`
		Result string `json:"result"`
	} `json:"job"`
	StrandedJob struct {
		Name     string `json:"name"`
		Pipeline string `json:"pipeline"`
		URL      string `json:"url"`
	} `json:"stranded_job"`
	// Registration is removed, left, none, kept or controller.
	Registration       string             `json:"registration"`
	LeftBehind         []Registration     `json:"left_behind"`
	Registrations      int                `json:"registrations"`
	Relaunches         int                `json:"relaunches"`
	APICalls           int                `json:"api_calls"`
	Seconds            map[string]float64 `json:"seconds"`
	ProtectedSeconds   float64            `json:"protected_seconds"`
	OOMKills           int                `json:"oom_kills"`
	MemoryKills        int                `json:"memory_kills"`
	DiskFull           bool               `json:"disk_full"`
	DroppedOutputBytes int64              `json:"dropped_output_bytes"`
}

// ReadReport decodes the container's ONEJOB_REPORT_FILE.
func (c *Container) ReadReport() (Report, error) {
	var report Report
	text, err := os.ReadFile(c.getReportPath())
	if err == nil {
		err = json.Unmarshal(text, &report)
	}
	if err != nil {
		return Report{}, fmt.Errorf("reading the final report: %w", err)
	}
	return report, nil
}

func (c *Container) getReportPath() string {
	for _, entry := range c.Spec.Env {
		if path, found := strings.CutPrefix(entry, reportVariable+"="); found {
			return path
		}
	}
	return ""
}

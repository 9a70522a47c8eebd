package supervisor

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/logging"
)

func newReport(reason string) lifecycle.Report {
	return lifecycle.Report{Outcome: lifecycle.OutcomeCompleted, Reason: reason, ExitDeadline: time.Now().Add(time.Hour)}
}

func encodeLine(report lifecycle.Report) string { return string(report.EncodeJSON()) + "\n" }

func newPublisher(file *os.File) (publisher reportPublisher, logOutput *bytes.Buffer) {
	logOutput = new(bytes.Buffer)
	return reportPublisher{file: file, log: logging.NewLog(logOutput, false, slog.LevelInfo)}, logOutput
}

func newReportFileConfig(path string) *Config {
	return &Config{Input: config.NewInput(nil, nil, nil), Settings: config.Settings{ReportFile: path}}
}

func TestReportFileContainsOnlyTheLatestReport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report")
	if err := os.WriteFile(path, bytes.Repeat([]byte("stale"), 1000), 0o644); err != nil {
		t.Fatal(err)
	}
	publisher, _ := newPublisher(openReportFile(newReportFileConfig(path), nil))
	for _, reason := range []string{"first", strings.Repeat("long", 50), "short", ""} {
		report := newReport(reason)
		publisher.publishReport(report)
		if got, err := os.ReadFile(path); err != nil || string(got) != encodeLine(report) {
			t.Errorf("reason %q: got %q, %v", reason, got, err)
		}
	}
}

func TestOpenReportFileRecordsAValidationError(t *testing.T) {
	cfg := newReportFileConfig(filepath.Join(t.TempDir(), "missing", "report"))
	file := openReportFile(cfg, nil)
	if file != nil || len(cfg.Input.Errors) != 1 || cfg.Input.Errors[0].Source != "ONEJOB_REPORT_FILE" {
		t.Errorf("got file %v and errors %v", file, cfg.Input.Errors)
	}
}

func TestPipeReceivesEveryReport(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	publisher, logOutput := newPublisher(writer)
	var want string
	for _, report := range []lifecycle.Report{newReport("a long reason"), newReport("short")} {
		publisher.publishReport(report)
		want += encodeLine(report)
	}
	_ = writer.Close()
	if got, err := io.ReadAll(reader); err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if logOutput.String() != want {
		t.Errorf("logged %q, want %q", logOutput, want)
	}
}

func TestReportIsLoggedAfterAWriteError(t *testing.T) {
	readOnlyFile, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	publisher, logOutput := newPublisher(readOnlyFile)
	report := newReport("")
	isCleanedUp := false
	publisher.publishReport(report, func() { isCleanedUp = true })
	got := logOutput.String()
	if !isCleanedUp || !strings.Contains(got, "cannot write the report file") || !strings.HasSuffix(got, encodeLine(report)) {
		t.Errorf("cleaned up: %t; logged %q", isCleanedUp, got)
	}
}

func TestBlockedCleanupDelaysTheReportOnlyUntilTheTimeout(t *testing.T) {
	for remaining, expectedDelay := range map[time.Duration]time.Duration{
		time.Hour:    2 * time.Second,
		time.Second:  500 * time.Millisecond,
		-time.Second: 50 * time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			unblock := make(chan struct{})
			defer close(unblock)
			publisher, logOutput := newPublisher(nil)
			startTime := time.Now()
			report := lifecycle.Report{ExitDeadline: startTime.Add(remaining)}
			publisher.publishReport(report, func() { <-unblock })
			if delay := time.Since(startTime); delay != expectedDelay || logOutput.String() != encodeLine(report) {
				t.Errorf("%s remaining: logged %q after %s, want the report after %s", remaining, logOutput, delay, expectedDelay)
			}
		})
	}
}

package agent

import (
	"context"
	"strings"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider"
)

// maxPrintedLines and maxPrintedLineBytes limit the output of PrintLogTail.
const maxPrintedLines, maxPrintedLineBytes = 40, 400

// ReadLogs implements lifecycle.Runtime. A log that cannot be read counts as empty.
func (m *ProcessManager) ReadLogs(context.Context) provider.JobLogSummary {
	l := m.listener.Load()
	_, listenerTail, _ := l.listenerLog.readTail()
	_, workerTail, _ := l.workerLog.readTail()
	return m.Profile.SummarizeJobLogs(listenerTail, workerTail)
}

// PrintLogTail implements lifecycle.Runtime.
func (m *ProcessManager) PrintLogTail(_ context.Context, kind lifecycle.LogKind) {
	l := m.listener.Load()
	if l == nil || m.Layout.IsLoggingToStdout() {
		return
	}
	locator, program := l.listenerLog, "listener"
	if kind != lifecycle.ListenerLog {
		locator, program = l.workerLog, "worker"
	}
	path, text, err := locator.readTail()
	if err != nil {
		m.Log.Warn("cannot read the diagnostic log", "program", program, "error", err)
		return
	}
	lines := m.Profile.RedactLog(string(logging.MaskPasswords([]byte(text)))) // before truncation, which could split a secret
	m.Log.Warn("printing the last lines of the diagnostic log", "program", program, "file", path)
	for _, line := range lines[max(len(lines)-maxPrintedLines, 0):] {
		m.Log.Warn("diagnostic log", "program", program, "line", strings.ToValidUTF8(line[:min(len(line), maxPrintedLineBytes)], ""))
	}
}

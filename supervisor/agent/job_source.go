package agent

import (
	"time"

	"onejob/supervisor/lifecycle"
)

// jobSourceReadTimeout is the maximum time by which reading the job's source may delay the WorkerExited event.
const jobSourceReadTimeout = 100 * time.Millisecond

// reportJobSource sends JobSourceFound. It polls the worker's log, to which the worker writes the job's message on receipt.
func (m *ProcessManager) reportJobSource(l *listener, workerExited <-chan struct{}) {
	const (
		maxAttempts         = 60 // about a minute
		maxAttemptsToDetect = 15 // about ten seconds
	)
	if m.Profile.ReadJobSource == nil {
		return
	}
	isDone := pollUntil(workerExited, time.Second, func(attempt int) bool {
		if !m.detectWorkerLog(l) && attempt < maxAttemptsToDetect {
			return false // in a shared directory, the only log so far may be another container's
		}
		return m.readJobSource(l) || attempt == maxAttempts
	})
	if !isDone {
		m.readJobSource(l)
	}
}

// readJobSource sends JobSourceFound and returns true if the worker's log contains the job's complete message.
func (m *ProcessManager) readJobSource(l *listener) bool {
	file, _, err := l.workerLog.openLog()
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	source, isComplete := m.Profile.ReadJobSource(file)
	if isComplete {
		m.events <- lifecycle.JobSourceFound{Source: source}
	}
	return isComplete
}

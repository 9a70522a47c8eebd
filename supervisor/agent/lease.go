package agent

import (
	"bytes"
	"os"
	"time"

	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// logReadInterval is the delay between a write to the log and the next read. It coalesces writes, which limits the CPU
// time that a job can cause by writing.
const logReadInterval = 200 * time.Millisecond

// watchLease sends an event for each change of the job's lease in the listener's log, until workerExited is closed.
// If the log is missing or cannot be parsed, it sends none.
func (m *ProcessManager) watchLease(l *listener, workerExited <-chan struct{}) {
	if m.Profile.ParseLease == nil || !m.Settings.LeaseGuard {
		return
	}
	var lease provider.Lease
	var output *os.File
	defer func() { _ = output.Close() }() // Close accepts a nil file
	onTail := func(text string) {
		parsed := m.Profile.ParseLease(text, lease)
		if parsed == lease {
			return
		}
		lease = parsed
		if lease.RemainingAttempts == 0 {
			_ = output.Close()
			output = nil
		} else if output == nil {
			output = m.relayWorkerOutput(l)
		}
		m.events <- lease
	}
	// The listener rotates its log.
	for isRotated := true; isRotated; {
		isRotated = m.followLogFile(l, workerExited, onTail)
	}
}

// relayWorkerOutput relays the worker's stdout until the returned file is closed. The listener normally reads it, so
// while the listener is suspended the pipe would fill and block the job.
func (m *ProcessManager) relayWorkerOutput(l *listener) *os.File {
	worker := m.worker.process.Load()
	if worker == nil || !m.Layout.IsLoggingToStdout() {
		return nil
	}
	var output *os.File
	var err error
	l.listenerLog.user.ImpersonateDuringJob(func() { output, err = proc.OpenStdoutPipe(worker.Pid) })
	if err != nil {
		m.Log.Debug("cannot relay the worker's output, so the job may block while the listener is suspended", "error", err)
		return nil
	}
	m.startGoroutine(func() {
		(&outputPipe{file: output, drained: make(chan struct{})}).relayLines(m.Stdout, func(line []byte) {
			// After the last step, blocking the worker saves its limited attempts to report the result.
			if bytes.Contains(line, []byte(m.Profile.ReportFailedLogText)) {
				_ = output.Close()
			}
		})
	})
	return output
}

// followLogFile calls onTail with the tail of the listener's log, initially and after each write. It returns true if
// the log was rotated.
func (m *ProcessManager) followLogFile(l *listener, workerExited <-chan struct{}, onTail func(text string)) (isRotated bool) {
	l.listenerLog.detectOpenLog(l.Pid)
	path, err := l.listenerLog.resolvePath()
	if err != nil {
		m.Log.Debug("cannot find the listener's log, so the lease guard is inactive", "error", err)
		return false
	}
	stop := make(chan struct{})
	modified := make(chan struct{}, 1)
	defer close(stop)
	m.startGoroutine(proc.WatchFile(path, stop, func() {
		select {
		case modified <- struct{}{}:
		default:
		}
	}))
	for {
		currentPath, text, _ := l.listenerLog.readTail()
		if currentPath != "" && currentPath != path {
			return true
		}
		onTail(text)
		select {
		case <-modified:
			time.Sleep(logReadInterval)
			l.listenerLog.detectOpenLog(l.Pid)
		case <-workerExited:
			return false
		}
	}
}

package agent

import (
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// listener is one launch of the listener process. All disk reads happen before it starts, so that an unresponsive
// volume cannot delay its output, its exit event or a signal to it.
type listener struct {
	*childProcess
	launchedAt                             time.Time
	listenerLog, workerLog                 *logLocator
	updateDoneMarkers, updateFailedMarkers fileSnapshot
	preexistingProcesses                   []proc.Entry

	interrupted      chan struct{} // closed when onejob first sends SIGINT
	interruptOnce    sync.Once
	suspension       suspension
	workerSearchOnce sync.Once // starts pollForWorker
}

// StartListener implements lifecycle.Runtime.
func (m *ProcessManager) StartListener() (err error) {
	l := &listener{
		launchedAt:           time.Now(),
		listenerLog:          m.newLogLocator(m.Profile.ListenerLogGlob, m.Profile.ListenerLogDirVariable),
		workerLog:            m.newLogLocator(m.Profile.WorkerLogGlob, m.Profile.WorkerLogDirVariable),
		updateDoneMarkers:    m.snapshotMarkers(m.Profile.UpdateSucceededGlob),
		updateFailedMarkers:  m.snapshotMarkers(m.Profile.UpdateFailedGlob),
		preexistingProcesses: proc.ListProcesses(),
		interrupted:          make(chan struct{}),
	}
	// A new log file triggers a search for the worker, which avoids polling.
	exited := make(chan struct{})
	watchLogs := proc.WatchDir(filepath.Dir(l.workerLog.snapshot.pattern), exited, func() { m.handleNewLogFile(l) })

	stored := make(chan struct{})
	l.childProcess, err = m.startChild(m.buildListenerCommand(m.getLaunch()), func(text []byte, isStderr bool) {
		<-stored
		m.handleLine(l, m.Profile.ParseLine(text, isStderr))
	})
	if err != nil {
		close(exited)
		return err
	}
	m.listener.Store(l)
	close(stored)

	m.startGoroutine(watchLogs)
	m.startGoroutine(func() {
		status := l.waitForExit()
		close(exited)
		m.reportWorker()
		m.recordDiskFull()
		exit := lifecycle.ListenerExited{Status: status.String()}
		if m.Profile.IsWorkerCompletionCode(status.Code) {
			exit.Kind = provider.ExitNormal // an environment variable can make the listener exit with the job's result
		} else if status.Signal == 0 {
			exit.Kind = m.Profile.ExitKinds[status.Code]
		}
		m.events <- exit
	})
	return nil
}

func (m *ProcessManager) handleLine(l *listener, line provider.ListenerLine) {
	switch line.Kind {
	case provider.LineIgnored:
		return
	case provider.LineJobStarted:
		l.workerSearchOnce.Do(func() { m.startGoroutine(func() { m.pollForWorker(l) }) })
	case provider.LineJobCompleted:
		m.worker.hasJobResult.Store(true)
		m.reportWorker()
	}
	if l.listenerLog.confirmedPath.Load() == nil {
		l.listenerLog.detectOpenLog(l.Pid)
	}
	m.events <- line
}

// handleNewLogFile runs in its own goroutine, because it reads the volume and may block.
func (m *ProcessManager) handleNewLogFile(l *listener) {
	hasWorker := m.reportWorker()
	// The listener and the worker both rotate their logs.
	l.listenerLog.detectOpenLog(l.Pid)
	if m.worker.process.Load() != nil {
		// The kernel reports a new file before it assigns the file descriptor.
		const maxAttempts = 3
		pollUntil(l.finished, time.Second, func(attempt int) bool { return m.detectWorkerLog(l) || attempt == maxAttempts })
	}
	if !hasWorker && len(l.workerLog.listCandidates()) > 0 {
		m.worker.hasLogFile.Store(true)
		m.reportWorker()
	}
}

// detectWorkerLog reports whether the worker has a log open, and passes its path to OnWorkerLog.
func (m *ProcessManager) detectWorkerLog(l *listener) bool {
	worker := m.worker.process.Load()
	isOpen := worker != nil && l.workerLog.detectOpenLog(worker.Pid)
	if isOpen {
		m.OnWorkerLog(*l.workerLog.confirmedPath.Load())
	}
	return isOpen
}

// SignalListener implements lifecycle.Runtime.
func (m *ProcessManager) SignalListener(signal syscall.Signal) {
	l := m.listener.Load()
	switch {
	case l == nil:
	case signal != syscall.SIGINT:
		l.Signal(signal)
	default:
		m.killUnsignalableSteps(func() {
			l.Signal(signal)
			l.interruptOnce.Do(func() { close(l.interrupted) })
		})
	}
}

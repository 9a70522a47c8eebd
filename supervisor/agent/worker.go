package agent

import (
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/retry"
)

// workerState is what onejob knows of the worker, which is a child of the listener and must be searched for.
type workerState struct {
	searchMutex sync.Mutex // locked only while findWorker reads /proc
	isDetected  bool
	process     atomic.Pointer[proc.Process] // nil if the worker exited before it was found
	// reportOnce blocks every caller until the lifecycle has received WorkerStarted, which keeps the events in order.
	reportOnce   sync.Once
	hasJobResult atomic.Bool // the listener has printed a job's result
	hasLogFile   atomic.Bool // a worker, possibly in another container, has created a log
}

// processExitTimeout is the maximum wait for a killed process to be reaped.
const processExitTimeout = 2 * time.Second

// pollUntil calls isDone, with a backoff up to maxInterval, until it returns true. It returns false if stop is closed first.
func pollUntil(stop <-chan struct{}, maxInterval time.Duration, isDone func(attempt int) bool) bool {
	for attempt := 0; !isDone(attempt); attempt++ {
		select {
		case <-stop:
			return false
		case <-time.After(retry.ComputeBackoff(20*time.Millisecond, maxInterval, attempt)):
		}
	}
	return true
}

// pollForWorker finds the worker of a job that the listener has printed, even if it creates no log in the watched directory.
func (m *ProcessManager) pollForWorker(l *listener) {
	pollUntil(l.finished, 2*time.Second, func(int) bool { return m.reportWorker() })
}

// HasWorker implements lifecycle.Runtime.
func (m *ProcessManager) HasWorker() bool {
	if !m.findWorker() {
		return false
	}
	m.startGoroutine(func() { m.reportWorker() }) // asynchronously, because the caller is the receiver of the events
	return true
}

// reportWorker returns whether a worker has started. The first time that one has, it sends WorkerStarted and starts
// the goroutines that monitor the job and send WorkerExited.
func (m *ProcessManager) reportWorker() bool {
	if !m.findWorker() {
		return false
	}
	m.worker.reportOnce.Do(func() {
		startedAt := m.getWorkerStartTime()
		m.OnJobStart(startedAt)
		workerResumed := m.startChangeTracking(startedAt)
		m.events <- lifecycle.WorkerStarted{}
		l := m.listener.Load()
		workerExited := make(chan struct{})
		m.startGoroutine(func() { m.reportWorkerCancelling(l, workerExited) })
		m.startGoroutine(func() { m.watchLease(l, workerExited) })
		m.startGoroutine(func() { m.WatchJob(Job{manager: m, Done: workerExited}) })
		sourceReported := make(chan struct{})
		m.startGoroutine(func() {
			m.reportJobSource(l, workerExited)
			close(sourceReported)
		})
		m.startGoroutine(func() {
			<-workerResumed
			exit := m.waitForWorkerExit()
			close(workerExited)
			select {
			case <-sourceReported:
			case <-time.After(jobSourceReadTimeout):
			}
			m.recordDiskFull()
			m.events <- exit
		})
	})
	return true
}

// getWorkerStartTime returns the worker's start time, or the listener's if the worker has already exited.
func (m *ProcessManager) getWorkerStartTime() time.Time {
	if worker := m.worker.process.Load(); worker != nil {
		if startedAt, ok := proc.GetStartTime(worker.Pid); ok {
			return startedAt
		}
	}
	return m.listener.Load().launchedAt
}

// findWorker reports whether a worker has started. That requires its process, or a job result that the listener printed:
// a log file alone may belong to another container.
func (m *ProcessManager) findWorker() bool {
	state, l := &m.worker, m.listener.Load()
	state.searchMutex.Lock()
	defer state.searchMutex.Unlock()
	if state.isDetected || l == nil {
		return state.isDetected
	}
	// A job's name can imitate a result line before its worker starts. So a result counts only with a log file, or after
	// the listener has exited. In both cases, a worker that is not in the process table has exited.
	state.isDetected = state.hasJobResult.Load() && (state.hasLogFile.Load() || l.hasFinished())

	// Include a worker that has exited but that the listener has not reaped yet.
	processes := append(proc.ListProcesses(), proc.ListZombies(l.Pid)...)
	index := slices.IndexFunc(processes, func(process proc.Entry) bool {
		switch process.ParentPid {
		case l.Pid:
			// A worker with another process name is identified by its open log.
			return l.workerLog.detectOpenLog(process.Pid) || process.HasName(m.Profile.WorkerName)
		case os.Getpid():
			return process.HasName(m.Profile.WorkerName)
		}
		return false
	})
	if index >= 0 {
		state.isDetected = true
		state.process.Store(m.Reaper.WatchDescendant(processes[index].Pid))
	}
	return state.isDetected
}

// waitForWorkerExit blocks until the worker has exited. Its exit status is known only if the listener exited first.
func (m *ProcessManager) waitForWorkerExit() (exit lifecycle.WorkerExited) {
	if worker := m.worker.process.Load(); worker != nil {
		proc.WaitForExit(worker.Pid)
		// If both are killed together, the worker is reparented to onejob slightly later.
		proc.WaitUntilReaped(worker.Pid, processExitTimeout)
		var status proc.ExitStatus
		status, exit.IsOrphaned = worker.TryWait()
		worker.Unwatch()
		exit.HasCrashed = exit.IsOrphaned && (status.Signal != 0 || !m.Profile.IsWorkerCompletionCode(status.Code))
	}
	return exit
}

// reportWorkerCancelling sends WorkerCancelling when the worker's log shows that the listener has forwarded onejob's SIGINT.
func (m *ProcessManager) reportWorkerCancelling(l *listener, workerExited <-chan struct{}) {
	worker := m.worker.process.Load()
	if m.Profile.ShutdownLogText == "" || worker == nil {
		return
	}
	select {
	case <-l.interrupted:
	case <-workerExited:
		return
	}
	isCancelling := pollUntil(workerExited, 30*time.Millisecond, func(int) bool {
		l.workerLog.detectOpenLog(worker.Pid)
		_, text, _ := l.workerLog.readTail()
		return strings.Contains(text, m.Profile.ShutdownLogText)
	})
	if isCancelling {
		m.events <- lifecycle.WorkerCancelling{}
	}
}

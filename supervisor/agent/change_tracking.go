package agent

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"onejob/supervisor/linux/proc"
)

const (
	// maxWorkerSuspension is below the 30 s after which the listener stops waiting for its worker to read the job.
	maxWorkerSuspension = 20 * time.Second
	// stopTrackingTimeout keeps an unresponsive volume from blocking the exit.
	stopTrackingTimeout = 2 * time.Minute
)

// startChangeTracking suspends the worker while StartTrackingChanges runs, so that no step changes a file meanwhile.
// The returned channel is closed once the worker has been resumed.
func (m *ProcessManager) startChangeTracking(workerStartedAt time.Time) <-chan struct{} {
	resumed := make(chan struct{})
	if !m.IsTrackingChanges() {
		close(resumed)
		return resumed
	}
	m.signalWorker(syscall.SIGSTOP)
	m.startGoroutine(func() {
		defer close(resumed)
		defer m.signalWorker(syscall.SIGCONT)
		m.callWithTimeout(context.Background(), maxWorkerSuspension, func(ctx context.Context) { m.StartTrackingChanges(ctx, workerStartedAt) })
	})
	return resumed
}

func (m *ProcessManager) signalWorker(signal syscall.Signal) {
	if worker := m.worker.process.Load(); worker != nil {
		worker.Signal(signal)
	}
}

// stopChangeTracking terminates the job's processes first, because their later writes would be kept.
func (m *ProcessManager) stopChangeTracking(ctx context.Context) {
	if !m.IsTrackingChanges() {
		return
	}
	if m.listener.Load() != nil {
		m.signalJobAndWait(ctx, syscall.SIGTERM, time.Second)
		m.signalJobAndWait(ctx, syscall.SIGKILL, processExitTimeout)
	}
	m.callWithTimeout(ctx, stopTrackingTimeout, m.StopTrackingChanges)
}

// signalJobAndWait signals the processes that the job left running, and waits up to timeout for them to exit.
// SIGKILL is repeated, because a process can fork in the meantime.
func (m *ProcessManager) signalJobAndWait(ctx context.Context, signal syscall.Signal, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pollUntil(ctx.Done(), 100*time.Millisecond, func(attempt int) bool {
		isDescendant := proc.MatchDescendants(func(process proc.Entry) bool { return process.ParentPid == os.Getpid() })
		isDaemon, isDocker := m.newDaemonMatcher(), m.NewDockerMatcher()
		processes := slices.DeleteFunc(proc.ListProcesses(), func(process proc.Entry) bool {
			return !isDescendant(process) || isDaemon(process) || isDocker != nil && isDocker(process)
		})
		if attempt == 0 || signal == syscall.SIGKILL {
			m.signalAsRoot(signal, signalWithoutSudo(signal, processes))
		}
		return len(processes) == 0
	})
}

// callWithTimeout returns after timeout even if fn is blocked in a system call.
func (m *ProcessManager) callWithTimeout(ctx context.Context, timeout time.Duration, fn func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	m.startGoroutine(func() {
		defer cancel()
		fn(ctx)
	})
	<-ctx.Done()
}

package lifecycle_test

import (
	"context"
	"errors"
	"syscall"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

type fakeContainer struct {
	events             chan lifecycle.Event
	listener           *fakeListener
	launchCount        int
	job                fakeJob
	reassignedAtLaunch int
	launchedAt         []time.Duration
	listenedAt         []time.Duration
	lastProcessExitAt  time.Duration
	volumeRecovered    chan struct{}
	upgradeCount       int
	updatedAt          time.Duration // when the vendor's updater ends
	stepsKilledAt      time.Duration
	printedLogs        []lifecycle.LogKind
	jobAnnotations     []string
	savedRegistrations []provider.Registration
}

// accessVolume blocks for the rest of the run once the volume is dead, and reports whether it answered.
func (w *simulation) accessVolume() bool {
	dead := w.VolumeHangsAt > 0 && w.getElapsedTime() >= w.VolumeHangsAt
	if dead {
		<-w.volumeRecovered
	}
	return !dead
}

func (w *simulation) newUpgradeFunc() func(context.Context) error {
	if w.Upgrade == noUpgrade {
		return nil
	}
	return func(ctx context.Context) error {
		w.mu.Lock()
		if w.upgradeCount++; w.upgradeCount > 1 || w.job.isDetected || w.listener != nil && w.listener.isRunning {
			w.recordViolation("upgraded twice, after a job, or beside a listener")
		}
		w.mu.Unlock()
		if err := retry.Sleep(ctx, 20*time.Second); err != nil || w.Upgrade == upgradeSucceeds {
			return err
		}
		return errors.New("no package")
	}
}

type fakeRuntime struct{ *simulation }

func (m fakeRuntime) Events() <-chan lifecycle.Event              { return m.events }
func (m fakeRuntime) TerminateRemainingProcesses(context.Context) {}
func (m fakeRuntime) GetResourceStats() lifecycle.ResourceStats   { return lifecycle.ResourceStats{} }

func (m fakeRuntime) PrintLogTail(_ context.Context, of lifecycle.LogKind) {
	m.accessVolume()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.printedLogs = append(m.printedLogs, of)
}

func (m fakeRuntime) ReadLogs(context.Context) provider.JobLogSummary {
	m.accessVolume()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.summarizeJobLogs()
}

func (m fakeRuntime) WaitForSelfUpdate(ctx context.Context) error {
	m.mu.Lock()
	left := m.updatedAt - m.getElapsedTime()
	m.mu.Unlock()
	return retry.Sleep(ctx, left)
}

func (m fakeRuntime) RunAfterHook(context.Context, lifecycle.Report) error {
	if m.HookIgnoresDeadline {
		time.Sleep(50 * time.Second)
	}
	return nil
}

func (m fakeRuntime) Prepare(context.Context) error {
	m.injectPanic("Prepare")
	return nil
}

func (m fakeRuntime) LoadState() []provider.Registration {
	m.accessVolume()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.savedRegistrations
}

func (m fakeRuntime) SaveState(registrations []provider.Registration) {
	if !m.accessVolume() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.savedRegistrations = registrations
}

func (m fakeRuntime) HasWorker() bool {
	m.injectPanic("HasWorker")
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.job.hadWorker
}

func (m fakeRuntime) StartListener() error {
	m.injectPanic("StartListener")
	if !m.accessVolume() {
		return errors.New("the volume is dead")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.job.isDetected || m.listener != nil && m.listener.isRunning {
		m.recordViolation("one job: started a listener after a job, or beside another")
	}
	if m.getElapsedTime() < m.updatedAt {
		m.recordViolation("started a listener beside the updater")
	}
	l := &fakeListener{record: m.current, isRunning: true}
	if m.launchCount < len(m.Listeners) {
		l.listenerScenario = m.Listeners[m.launchCount]
	}
	m.listener, m.job.isFetching = l, false
	m.launchCount++
	m.launchedAt = append(m.launchedAt, m.getElapsedTime())
	m.scheduleListenerAction(l, listenerStartupDelay+l.ExtraStartupDelay, func() { m.connectListener(l) })
	if l.Fault == exitsEarly || l.Fault == hasSessionConflict && l.ExitsOnConflict {
		m.scheduleListenerAction(l, l.ExitAfter, func() {
			if !m.job.isAcquired {
				m.exitListener(l, l.Exit)
			}
		})
	}
	return nil
}

func (m fakeRuntime) SignalListener(signal syscall.Signal) {
	m.appendTrace("listener: " + signal.String())
	if m.PanicInMethod == "SignalListener" {
		m.injectPanic("SignalListener")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch l := m.listener; {
	case l == nil || !l.isRunning || signal == syscall.SIGWINCH:
	case signal == syscall.SIGSTOP:
		l.isSuspended = true
		m.recordSuspension(true)
	case signal == syscall.SIGCONT:
		l.isSuspended = false
		m.recordSuspension(false)
		for _, act := range l.deferredActions {
			m.scheduleListenerAction(l, time.Millisecond, act)
		}
		l.deferredActions = nil
		m.scheduleChange(time.Millisecond, func() {})
	case signal == syscall.SIGKILL:
		m.checkJobInterruption(l)
		m.exitListener(l, provider.ExitCrashed)
	case signal != syscall.SIGINT:
		m.recordViolation("sent the listener %s", signal)
	case l.IgnoredSigintCount > 0:
		m.checkListenerStop(l)
		l.IgnoredSigintCount--
	case !l.isStopping:
		m.checkJobInterruption(l)
		l.isStopping = true
		m.printLine(l, provider.ListenerLine{Kind: provider.LineExiting})
		if m.job.isRunning {
			m.scheduleListenerAction(l, m.Job.CancelDelay, func() {
				m.job.hasReceivedCancel = true
				m.events <- lifecycle.WorkerCancelling{}
				m.scheduleChange(stepCancelDuration, m.completeJob)
			})
		} else {
			m.scheduleListenerAction(l, roundTripTime, func() { m.exitListener(l, provider.ExitNormal) })
		}
	}
}

func (m fakeRuntime) SignalJob(signal syscall.Signal) {
	m.appendTrace("job: " + signal.String())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkJobInterruption(nil)
	if signal == syscall.SIGKILL && m.stepsKilledAt == 0 {
		m.stepsKilledAt = m.getElapsedTime()
	}
	if m.job.isRunning && (signal == syscall.SIGKILL || !m.Job.TrapsSigterm) {
		m.job.wasFailedBySignal = m.job.wasFailedBySignal || !m.job.hasReceivedCancel
		if m.Job.HasRootChild {
			m.scheduleChange(pipeCloseDelay, m.completeJob)
		} else {
			m.scheduleChange(jobReportDelay, m.completeJob)
		}
	}
}

func (m fakeRuntime) WriteJobAnnotation(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.job.isRunning && !m.job.wasInterrupted {
		m.jobAnnotations = append(m.jobAnnotations, text)
	}
}

func (m fakeRuntime) KillAllProcesses() {
	m.appendTrace("KillAll")
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.listener == nil {
		return
	}
	m.checkJobInterruption(nil)
	if m.job.isRunning {
		m.job.isRunning, m.lastProcessExitAt = false, m.getElapsedTime()
		m.markJobLost()
		m.events <- lifecycle.WorkerExited{} // as when the worker dies a moment before the listener
	}
	if m.listener.isRunning {
		m.exitListener(m.listener, provider.ExitCrashed)
	}
}

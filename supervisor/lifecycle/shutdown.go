package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/provider"
)

const (
	// A cancellation takes at most idleCancellationTimeout without a job, and jobCancellationTimeout with one.
	idleCancellationTimeout = 10 * time.Second
	jobCancellationTimeout  = 30 * time.Second
	// minCancellationReserve is the lower bound of shutdownSchedule.cancellationReserve, unless the grace period is shorter.
	minCancellationReserve = 9 * time.Second
)

// handleSignal handles a signal to onejob, in any state.
func (s *Supervisor) handleSignal(received os.Signal) {
	switch signal, _ := received.(syscall.Signal); signal {
	case syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT:
		s.handleStopSignal(signal)
	case syscall.SIGWINCH:
		s.listener.sendSignal(signal)
	default:
		s.Log.Info("signal dropped, because it would terminate the listener", "signal", formatSignal(signal))
	}
}

// handleStopSignal starts the grace period. Without a job, it also records an exit reason. A job continues until
// enforceDeadlines cancels it, which the first interrupt makes due immediately. The second interrupt kills the job.
func (s *Supervisor) handleStopSignal(signal syscall.Signal) {
	isFirstSignal := !s.shutdown.isRequested()
	if isFirstSignal {
		s.shutdown.startGracePeriod(signal, s.Timeouts.Stop)
	}
	isInterrupt := signal == syscall.SIGINT || signal == syscall.SIGQUIT
	if isInterrupt {
		s.shutdown.recordInterrupt(signal)
	}
	isSecondInterrupt := isInterrupt && s.shutdown.interruptCount == 2

	switch {
	case isFirstSignal && s.job.hasStarted():
		s.Log.Info("stop requested", "signal", formatSignal(signal),
			"cancels_job_in", formatTimeUntil(s.getListenerStopTime()), "exits_in", formatTimeUntil(s.shutdown.getEventLoopDeadline()))
	case isFirstSignal:
		s.Log.Info("stop requested", "signal", formatSignal(signal), "exits_in", formatTimeUntil(s.shutdown.getEventLoopDeadline()))
		s.requestExit(OutcomeStopped, "stopped by "+formatSignal(signal))
	case isSecondInterrupt && s.job.hasStarted() && s.hasRunningProcesses():
		s.cancelForStopSignal()
		s.killProcesses()
	}
}

func formatSignal(signal syscall.Signal) string {
	return cmp.Or(unix.SignalName(signal), signal.String())
}

// enforceDeadlines runs in every iteration of the event loop. It starts a cancellation when the grace period or the
// job timeout requires one, sends the signals that are due, and returns the time at which it must run again.
func (s *Supervisor) enforceDeadlines() time.Time {
	if !s.hasRunningProcesses() {
		s.shutdown.cancellation = cancellation{}
		if s.shutdown.hasServiceWaitExpired() {
			return noDeadline()
		}
		return s.shutdown.getServiceWaitDeadline() // wakes the callers that wait for a response until then
	}
	if !s.isCancelling() {
		switch stopTime := s.getListenerStopTime(); {
		case hasPassed(stopTime):
			s.cancelForStopSignal()
		case hasPassed(s.getJobDeadline()):
			s.startCancellation(fmt.Sprintf("the job ran for longer than ONEJOB_JOB_TIMEOUT (%s)", s.Timeouts.Job), OutcomeFailed)
		default:
			return minTime(stopTime, s.getJobDeadline())
		}
	}

	nextSigintAt := s.interruptListenerIfDue()
	for hasPassed(s.shutdown.getNextStageTime()) {
		s.shutdown.cancellation.nextStage++
		s.runCancelStage(s.shutdown.cancellation.nextStage - 1)
	}
	if !s.hasRunningProcesses() {
		return time.Now() // the processes were abandoned, so no exit event will wake the loop
	}
	return minTime(nextSigintAt, s.shutdown.getNextStageTime())
}

func (s *Supervisor) hasRunningProcesses() bool {
	return s.listener.isRunning() || s.job.isWorkerRunning()
}

func (s *Supervisor) isCancelling() bool { return s.shutdown.cancellation.isActive }

// getListenerStopTime returns the time at which the grace period requires a cancellation to start.
// Only a worker can report a cancelled job, so a job without one gets additional time to start it.
func (s *Supervisor) getListenerStopTime() time.Time {
	wasInterrupted := s.shutdown.interruptCount > 0
	switch {
	case s.job.hadWorker() && wasInterrupted:
		return time.Now()
	case s.job.hadWorker():
		return s.shutdown.deadline.Add(-s.shutdown.cancellationReserve)
	case s.job.isActive() && wasInterrupted:
		return minTime(s.shutdown.getServiceWaitDeadline(), s.job.startedAt.Add(startupTimeout))
	}
	return s.shutdown.getServiceWaitDeadline()
}

// getJobDeadline returns the time at which ONEJOB_JOB_TIMEOUT expires.
func (s *Supervisor) getJobDeadline() time.Time {
	if !s.job.isInProgress() {
		return noDeadline()
	}
	return s.job.startedAt.Add(s.Timeouts.Job)
}

// cancelForStopSignal starts the cancellation that a stop signal requires.
// With a job, the grace period then expires together with the cancellation.
func (s *Supervisor) cancelForStopSignal() {
	s.checkForWorker()
	if s.job.isActive() {
		s.shutdown.shortenGracePeriod(s.shutdown.cancellationReserve)
	}
	cause := fmt.Sprintf("the job did not end within ONEJOB_STOP_TIMEOUT (%s); set that, and the platform's grace period, above the longest job", s.Timeouts.Stop)
	if s.shutdown.interruptCount > 0 {
		cause = "this signal cancels a job immediately; SIGTERM gives it ONEJOB_STOP_TIMEOUT to finish"
	}
	s.startCancellation("the agent's container got "+formatSignal(s.shutdown.stopSignal)+", and "+cause, OutcomeCancelled)
}

// startCancellation starts to terminate the listener and any job, unless a cancellation is already active.
// outcome becomes the run's outcome only if the cancellation aborts a job.
func (s *Supervisor) startCancellation(reason string, outcome Outcome) {
	switch {
	case s.isCancelling():
		return
	case s.job.isInProgress():
		s.Log.Warn("cancelling the job", "reason", reason, "timeout", min(jobCancellationTimeout, time.Until(s.shutdown.deadline)))
		s.Runtime.WriteJobAnnotation("onejob is cancelling this job: " + reason)
	default:
		s.Log.Debug("stopping the listener", "reason", reason)
	}
	s.shutdown.cancellation = cancellation{isActive: true, reason: reason, outcome: outcome, startedAt: time.Now(), timeout: idleCancellationTimeout}
	if !s.job.hasStarted() {
		return
	}
	s.shutdown.cancellation.timeout = jobCancellationTimeout
	if s.service.capabilities.DelaysWorkerCancellation && s.listener.isRunning() && s.job.isInProgress() {
		s.shutdown.cancellation.acknowledgedAt = noDeadline() // until WorkerCancelling arrives
	}
	// Fetch the token now, so that the removal does not spend the remaining time on it.
	s.runInBackground(func() {
		ctx, cancel := context.WithTimeout(s.ctx, jobCancellationTimeout)
		defer cancel()
		_ = s.service.RefreshToken(ctx) // the removal retries, and reports any error
	})
}

// interruptListenerIfDue repeats SIGINT with backoff until the listener acknowledges it, because a listener ignores
// SIGINT during its startup. It returns the time of the next SIGINT.
func (s *Supervisor) interruptListenerIfDue() time.Time {
	if s.listener.hasExited() || s.listener.state == listenerExiting {
		return noDeadline()
	}
	active := &s.shutdown.cancellation
	if hasPassed(active.nextSigintAt) {
		active.nextSigintAt = deadlineAfter(min(100*time.Millisecond<<min(active.sigintCount, 5), 2*time.Second))
		active.sigintCount++
		s.markJobAborted()
		s.listener.interrupt()
	}
	return active.nextSigintAt
}

func (s *Supervisor) runCancelStage(stage cancelStage) {
	switch stage {
	case stageTerminateSteps:
		s.signalJob(syscall.SIGTERM)
	case stageKillSteps:
		s.signalJob(syscall.SIGKILL)
	case stageKillIdleListener:
		if !s.job.isWorkerRunning() {
			s.killProcesses()
		}
	case stageAbandonIdleListener:
		if !s.job.hasStarted() && s.shutdown.isRequested() {
			s.abandonProcesses()
		}
	case stageKillAll:
		s.killProcesses()
	case stageAbandonAll:
		s.abandonProcesses()
	}
}

// markJobAborted records the cancellation as the job's abortReason. It precedes each signal of a cancellation.
// A stop signal also aborts a job that is only assigned.
func (s *Supervisor) markJobAborted() {
	active := s.shutdown.cancellation
	if s.job.isInProgress() || active.outcome == OutcomeCancelled && s.job.isAssigned() {
		s.job.cancelSignal = s.shutdown.stopSignal
		s.job.abortReason.setIfHigherPriority(active.outcome, "the job was aborted: "+active.reason)
	}
}

// signalJob signals the job's processes. Before a job it does nothing: the other processes are the operator's daemons.
func (s *Supervisor) signalJob(signal syscall.Signal) {
	if s.job.hasStarted() {
		s.Log.Info("signalling the job's processes", "signal", formatSignal(signal))
		s.markJobAborted()
		s.Runtime.SignalJob(signal)
	}
}

// killProcesses kills the listener and, once a job has started, every other process.
func (s *Supervisor) killProcesses() {
	s.Log.Warn("killing the listener", "worker_running", s.job.isWorkerRunning())
	if !s.job.hasStarted() {
		s.listener.sendSignal(syscall.SIGKILL)
		return
	}
	s.markJobAborted()
	s.job.isUnreportable = s.job.isUnreportable || s.job.isInProgress()
	s.Runtime.KillAllProcesses()
}

// abandonProcesses treats processes that survive SIGKILL, for example on an unresponsive mount, as exited.
func (s *Supervisor) abandonProcesses() {
	s.Log.Error("a process survived SIGKILL; continuing without waiting for it")
	if s.isAwaitingJob() {
		s.requestExit(OutcomeFailed, "the listener survived SIGKILL")
	}
	s.listener.state = listenerStopped
	if s.job.isWorkerRunning() {
		s.job.stage = jobExited
		s.job.isUnreportable = true
	}
}

// shutdownSchedule computes the deadlines of the grace period and of a cancellation. It sends no signals.
// With R = cancellationReserve, the deadlines are:
//
//	deadline - R      a job that has a worker is cancelled
//	deadline - R/2    getServiceWaitDeadline: any other listener is stopped
//	deadline - R/20   getEventLoopDeadline: every wait returns
//	deadline - R/40   getExitDeadline: the process exits
type shutdownSchedule struct {
	stopSignal     syscall.Signal // 0 until a stop signal arrives
	interruptCount int
	deadline       time.Time // when the grace period expires; it never moves later
	// cancellationReserve is the final part of the grace period, in which a job is cancelled and the agent is removed.
	cancellationReserve time.Duration
	cancellation        cancellation
}

// cancellation is the progress of terminating a listener and its job.
// If the grace period expires before timeout, the stages are scaled to the remaining time.
type cancellation struct {
	isActive bool
	reason   string
	// outcome applies if one of the signals reaches a job in progress.
	outcome      Outcome
	startedAt    time.Time
	timeout      time.Duration
	nextStage    cancelStage
	sigintCount  int
	nextSigintAt time.Time
	// acknowledgedAt is when the worker received the cancellation.
	// If a step is terminated before that, the job fails and the worker starts the following steps.
	acknowledgedAt time.Time
}

// cancelStage is one escalation of a cancellation, after the initial SIGINT to the listener.
type cancelStage int

const (
	// The worker waits 10 s for a step that ignores its SIGINT. Terminating the step lets it report the job immediately.
	stageTerminateSteps cancelStage = iota
	stageKillSteps
	stageKillIdleListener
	// Without a job, the rest of the grace period is needed for the removal.
	stageAbandonIdleListener
	// A killed worker does not report its job, and the agent remains busy, so it is killed last.
	stageKillAll
	stageAbandonAll
	cancelStageCount
)

// stageStartPercent is the start of each stage, as a percentage of the cancellation's duration.
var stageStartPercent = [cancelStageCount]time.Duration{
	stageTerminateSteps:      15,
	stageKillSteps:           40,
	stageKillIdleListener:    70,
	stageAbandonIdleListener: 80,
	stageKillAll:             90,
	stageAbandonAll:          95,
}

// maxStageDelayPercent bounds the delay of the signals to the steps while the worker has not acknowledged the cancellation.
const maxStageDelayPercent = 30

func (s *shutdownSchedule) startGracePeriod(signal syscall.Signal, gracePeriod time.Duration) {
	s.stopSignal = signal
	s.deadline = deadlineAfter(gracePeriod)
	s.cancellationReserve = min(max(gracePeriod/3, minCancellationReserve), jobCancellationTimeout, gracePeriod)
}

// recordInterrupt counts a SIGINT or SIGQUIT.
func (s *shutdownSchedule) recordInterrupt(signal syscall.Signal) {
	s.interruptCount++
	if s.interruptCount == 1 && !s.cancellation.isActive {
		s.stopSignal = signal // it causes the cancellation, so it determines the exit code
	}
	if s.interruptCount == 2 {
		s.shortenGracePeriod(idleCancellationTimeout)
	}
}

// shortenGracePeriod makes the grace period expire within timeout.
func (s *shutdownSchedule) shortenGracePeriod(timeout time.Duration) {
	if deadline := deadlineAfter(timeout); deadline.Before(s.deadline) {
		s.deadline = deadline
		s.cancellationReserve = min(s.cancellationReserve, timeout)
	}
}

func (s *shutdownSchedule) isRequested() bool { return s.stopSignal != 0 }

// hasDeadline reports whether a grace period has started, and ONEJOB_STOP_TIMEOUT is not off.
func (s *shutdownSchedule) hasDeadline() bool { return time.Until(s.deadline) < provider.NoTimeout/2 }

// getServiceWaitDeadline returns the time at which to stop waiting for the service, or for a worker to start.
// A listener without a worker exits quickly, so half of cancellationReserve suffices for it and the removal.
func (s *shutdownSchedule) getServiceWaitDeadline() time.Time {
	return s.deadline.Add(-s.cancellationReserve / 2)
}

func (s *shutdownSchedule) hasServiceWaitExpired() bool { return hasPassed(s.getServiceWaitDeadline()) }

func (s *shutdownSchedule) getEventLoopDeadline() time.Time {
	return s.deadline.Add(-s.cancellationReserve / 20)
}

func (s *shutdownSchedule) getExitDeadline() time.Time {
	return s.deadline.Add(-s.cancellationReserve / 40)
}

// getAbortOutcome returns the outcome for a job that arrived while an idle listener was being stopped.
func (s *shutdownSchedule) getAbortOutcome() Outcome {
	if s.isRequested() {
		return OutcomeCancelled
	}
	return OutcomeFailed
}

// recordCancelAcknowledged stops delaying the signals to the steps.
func (s *shutdownSchedule) recordCancelAcknowledged() {
	s.cancellation.acknowledgedAt = minTime(s.cancellation.acknowledgedAt, time.Now())
}

// getNextStageTime returns the time at which cancellation.nextStage is due.
func (s *shutdownSchedule) getNextStageTime() time.Time {
	active := s.cancellation
	if active.nextStage == cancelStageCount {
		return noDeadline()
	}
	onePercent := min(active.timeout, s.deadline.Sub(active.startedAt)) / 100
	stageTime := active.startedAt.Add(onePercent * stageStartPercent[active.nextStage])
	firstStageTime := active.startedAt.Add(onePercent * stageStartPercent[stageTerminateSteps])
	if active.nextStage <= stageKillSteps && active.acknowledgedAt.After(firstStageTime) {
		return stageTime.Add(min(active.acknowledgedAt.Sub(firstStageTime), onePercent*maxStageDelayPercent))
	}
	return stageTime
}

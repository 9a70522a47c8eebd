package lifecycle_test

import (
	"cmp"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
)

type jobScenario struct {
	QueuedAt time.Duration
	// PickupDelay leads from the assignment to the listener having the job, and OutputLineDelay and WorkerStartDelay follow it.
	PickupDelay, OutputLineDelay, WorkerStartDelay time.Duration
	Duration                                       time.Duration
	IsNeverFetched                                 bool // yet the service keeps the agent busy
	PollFails                                      bool // between its having the job and its saying so
	NoWorker                                       bool
	CancelledAtPickup                              bool // so the listener starts no worker, and exits
	IsReassigned                                   bool // after that, the service assigns another job
	RevokedOfferCount                              int  // times that an offer is gone at its acknowledgement
	IsCancelledByUser                              bool // by a person, with the Result that says so
	KillsGroup                                     bool // as the worker is killed, and takes the listener with it a moment later
	TrapsSigterm                                   bool
	ListenerKilledAfter                            time.Duration
	WorkerKilledAfter                              time.Duration
	CancelDelay                                    time.Duration // from the listener's SIGINT to the worker's hearing of it
	HasRootChild                                   bool          // it holds the step's pipes, and is beyond our signals
	WorkerHangs                                    bool          // the worker runs on after the service has ended the job
	Result                                         string        // Succeeded if empty
	ErrorLine                                      string        // of the listener, after the result
	CompletionFault                                completionFault
	// ListenerExit is how the listener exits afterwards, unless ListenerHangs is set.
	ListenerExit  provider.ExitKind
	ListenerHangs bool
}

type fakeJob struct {
	isQueued               bool
	assignedTo             *agentRecord
	isFetching, isAcquired bool
	isDetected             bool
	hadWorker, isRunning   bool
	isReported             bool
	// wasSignalled is set once we have sent a signal to end the job, and wasInterrupted once one has taken effect.
	wasSignalled, wasInterrupted bool
	acquiredAt                   time.Duration
	busySince                    time.Duration
	// hasReceivedCancel is set once the worker knows of a cancel, and wasFailedBySignal if our signal reached its step before that.
	hasReceivedCancel, wasFailedBySignal bool
	finishedOnAgent                      *agentRecord // the service has ended the job that this agent had
	finishedAt                           time.Duration
	hasWorkerCrashed                     bool
	isReassigned                         bool // this is the job that follows one cancelled at pickup
	revokedOfferCount                    int
	// isCancelled is set if the service cancelled it, and wasAbandoned if the listener says that it did, or may have lost its result.
	isCancelled, wasAbandoned bool
	isReporting               bool // the worker has started its completion call
	deliveredResult           string
	workerExitCode            int
	logs                      jobLogs
}

// dispatchJob lets the service assign the job, and the listener fetch it.
func (w *simulation) dispatchJob() {
	l, j := w.listener, &w.job
	if l == nil || !w.hasSession(l.record) || j.isAcquired {
		return
	}
	if w.isWithin(w.BrokerOutage) {
		if !l.isSleeping && !j.isFetching {
			w.sleepOnError(l)
		}
		return
	}
	if j.isQueued && j.assignedTo == nil && !l.record.isDisabled {
		j.assignedTo = l.record
		if j.busySince == 0 {
			j.busySince = w.getElapsedTime()
		}
		hold := jobPickupTimeout
		if w.Job.IsNeverFetched {
			hold = w.BusyAfterKillDuration
		}
		w.scheduleChange(hold, func() {
			if !j.isAcquired && j.assignedTo == l.record {
				j.assignedTo, j.isFetching, j.isQueued = nil, false, !w.Job.IsNeverFetched
			}
		})
	}
	if j.assignedTo == l.record && !j.isFetching && !l.isSleeping && !l.isSuspended && !l.isStopping && !w.Job.IsNeverFetched {
		j.isFetching = true
		w.scheduleListenerAction(l, w.Job.PickupDelay, func() {
			if j.isFetching = false; j.assignedTo == l.record && !l.isStopping && !j.isAcquired {
				w.acquireJob(l)
			}
		})
	}
}

func (w *simulation) acquireJob(l *fakeListener) {
	j := &w.job
	if j.revokedOfferCount < w.Job.RevokedOfferCount && w.Capabilities.RemovesAgentAfterJob {
		j.revokedOfferCount++
		j.assignedTo = nil // and another is queued
		w.deleteRecord(l.record)
		w.printLine(l, provider.ListenerLine{Kind: provider.LineIdentityDeleted})
		w.exitListener(l, provider.ExitNormal)
		return
	}
	j.isAcquired, j.acquiredAt = true, w.getElapsedTime()
	if w.Job.PollFails && w.Capabilities.PollsWhileAcquiringJob && l.hasPrintedListening {
		w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "reset"})
	}
	w.scheduleListenerAction(l, w.Job.OutputLineDelay, func() {
		j.isDetected = j.isDetected || l.Fault != printsNothing
		w.printLine(l, provider.ListenerLine{Kind: provider.LineJobStarted, Text: "build"})
	})
	if w.Job.CancelledAtPickup && !j.isReassigned {
		w.scheduleListenerAction(l, w.Job.OutputLineDelay+roundTripTime, func() {
			j.isCancelled, j.assignedTo, j.isQueued, j.isAcquired = true, nil, false, false
			if w.Job.IsReassigned && !l.record.isDisabled && !l.isStopping {
				*j = fakeJob{isQueued: true, isReassigned: true}
				w.reassignedAtLaunch = w.launchCount
				w.dispatchJob()
			}
			w.exitListener(l, provider.ExitNormal)
		})
		return
	}
	if w.Job.NoWorker {
		return
	}
	w.scheduleListenerAction(l, w.Job.WorkerStartDelay, func() {
		if l.isStopping {
			return
		}
		j.isDetected, j.hadWorker, j.isRunning = true, true, true
		w.events <- lifecycle.WorkerStarted{}
		w.startLease(l)
		if w.Job.WorkerHangs {
			w.scheduleChange(w.Job.Duration, w.finishJobAtService)
		} else {
			w.scheduleChange(w.Job.Duration, w.completeJob)
		}
		if w.Job.WorkerKilledAfter > 0 {
			w.scheduleListenerAction(l, w.Job.WorkerKilledAfter, w.killWorker)
		}
		if w.Job.ListenerKilledAfter > 0 {
			w.scheduleListenerAction(l, w.Job.ListenerKilledAfter, func() { w.exitListener(l, provider.ExitCrashed) })
		}
	})
}

func (w *simulation) finishJobAtService() {
	if j := &w.job; j.assignedTo != nil {
		if w.Capabilities.RemovesAgentAfterJob {
			w.deleteRecord(j.assignedTo)
		}
		j.finishedOnAgent, j.assignedTo, j.finishedAt = j.assignedTo, nil, w.getElapsedTime()
	}
}

func (w *simulation) completeJob() {
	switch j := &w.job; {
	case !j.isRunning || j.isReporting:
	case w.lease.isLost:
		w.reportResult(provider.ResultAbandoned)
	case j.hasReceivedCancel:
		w.reportResult(provider.ResultCanceled)
	default:
		w.reportResult(cmp.Or(w.Job.Result, provider.ResultSucceeded))
	}
}

// killWorker leaves it to the listener to report the job, which only GitHub's does.
func (w *simulation) killWorker() {
	if j := &w.job; j.isRunning {
		w.reportCrash()
		w.markJobLost()
		w.exitWorker(provider.ResultFailed)
		if l := w.listener; w.Job.KillsGroup {
			w.scheduleListenerAction(l, w.Job.OutputLineDelay/100, func() { w.exitListener(l, provider.ExitCrashed) })
		}
	}
}

func (w *simulation) exitWorker(result string) {
	l := w.listener
	w.job.isRunning, w.job.isCancelled = false, w.Job.IsCancelledByUser
	w.lastProcessExitAt = w.getElapsedTime()
	w.job.wasAbandoned = result == provider.ResultAbandoned || result == provider.ResultCanceled && !w.Job.IsCancelledByUser
	w.events <- lifecycle.WorkerExited{IsOrphaned: !l.isRunning, HasCrashed: !l.isRunning && !agentlog.IsWorkerCompletionCode(w.job.workerExitCode)}
	w.scheduleListenerAction(l, roundTripTime, func() {
		w.logWorkerExit(result)
		l.hasPrintedResult = l.Fault != printsNothing
		w.printLine(l, provider.ListenerLine{Kind: provider.LineJobCompleted, Result: result})
		if w.Job.ErrorLine != "" {
			w.printLine(l, provider.ListenerLine{Kind: provider.LineError, Text: w.Job.ErrorLine})
		}
		if !w.Job.ListenerHangs || l.isStopping {
			w.exitListener(l, w.Job.ListenerExit)
		}
	})
}

func (w *simulation) markJobLost() {
	if j := &w.job; j.assignedTo != nil {
		j.assignedTo.busyUntil, j.assignedTo = time.Now().Add(w.BusyAfterKillDuration), nil
	}
}

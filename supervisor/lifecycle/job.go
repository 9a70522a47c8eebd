package lifecycle

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"onejob/supervisor/provider"
)

// workerStartTimeout bounds the time for which a job may be assigned or announced without a worker.
const workerStartTimeout = 10 * time.Minute

var reasonNoWorker = fmt.Sprintf("a job was assigned, but no worker started within %s", workerStartTimeout)

// jobState describes the run's job.
type jobState struct {
	provider.Job     // its Result is the listener's, which getConfirmedJob verifies
	stage            jobStage
	startedAt        time.Time // the time of its assignment, until it is detected in the container
	logSummary       provider.JobLogSummary
	logDeadline      time.Time // the deadline of the read that will replace logSummary, or zero if there is none
	isWorkerOrphaned bool      // the worker outlived the listener
	isUnreportable   bool      // neither the worker nor the listener remained to report the job
	// isUnmonitored is true after a panic in the Runtime, which may then never report the worker's exit.
	isUnmonitored bool
	abortReason   exitReason     // set if onejob aborted the job
	cancelSignal  syscall.Signal // the stop signal that caused abortReason, if any
	exitReason    exitReason     // the classification of the finished job
}

// jobStage only increases, except that the service can revoke an assignment.
type jobStage int

const (
	jobNone      jobStage = iota
	jobAssigned           // the service reports a job, which has not reached the container
	jobAnnounced          // the listener printed LineJobStarted; from this stage on, no listener is started
	jobRunning            // the worker is running
	jobExited             // the worker has exited
)

func (j *jobState) isAssigned() bool      { return j.stage == jobAssigned }
func (j *jobState) hasStarted() bool      { return j.stage >= jobAnnounced }
func (j *jobState) hadWorker() bool       { return j.stage >= jobRunning }
func (j *jobState) isWorkerRunning() bool { return j.stage == jobRunning }
func (j *jobState) isInProgress() bool    { return j.hasStarted() && j.stage != jobExited }
func (j *jobState) isActive() bool        { return j.isAssigned() || j.isInProgress() }
func (j *jobState) isCompleted() bool     { return j.stage == jobExited && !j.isUnreportable }

// isResultLost reports whether the logs show that the service received no result. A job that the service cancelled needs none.
func (j *jobState) isResultLost() bool {
	hasFailed := j.logSummary.WorkerDied || j.logSummary.HasDeliveryFailed
	return hasFailed && j.getConfirmedJob().Result == ""
}

// getConfirmedJob returns the job with the result that the service has, or with none if there is no evidence of one.
// The listener prints a success only after the worker has reported it, but Failed and Canceled in any case.
// Abandoned states that the job was lost.
func (j *jobState) getConfirmedJob() provider.Job {
	job := j.Job
	switch {
	case isSuccess(job.Result) && !j.isUnreportable, job.Result == provider.ResultAbandoned:
	case job.Result == provider.ResultCanceled && j.logSummary.CancelledByService:
		job.Result = cmp.Or(j.logSummary.DeliveredResult, job.Result)
	default:
		job.Result = j.logSummary.DeliveredResult
	}
	return job
}

func isSuccess(result string) bool {
	return result == provider.ResultSucceeded || result == provider.ResultSucceededWithIssues
}

// getWorkerDeadline returns the time by which a worker must have started.
func (j *jobState) getWorkerDeadline() time.Time {
	if j.stage == jobNone {
		return noDeadline()
	}
	return j.startedAt.Add(workerStartTimeout)
}

// recordJobAssignment records whether the service reports a job for the agent. It has no effect once a job has started.
func (s *Supervisor) recordJobAssignment(isAssigned bool) {
	switch {
	case isAssigned && s.job.stage == jobNone:
		s.job.stage, s.job.startedAt = jobAssigned, time.Now()
		s.Log.Info("the service has assigned a job", "expected", "a worker", "seen", "none yet",
			"gives_up_in", formatTimeUntil(minTime(s.job.getWorkerDeadline(), s.getListenerStopTime())))
	case !isAssigned && s.job.isAssigned():
		s.job.stage = jobNone
	}
}

// inspectJobLogs reads the agent's log files if the listener's output does not show a successful job.
// It kills the steps of a crashed worker, which would otherwise keep running.
func (s *Supervisor) inspectJobLogs() {
	job := &s.job
	if isSuccess(job.Result) && !job.isUnreportable {
		return
	}
	s.startReadingJobLogs()
	if job.abortReason.outcome != "" {
		return // only the report needs the logs, so they must not delay the removal
	}
	s.waitForJobLogs()
	if !job.hadWorker() {
		if !job.logSummary.CancelledByService && s.listener.hasExitedWith(provider.ExitNormal) {
			agent, _ := s.getAgentStatus(relaunchCallTimeout, nil) // on an error, the job counts as failed
			job.logSummary.CancelledByService = agent.JobCancelled
		}
		return
	}
	// A step shares the process group of the worker and the listener, so one signal can kill both the worker and the listener, in either order.
	wereBothKilled := !job.isWorkerOrphaned && s.listener.hasCrashed && (job.Result == "" || job.logSummary.WorkerDied)
	job.isUnreportable = job.isUnreportable || wereBothKilled
	if job.isUnreportable || job.logSummary.WorkerDied {
		s.killJobSteps()
	}
	// The listener ignores the worker's result if a renewal is rejected or a cancellation arrives during the report.
	// Failed can be the effect of a cancellation, so it does not replace Canceled.
	delivered := job.logSummary.DeliveredResult
	if isSuccess(delivered) || delivered == provider.ResultFailed && job.Result != provider.ResultCanceled {
		job.Result, job.isUnreportable = delivered, false
	}
}

// startReadingJobLogs updates the job's logSummary asynchronously, because the volume may be unresponsive.
func (s *Supervisor) startReadingJobLogs() {
	deadline := deadlineAfter(diskTimeout / 2)
	s.job.logDeadline = deadline
	s.runInBackground(func() {
		summary := s.Runtime.ReadLogs(s.ctx)
		s.enqueueCallback(func() {
			if s.job.logDeadline.Equal(deadline) { // otherwise a later read has started
				s.job.logSummary, s.job.logDeadline = summary, time.Time{}
			}
		})
	})
}

func (s *Supervisor) waitForJobLogs() {
	s.waitUntil(s.job.logDeadline, func() bool { return s.job.logDeadline.IsZero() })
}

func (s *Supervisor) killJobSteps() {
	if !s.listener.hasExitedWith(provider.ExitUpdating) { // killing the updater would corrupt the agent's files
		s.Runtime.SignalJob(syscall.SIGKILL)
	}
}

// classifyJobResult returns the exit reason for a finished job.
// The outcome is OutcomeCompleted only if the worker exited, and nothing shows that its result was lost.
func (s *Supervisor) classifyJobResult() exitReason {
	job, process := s.job, s.listener.listenerProcess
	errorSuffix := ""
	if lastError := cmp.Or(process.errorLine, process.connectError); lastError != "" {
		errorSuffix = "; the listener's last error: " + lastError
	}
	isCancelledByListener := !job.logSummary.CancelledByService && (process.hasCrashed || process.errorLine != "")
	switch {
	case !job.hadWorker() && job.logSummary.CancelledByService && process.hasExitedWith(provider.ExitNormal):
		return exitReason{OutcomeRetired, "the job was cancelled at the service before it began"}
	case !job.hadWorker():
		return exitReason{OutcomeFailed, fmt.Sprintf("the listener accepted a job, then terminated with %s before a worker started", process.exitEvent.Status)}
	case job.isUnreportable:
		return exitReason{OutcomeFailed, fmt.Sprintf("the worker died, and the listener (%s) was not running to report the job", process.exitEvent.Status)}
	case job.Result == provider.ResultAbandoned:
		return exitReason{OutcomeFailed, "the job ended as Abandoned, as the listener could not renew its lease" + errorSuffix}
	case job.Result == provider.ResultCanceled && isCancelledByListener:
		return exitReason{OutcomeFailed, "the job ended as Canceled, though the service had not requested that" + errorSuffix}
	case job.isResultLost() && job.logSummary.WorkerDied:
		return exitReason{OutcomeFailed, "the worker died, and the service did not receive the job's result" + errorSuffix}
	case job.isResultLost():
		return exitReason{OutcomeFailed, "the service did not receive the job's result" + errorSuffix}
	case job.Result == provider.ResultCanceled:
		return exitReason{OutcomeCompleted, "the job ended as Canceled" + errorSuffix}
	case job.logSummary.WorkerDied && job.Result == provider.ResultFailed:
		return exitReason{OutcomeCompleted, "the worker died, which fails the job"}
	case s.isJobResultMissing():
		return exitReason{OutcomeCompleted, "the worker exited, but the listener printed no result; look the job up at the service" + errorSuffix}
	}
	return exitReason{OutcomeCompleted, "the job completed"}
}

func (s *Supervisor) isJobResultMissing() bool {
	return s.job.Result == "" && s.listener.isOutputRecognized
}

// isWorkerCrashSuspected reports whether the logs show a crash of the worker, or the listener printed no job result.
func (s *Supervisor) isWorkerCrashSuspected() bool {
	return s.job.logSummary.WorkerDied || s.isJobResultMissing()
}

// failIfJobUnreported changes OutcomeCompleted to OutcomeFailed if the logs have no evidence of a delivered result, and
// a rejected removal shows that the service still has the job.
func (s *Supervisor) failIfJobUnreported() {
	job := &s.job
	if job.exitReason.outcome != OutcomeCompleted || job.logSummary.DeliveredResult != "" || !s.registrations.isCurrentPending() {
		return
	}
	// Without RemovesAgentAfterJob, the service keeps a cancelled job until the worker reports it.
	isResultAmbiguous := job.Result == provider.ResultFailed || job.Result == provider.ResultCanceled && !s.service.capabilities.RemovesAgentAfterJob
	if s.registrations.current.hasUnreportedJob && (s.isWorkerCrashSuspected() || isResultAmbiguous) {
		job.exitReason = exitReason{OutcomeFailed, "the worker exited without reporting the job, which the service still has"}
		s.killJobSteps()
	}
}

package lifecycle_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/azure"
	"onejob/supervisor/provider/github"
)

// completionFault is what happens to the call that reports the job's result.
type completionFault int

const (
	completionSucceeds         completionFault = iota
	completionHangs                            // the service abandons the job, and rejects the next renewal
	completionIsRejected                       // the service has abandoned the job, and no renewal is due
	completionExhaustsRetries                  // the service still has the job
	completionPrecedesARenewal                 // it succeeds, so the renewal is rejected
	completionFaultCount
)

// jobLogs has the vendors' lines, which the adapters parse.
type jobLogs struct{ listener, worker string }

var (
	summarizeGitHubLogs = github.New().Profile().SummarizeJobLogs
	summarizeAzureLogs  = azure.New().Profile().SummarizeJobLogs
)

const (
	workerCrashLine      = "[t INFO JobDispatcher] Return code 1 indicate worker encounter an unhandled exception or app crash\n"
	crashReportErrorLine = "[t ERR  JobDispatcher] Fail to raise job completion back to service.\n"
	leaseInvalidLine     = "[t INFO JobDispatcher] job is no longer valid, stop renew job request.\n"
)

func (w *simulation) isGitHub() bool { return w.Capabilities.RemovesAgentAfterJob }

func (w *simulation) summarizeJobLogs() provider.JobLogSummary {
	logs := w.job.logs
	if w.job.isCancelled {
		logs.listener += "[t INFO JobDispatcher] Job cancellation request 1 received\n"
	}
	if w.isGitHub() {
		return summarizeGitHubLogs(logs.listener, logs.worker)
	}
	return summarizeAzureLogs(logs.listener, logs.worker)
}

// reportResult makes the worker's completion call. The listener prints printedResult unless a fault changes it.
func (w *simulation) reportResult(printedResult string) {
	j, fault := &w.job, w.Job.CompletionFault
	workerResult := printedResult
	if printedResult == provider.ResultAbandoned {
		workerResult = provider.ResultCanceled
	}
	isCancelled := workerResult == provider.ResultCanceled
	j.isReporting = true
	j.logs.worker += "[t INFO JobRunner] Job result after all job steps finish: " + workerResult + "\n[t INFO JobRunner] Raising job completed\n"
	if fault == completionExhaustsRetries {
		w.markJobLost()
	} else {
		w.finishJobAtService()
	}
	switch {
	case fault == completionPrecedesARenewal && !isCancelled:
		j.logs.listener += leaseInvalidLine
		w.recordDelivery(workerResult)
		w.exitWorker(provider.ResultAbandoned)
		j.wasAbandoned = w.VolumeHangsAt > 0
	case fault == completionSucceeds || fault == completionPrecedesARenewal:
		w.recordDelivery(workerResult)
		w.exitWorker(printedResult)
	case fault == completionHangs:
		j.logs.listener += leaseInvalidLine
		w.scheduleChange(requestTimeoutLatency, func() { w.failDelivery(provider.ResultAbandoned) })
	case isCancelled:
		w.failDelivery(printedResult)
	default:
		if w.isGitHub() && w.listener.isRunning {
			j.logs.listener += workerCrashLine + crashReportErrorLine
		}
		w.failDelivery(provider.ResultFailed)
	}
}

func (w *simulation) recordDelivery(result string) {
	j := &w.job
	j.isReported, j.deliveredResult = true, result
	j.workerExitCode = 100 + slices.Index([]string{provider.ResultSucceeded, "", provider.ResultFailed, provider.ResultCanceled}, result)
	if !w.isGitHub() {
		j.logs.worker += "[t INFO JobRunner] Job completed event raised successfully - Final result: " + result + "\n"
	}
}

// failDelivery makes GitHub's worker throw, and Azure's exit as if a step had failed.
func (w *simulation) failDelivery(printedResult string) {
	j := &w.job
	switch {
	case !j.isRunning:
		return
	case w.isGitHub():
		j.workerExitCode = 1
		j.logs.worker += "[t ERR  Worker] System.AggregateException\n"
	default:
		j.workerExitCode = 102
		j.logs.worker += "[t ERR  JobRunner] Timeline record updates failed - All 5 retry attempts exhausted\n"
	}
	w.exitWorker(printedResult)
}

// reportCrash is the listener's completion call for a killed worker, which only GitHub's makes.
func (w *simulation) reportCrash() {
	j := &w.job
	j.hasWorkerCrashed, j.workerExitCode = true, 137
	j.logs.listener += workerCrashLine
	j.isReported = j.finishedOnAgent != nil && !j.isReporting
	switch {
	case !w.isGitHub():
	case w.Job.KillsGroup || w.Job.CompletionFault != completionSucceeds:
		j.logs.listener += crashReportErrorLine
	default:
		j.isReported, j.deliveredResult = true, provider.ResultFailed
		w.finishJobAtService()
	}
}

// logWorkerExit writes the lines that precede the listener's result line.
func (w *simulation) logWorkerExit(printedResult string) {
	j := &w.job
	if w.isGitHub() {
		j.logs.listener += fmt.Sprintf("[t INFO ProcessInvokerWrapper] Finished process 9 with exit code %d, and elapsed time\n", j.workerExitCode)
	}
	if printedResult != provider.ResultAbandoned && printedResult != provider.ResultCanceled {
		j.logs.listener += fmt.Sprintf("[t INFO JobDispatcher] Worker finished for job 1. Code: %d\n", j.workerExitCode)
	}
	j.logs.listener += "[t INFO JobDispatcher] finish job request for job 1 with result: " + printedResult + "\n"
}

// isUnreportedJobAnError is false for a job that the service cancelled, and if the logs that show the loss are unreadable.
func (w *simulation) isUnreportedJobAnError() bool {
	if w.job.isReporting {
		return w.VolumeHangsAt == 0 && (!w.job.isCancelled || w.report.Job.Result != provider.ResultCanceled)
	}
	return !w.job.hasWorkerCrashed || w.VolumeHangsAt == 0 || w.isLostJobDetectable()
}

// checkReportedResult checks that the report has a job's result only if the service received it, and does not lose one.
func (w *simulation) checkReportedResult() {
	if w.report.Job == nil {
		return
	}
	reported, delivered := w.report.Job.Result, w.job.deliveredResult
	hasEvidence := w.VolumeHangsAt == 0 && w.listener.hasPrintedResult
	switch {
	case reported == delivered:
	case reported == provider.ResultCanceled && w.job.isCancelled:
	case reported != "" && reported != provider.ResultAbandoned:
		w.recordViolation("honest result: the report has %q, but the service received %q", reported, delivered)
	case w.report.Outcome == lifecycle.OutcomeCompleted && hasEvidence:
		w.recordViolation("honest result: the service received %q, but the report has %q", delivered, reported)
	}
}

func TestReportedResult(t *testing.T) {
	var cases []testCase
	for vendor, capabilities := range map[string]provider.Capabilities{"GitHub": githubCapabilities, "Azure": azureCapabilities} {
		addCase := func(name string, fault completionFault, stepsResult string, expectedCode int, reportedResult string) {
			configure := func(s *scenario) {
				s.Capabilities, s.Job = capabilities, newJobAt(second, time.Minute)
				s.Job.CompletionFault, s.Job.Result = fault, stepsResult
			}
			hasExpectedResult := func(w *simulation) bool { return w.report.Job.Result == reportedResult }
			cases = append(cases, testCase{vendor + ": " + name, configure, expectedResult{exitCode: expectedCode, condition: hasExpectedResult}})
		}
		addCase("the call hangs", completionHangs, provider.ResultSucceeded, 70, provider.ResultAbandoned)
		addCase("the call is rejected", completionIsRejected, provider.ResultSucceeded, 70, "")
		addCase("the call exhausts its retries", completionExhaustsRetries, provider.ResultFailed, 70, "")
		addCase("a success precedes a renewal", completionPrecedesARenewal, provider.ResultSucceeded, 0, provider.ResultSucceeded)
		addCase("a failure precedes a renewal", completionPrecedesARenewal, provider.ResultFailed, 0, provider.ResultFailed)
	}
	runTestCases(t, cases)
}

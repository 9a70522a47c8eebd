package agentlog

import (
	"strings"
	"testing"
)

func TestDeliveredResultRequiresEvidenceOfASuccessfulReport(t *testing.T) {
	const (
		leaseInvalid  = "[t INFO JobDispatcher] TaskAgentJobNotFoundException received when renew job 1, job is no longer valid, stop renew job request.\n"
		stepsFinished = "[t INFO JobRunner] Job result after all job steps finish: Succeeded\n"
		reporting     = "[t INFO JobRunner] Raising job completed event.\n"
		completed     = "[t INFO Worker] Job completed.\n"
		acknowledged  = "[t INFO JobRunner] [CompleteJobAsync] Timeline record updates completed - Job completed event raised successfully - Final result: "
		crashReported = "[t INFO JobDispatcher] Plan event reporting completed successfully [JobId:1, Result:Failed]\n"
		attemptFailed = "[t ERR  JobRunner] Catch exception while attempting to raise JobCompletedEvent for job 1, job request 2.\n"
		planNotFound  = "[t ERR  JobRunner] TaskOrchestrationPlanNotFoundException received, while attempting to raise JobCompletedEvent for job 1.\n"
		exhausted     = "[t ERR  JobRunner] Timeline record updates failed - All 5 retry attempts exhausted, throwing AggregateException\n"
	)
	formatProcessExit := func(code string) string {
		return "[t INFO ProcessInvokerWrapper] Finished process 38 with exit code " + code + ", and elapsed time 00:08:55.5.\n"
	}
	const workerFailed = "[t INFO JobDispatcher] Worker finished for job 1. Code: 102\n"
	for name, test := range map[string]struct {
		listenerLog, workerLog, expectedResult string
		isFailureExpected                      bool
	}{
		"the report hangs":                  {leaseInvalid, stepsFinished + reporting, "", false},
		"the report throws":                 {leaseInvalid + formatProcessExit("1"), stepsFinished + reporting + completed, "", false},
		"the report precedes a renewal":     {leaseInvalid + formatProcessExit("100"), "", "Succeeded", false},
		"a step fails":                      {formatProcessExit("102"), reporting, "Failed", false},
		"a step fails in an outage":         {formatProcessExit("102"), completed, "Failed", false},
		"the worker's log is missing":       {workerFailed, "", "", false},
		"the worker is cancelled":           {formatProcessExit("103"), reporting, "Canceled", false},
		"another exit code":                 {formatProcessExit("1000"), reporting, "", false},
		"Azure acknowledges":                {leaseInvalid, acknowledged + "SucceededWithIssues [a1b2]", "SucceededWithIssues", false},
		"Azure acknowledges a crash":        {crashReported, "", "Failed", false},
		"an old agent succeeds on a retry":  {workerFailed, reporting + strings.Repeat(attemptFailed, 4), "Failed", false},
		"an old agent exhausts its retries": {workerFailed, reporting + strings.Repeat(attemptFailed, 5), "", true},
		"a new agent exhausts its retries":  {workerFailed, reporting + exhausted, "", true},
		"Azure rejects the report":          {workerFailed, stepsFinished + reporting + planNotFound, "", true},
	} {
		summary := SummarizeJobLogs(test.listenerLog, test.workerLog)
		if summary.DeliveredResult != test.expectedResult || summary.HasDeliveryFailed != test.isFailureExpected {
			t.Errorf("%s: got %+v, want the result %q and HasDeliveryFailed %t", name, summary, test.expectedResult, test.isFailureExpected)
		}
	}
}

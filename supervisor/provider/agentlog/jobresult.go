package agentlog

import (
	"regexp"
	"strings"
	"sync"

	"onejob/supervisor/provider"
)

// SummarizeJobLogs parses the tails of the two logs. It ignores "Job result after all job steps finish", which the
// worker logs before it reports the result.
func SummarizeJobLogs(listenerLog, workerLog string) provider.JobLogSummary {
	summary := provider.JobLogSummary{
		WorkerDied:         strings.Contains(listenerLog, "indicate worker encounter an unhandled exception or app crash"),
		CancelledByService: strings.Contains(listenerLog, "] Job cancellation request "),
		HasDeliveryFailed:  hasCompletionEventFailed(workerLog),
		DeliveredResult:    findLastMatch(acknowledgementPattern(), listenerLog+workerLog),
	}
	if summary.DeliveredResult == "" && !summary.HasDeliveryFailed {
		summary.DeliveredResult = findExitCodeResult(listenerLog, workerLog)
	}
	return summary
}

// acknowledgementPattern matches what Azure's worker, or the listener of a crashed one, logs after a successful report.
// Agents from before August 2025 do not log it.
var acknowledgementPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:Job completed event raised successfully - Final result: |Plan event reporting completed successfully \[JobId:\S+ Result:)(\w+)`)
})

// completionCodePattern captures the index in jobResults that the worker's exit code encodes.
var completionCodePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:Finished process \d+ with exit code|Worker finished for job \S+ Code:) 10([0-5])\b`)
})

// hasCompletionEventFailed reports whether the worker stopped retrying the event that reports its result on Azure and
// on GitHub Enterprise Server. It then exits as if a step had failed.
func hasCompletionEventFailed(workerLog string) bool {
	const maxAttempts = 5
	return strings.Contains(workerLog, "Exception received, while attempting to raise JobCompletedEvent") ||
		strings.Contains(workerLog, "Timeline record updates failed - All ") ||
		strings.Count(workerLog, "Catch exception while attempting to raise JobCompletedEvent") >= maxAttempts
}

// findExitCodeResult returns the result in the worker's exit code, which follows a successful report, or "".
// Failed is the exception: it also requires a workerLog in which a failed report would be visible.
func findExitCodeResult(listenerLog, workerLog string) string {
	digit := findLastMatch(completionCodePattern(), listenerLog)
	if digit == "" {
		return ""
	}
	result := jobResults[digit[0]-'0']
	// Retries during an outage can push the first line out of the tail. The second is absent after a cancellation.
	hasReport := strings.Contains(workerLog, "Raising job completed") || strings.Contains(workerLog, " Worker] Job completed.")
	if result == provider.ResultFailed && !hasReport {
		return ""
	}
	return result
}

// findLastMatch returns the first group of the last match of pattern in text, or "".
func findLastMatch(pattern *regexp.Regexp, text string) string {
	matches := pattern.FindAllStringSubmatch(text, -1)
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1][1]
}

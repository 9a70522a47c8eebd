package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

func TestOutcomeClassification(t *testing.T) { runTestCases(t, listOutcomeCases()) }

func listOutcomeCases() []testCase {
	return []testCase{
		{"a gateway's reply is no removal",
			func(s *scenario) {
				s.Capabilities, s.GatewayResponds, s.Signals = githubCapabilities, timeRange{minute, 2 * second}, newSigtermAt(minute)
			},
			expectedResult{minDuration: minute + 2*second}},
		{"a runner that is hidden from us is named as left",
			func(s *scenario) {
				s.Capabilities, s.AccessRevoked, s.Signals = githubCapabilities, timeRange{minute, time.Hour}, newSigtermAt(40*minute)
			},
			expectedResult{exitCode: 75, isLeaked: true, registrationCount: 1, launchCount: 1}},
		{"a runner that was deleted is confirmed as gone",
			func(s *scenario) {
				s.Capabilities, s.DeletedAt, s.Signals = githubCapabilities, 30*second, newSigtermAt(minute)
			},
			expectedResult{maxDuration: minute + second}},
		{"a normal run on GitHub makes two calls",
			func(s *scenario) { s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, minute) },
			expectedResult{maxCallCount: 2, printedLogs: []lifecycle.LogKind{}, condition: func(w *simulation) bool { return !strings.Contains(w.log.String(), "level=WARN") }}},
		{"a removal waits for a rotated token",
			func(s *scenario) {
				s.Job, s.AccessRevoked = newJobAt(5*second, minute), timeRange{30 * second, 2 * minute}
			},
			expectedResult{minDuration: 150 * second}},
		{"refusals are retried for two minutes, as the log says",
			func(s *scenario) {
				s.Job, s.AccessRevoked = newJobAt(5*second, minute), timeRange{30 * second, time.Hour}
			},
			expectedResult{exitCode: 75, minDuration: 184 * second, maxDuration: 187 * second, isLeaked: true, maxCallCount: 15, logText: "gives_up_in=2m0s"}},
		{"a credential that never worked is not waited for",
			func(s *scenario) { s.HasPredecessor, s.AccessRevoked = true, timeRange{0, time.Hour} },
			expectedResult{exitCode: 77, maxDuration: second, isLeaked: true, logText: `level=ERROR msg="the run was unsuccessful" exit_code=77`}},
		{"a stop gives up a request that was never sent, and names nothing",
			func(s *scenario) { s.DNSHangs, s.Signals = timeRange{0, time.Hour}, newSigtermAt(second) },
			expectedResult{maxDuration: 1100 * time.Millisecond}},
		{"a state file's entries for other containers' agents are left alone",
			func(s *scenario) {
				s.Capabilities, s.HasForeignStateFile, s.Job = githubCapabilities, true, newJobAt(5*second, 0)
			},
			expectedResult{reason: "the job completed"}},
		{"a killed worker whose job Azure still has is a failure",
			func(s *scenario) { s.Job = newJobAt(5*second, time.Hour); s.Job.WorkerKilledAfter = minute },
			expectedResult{exitCode: 70, reason: "the service did not receive", printedLogs: []lifecycle.LogKind{lifecycle.WorkerLog, lifecycle.ListenerLog}}},
		{"the step of a killed worker is ended at once",
			func(s *scenario) {
				s.Job = newJobAt(5*second, time.Hour)
				s.Job.WorkerKilledAfter, s.Job.ListenerHangs = minute, true
			},
			expectedResult{exitCode: 70, minDuration: 11 * minute, condition: func(w *simulation) bool { return w.stepsKilledAt > minute && w.stepsKilledAt < 68*second }}},
		{"a killed worker is a failure when no service can say that its job was reported",
			func(s *scenario) {
				s.Capabilities, s.Job, s.APIOutage = githubCapabilities, newJobAt(5*second, time.Hour), timeRange{minute, time.Hour}
				s.Job.WorkerKilledAfter, s.Job.CompletionFault = minute, completionExhaustsRetries
			},
			expectedResult{exitCode: 70, isLeaked: true, reason: "the worker died"}},
		{"without readable logs, a rejected removal shows that the job is unreported",
			func(s *scenario) {
				s.Job, s.VolumeHangsAt = newJobAt(5*second, time.Hour), 30*second
				s.Job.WorkerKilledAfter = minute
			},
			expectedResult{exitCode: 70, reason: "the service still has"}},
		{"a step that takes the worker and the listener with it is a failure, though the service lets go at once",
			func(s *scenario) {
				s.Job, s.BusyAfterKillDuration = newJobAt(5*second, time.Hour), 0
				s.Job.WorkerKilledAfter, s.Job.KillsGroup = minute, true
			},
			expectedResult{exitCode: 70, reason: "was not running to report"}},
		{"the same, if the listener lasts long enough to print a result",
			func(s *scenario) {
				s.Job, s.BusyAfterKillDuration = newJobAt(5*second, time.Hour), 0
				s.Job.WorkerKilledAfter, s.Job.ListenerExit = minute, provider.ExitCrashed
			},
			expectedResult{exitCode: 70, reason: "was not running to report"}},
		{"a job whose steps failed has completed, even if the listener then crashes",
			func(s *scenario) {
				s.Job = newJobAt(5*second, minute)
				s.Job.Result, s.Job.ListenerExit = provider.ResultFailed, provider.ExitCrashed
			},
			expectedResult{reason: "the job completed", printedLogs: []lifecycle.LogKind{}, condition: func(w *simulation) bool { return w.stepsKilledAt == 0 }}},
		{"an abandoned job is a failure",
			func(s *scenario) {
				s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, minute)
				s.Job.Result = provider.ResultAbandoned
			},
			expectedResult{exitCode: 70, reason: "Abandoned", printedLogs: []lifecycle.LogKind{lifecycle.WorkerLog, lifecycle.ListenerLog}}},
		{"a job that the listener cancelled is a failure, with the listener's error",
			func(s *scenario) {
				s.Job = newJobAt(5*second, minute)
				s.Job.Result, s.Job.ErrorLine = provider.ResultCanceled, "401"
			},
			expectedResult{exitCode: 70, reason: "the listener's last error: 401"}},
		{"a job that a person cancelled is none, whatever error follows",
			func(s *scenario) {
				s.Job = newJobAt(5*second, minute)
				s.Job.Result, s.Job.IsCancelledByUser, s.Job.ErrorLine = provider.ResultCanceled, true, "cannot delete the session"
			},
			expectedResult{reason: "as Canceled"}},
		{"a job that is cancelled as it is picked up is no failure",
			func(s *scenario) { s.Job = newJobAt(5*second, minute); s.Job.CancelledAtPickup = true },
			expectedResult{maxDuration: 6 * second, reason: "cancelled at the service", launchCount: 1}},
		{"jobs that vanish at the acknowledgement are no failures, however many",
			func(s *scenario) {
				s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, minute)
				s.Job.RevokedOfferCount = 7
			},
			expectedResult{registrationCount: 8, reason: "the job completed", condition: func(w *simulation) bool { return !strings.Contains(w.log.String(), "level=WARN") }}},
		{"an agent that someone disables says so, and stays",
			func(s *scenario) { s.DisabledAt, s.Signals = minute, newSigtermAt(24*minute) },
			expectedResult{minDuration: 24 * minute, registrationCount: 1, launchCount: 1, logText: `level=WARN msg="the agent is disabled`}},
		{"a listener that keeps failing has its log shown",
			func(s *scenario) {
				s.Listeners = repeatListener(9, listenerScenario{Fault: exitsEarly, ExitAfter: 2 * second})
			},
			expectedResult{exitCode: 70, printedLogs: []lifecycle.LogKind{lifecycle.ListenerLog}}},
		{"a killed predecessor that still shows as online is waited for",
			func(s *scenario) { s.ConfiguredName, s.NameOnlineDuration, s.Job = "box", 4*second, newJobAt(0, 0) },
			expectedResult{minDuration: 4 * second, maxDuration: 10 * second, reason: "the job completed"}},
		{"a live agent keeps its name",
			func(s *scenario) { s.ConfiguredName, s.NameOnlineDuration = "box", provider.NoTimeout },
			expectedResult{exitCode: 64, minDuration: 2 * minute, maxDuration: 2*minute + second, maxCallCount: 22, reason: "an online agent"}},
	}
}

package lifecycle_test

import (
	"syscall"
	"testing"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

func TestJobProtection(t *testing.T) { runTestCases(t, listJobProtectionCases()) }

func isJobReported(w *simulation) bool         { return w.job.isReported }
func isJobUninterrupted(w *simulation) bool    { return w.job.isReported && !w.job.wasInterrupted }
func isJobCancelledCleanly(w *simulation) bool { return w.job.isReported && !w.job.wasFailedBySignal }

func addStopDuringJob(s *scenario) *jobScenario {
	s.Job, s.Signals = newJobAt(5*second, time.Hour), newSigtermAt(minute)
	return s.Job
}

// addShortBrokerOutage makes the first listener report a connect error after a minute.
func addShortBrokerOutage(s *scenario) {
	s.BrokerOutage, s.Listeners = timeRange{minute, 5 * second}, repeatListener(1, listenerScenario{ErrorAfter: second})
}

// addListenerCrashAfterTERM has a job assigned a second before TERM, and the listener dead a second after.
func addListenerCrashAfterTERM(s *scenario) {
	s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: exitsEarly, ExitAfter: 31 * second}), newJobAt(29*second, second)
	s.Timeouts.Stop, s.Signals, s.Job.PickupDelay = 30*second, newSigtermAt(30*second), 3*second
}

func listJobProtectionCases() []testCase {
	stuck := expectedResult{exitCode: 70, minDuration: 16*minute + 45*second, maxDuration: 25*minute + 10*second, reason: "the worker has not exited"}
	return []testCase{
		{"a worker that waits for a step's root child gets to report",
			func(s *scenario) { addStopDuringJob(s).HasRootChild = true },
			expectedResult{exitCode: 143, minDuration: minute + 8300*time.Millisecond, maxDuration: minute + 9*second, condition: isJobReported}},
		{"a listener that lingers after such a late report does not hold up the removal",
			func(s *scenario) {
				job := addStopDuringJob(s)
				job.HasRootChild, job.ListenerHangs, s.Capabilities, s.Listeners = true, true, githubCapabilities, repeatListener(1, listenerScenario{IgnoredSigintCount: 1000})
			},
			expectedResult{exitCode: 143, condition: func(w *simulation) bool {
				return w.report.RegistrationStatus == "removed" && w.report.SecondsByPhase[lifecycle.PhaseRemove] == 0
			}}},
		{"the steps get TERM only once a slow listener has told the worker",
			func(s *scenario) { addStopDuringJob(s).CancelDelay = 2830 * time.Millisecond },
			expectedResult{exitCode: 143, minDuration: minute + 3830*time.Millisecond, maxDuration: minute + 4500*time.Millisecond, condition: isJobCancelledCleanly}},
		{"a step that traps that late TERM has its usual time before KILL",
			func(s *scenario) {
				addStopDuringJob(s).CancelDelay = 2830 * time.Millisecond
				s.Job.TrapsSigterm = true
			},
			expectedResult{exitCode: 143, minDuration: minute + 6*second, maxDuration: minute + 7*second, condition: isJobCancelledCleanly}},
		{"a worker that is never told still reports within the budget",
			func(s *scenario) { addStopDuringJob(s).CancelDelay = time.Hour },
			expectedResult{exitCode: 143, minDuration: minute + 5*second, maxDuration: minute + 6*second, condition: isJobReported}},
		{"an assigned job runs, though its listener dies after TERM while the API is down",
			func(s *scenario) { addListenerCrashAfterTERM(s); s.APIOutage = timeRange{29 * second, 5 * second} },
			expectedResult{launchCount: 2, reason: "the job completed"}},
		{"an assigned job runs, though its listener leaves to update itself after TERM",
			func(s *scenario) { addListenerCrashAfterTERM(s); s.Listeners[0].Exit = provider.ExitUpdating },
			expectedResult{launchCount: 2, reason: "the job completed"}},
		{"an assigned job runs, though its listener leaves to update itself as the agent retires",
			func(s *scenario) {
				addListenerCrashAfterTERM(s)
				s.Listeners[0].Exit, s.Signals, s.Timeouts.Idle = provider.ExitUpdating, nil, 29*second
			},
			expectedResult{launchCount: 2, reason: "the job completed", logText: "to=retire"}},
		{"an assigned job runs, though TERM comes in the middle of a self-update",
			func(s *scenario) {
				addListenerCrashAfterTERM(s)
				s.Listeners[0].Exit, s.Signals = provider.ExitUpdating, newSigtermAt(33*second)
			},
			expectedResult{launchCount: 2, reason: "the job completed", logText: "to=update"}},
		{"a job that is known to be assigned gets its listener with no answer from the API",
			func(s *scenario) {
				addListenerCrashAfterTERM(s)
				s.APIOutage = timeRange{30500 * time.Millisecond, 22 * second}
			},
			expectedResult{launchCount: 2, reason: "the job completed"}},
		{"a job in the hands of a paused listener runs, though TERM comes while the API is down",
			func(s *scenario) {
				s.Job, s.Timeouts.Stop, s.Signals = newJobAt(30*second, second), 30*second, newSigtermAt(32*second)
				s.Job.PollFails, s.Job.OutputLineDelay = true, 100*time.Millisecond
				s.ProbesFail, s.APIOutage = timeRange{20 * second, time.Hour}, timeRange{29 * second, 25 * second}
			},
			expectedResult{launchCount: 1, reason: "the job completed", condition: isJobUninterrupted}},
		{"a job that arrives in the cancel window gets its worker first, so that the cancel is reported",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(minute+2*second, time.Hour), newSigtermAt(minute)
				s.Capabilities, s.APIOutage, s.Job.WorkerStartDelay = githubCapabilities, timeRange{minute, 4 * second}, second
			},
			expectedResult{exitCode: 143, condition: isJobReported}},
		{"an assigned job that is slow to be fetched gets its worker first too",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(minute, time.Hour), newSigtermAt(minute+time.Millisecond)
				s.Job.PickupDelay = 3 * second
			},
			expectedResult{exitCode: 143, condition: isJobReported}},
		{"so does a job that the listener has in hand, but has not mentioned",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(minute, time.Hour), newSigtermAt(minute+time.Millisecond)
				s.Capabilities, s.Job.OutputLineDelay, s.Job.WorkerStartDelay = githubCapabilities, 3*second, 4*second
			},
			expectedResult{exitCode: 143, condition: isJobReported}},
		{"so does a job whose listener dies in the cancel window",
			func(s *scenario) {
				addListenerCrashAfterTERM(s)
				s.Timeouts.Stop, s.Listeners[0].ExitAfter = 10*second, 31200*time.Millisecond
				s.Job.QueuedAt, s.Job.PickupDelay = 29900*time.Millisecond, 1500*time.Millisecond
			},
			expectedResult{exitCode: 143, launchCount: 2, condition: isJobReported}},
		{"INT too lets a job reach its worker",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(minute, time.Hour), []timedSignal{{minute + 200*time.Millisecond, syscall.SIGINT}}
				s.Capabilities, s.Timeouts.Stop, s.Job.OutputLineDelay, s.Job.WorkerStartDelay = githubCapabilities, provider.NoTimeout, second, 2*second
			},
			expectedResult{exitCode: 130, maxDuration: minute + 8*second, condition: isJobReported}},
		{"INT waits no more than 10 s for a worker, whatever the budget",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(minute, time.Hour), []timedSignal{{minute + second, syscall.SIGINT}}
				s.Timeouts.Stop, s.BusyAfterKillDuration, s.Job.NoWorker = provider.NoTimeout, 0, true
			},
			expectedResult{exitCode: 130, maxDuration: minute + 11*second, logText: "cancels_job_in=9.1s"}},
		{"an agent that was disabled but could not be removed does not idle for ever",
			func(s *scenario) {
				s.Listeners = repeatListener(1, listenerScenario{Fault: hasSessionConflict, ExitsOnConflict: true, ExitAfter: 210 * second, Exit: provider.ExitRejected})
				s.APIOutage, s.Job, s.Signals = timeRange{1070 * time.Millisecond, 4 * minute}, newJobAt(5*minute, second), newSigtermAt(10*time.Hour)
			},
			expectedResult{maxDuration: 6 * minute, registrationCount: 2, reason: "the job completed"}},
		{"with checks off, an assignment that is taken back is no failure",
			func(s *scenario) {
				s.Timeouts.CheckInterval, s.Timeouts.Connect, s.Listeners = provider.NoTimeout, 10*second, repeatListener(1, listenerScenario{Fault: printsNothing})
				s.Job, s.BusyAfterKillDuration, s.Signals = newJobAt(5*second, 0), minute, newSigtermAt(time.Hour)
				s.Job.IsNeverFetched = true
			},
			expectedResult{minDuration: time.Hour, maxCallCount: 6}},
		{"a dead volume does not hold up an idle stop",
			func(s *scenario) { s.VolumeHangsAt, s.Signals = 30*second, newSigtermAt(minute) },
			expectedResult{maxDuration: minute + 3*second}},
		{"a dead volume does not hold up a cancel",
			func(s *scenario) { addStopDuringJob(s); s.VolumeHangsAt = 30 * second },
			expectedResult{exitCode: 143, maxDuration: minute + 6*second, condition: isJobReported}},
		{"a listener that hangs in its start on a dead volume is given up, and its agent removed",
			func(s *scenario) { s.VolumeHangsAt = time.Millisecond },
			expectedResult{exitCode: 70, maxDuration: 3 * minute, registrationCount: 1}},
		{"a stop while such a listener is being ended leaves time to remove its agent",
			func(s *scenario) {
				s.VolumeHangsAt, s.Timeouts.Stop, s.Signals = time.Millisecond, 5*second, newSigtermAt(2*minute+4*second)
			},
			expectedResult{reason: "stopped by SIGTERM", registrationCount: 1}},
		{"probes that keep failing leave the listener its own try after a minute",
			func(s *scenario) {
				addShortBrokerOutage(s)
				s.ProbesFail, s.Job = timeRange{minute, time.Hour}, newJobAt(70*second, 0)
			},
			expectedResult{maxDuration: 2*minute + 5*second, registrationCount: 1, reason: "the job completed"}},
		{"with an expired token, a connect error leaves Azure's listener listening",
			func(s *scenario) {
				addShortBrokerOutage(s)
				s.AccessRevoked, s.Job = timeRange{30 * second, time.Hour}, newJobAt(2*time.Hour, 0)
			},
			expectedResult{launchCount: 1, reason: "the job completed"}},
		{"with the API down and the broker up, a connect error leaves Azure's listener listening",
			func(s *scenario) {
				addShortBrokerOutage(s)
				s.APIOutage, s.Job = timeRange{30 * second, time.Hour}, newJobAt(2*time.Hour, 0)
			},
			expectedResult{launchCount: 1, reason: "the job completed"}},
		{"with the API and the broker down, Azure's listener is given up at the outage timeout",
			func(s *scenario) {
				addShortBrokerOutage(s)
				s.BrokerOutage, s.APIOutage = timeRange{minute, time.Hour}, timeRange{minute, 16 * minute}
			},
			expectedResult{exitCode: 69, minDuration: 16 * minute, maxDuration: 18 * minute}},
		{"a worker that outlives its job at Azure is cancelled after two checks and the exit timeout",
			func(s *scenario) { s.Job = newJobAt(5*second, minute); s.Job.WorkerHangs = true }, stuck},
		{"a worker that outlives its job at GitHub is cancelled after two checks and the exit timeout",
			func(s *scenario) {
				s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, minute)
				s.Job.WorkerHangs = true
			}, stuck},
		{"a runner that is only hidden from us keeps its job",
			func(s *scenario) {
				s.Capabilities, s.Job, s.AccessRevoked = githubCapabilities, newJobAt(5*second, 3*time.Hour), timeRange{minute, 2 * time.Hour}
			},
			expectedResult{minDuration: 3 * time.Hour, condition: isJobUninterrupted}},
		{"a long job is checked no more than four times an hour",
			func(s *scenario) { s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, 5*time.Hour) },
			expectedResult{maxCallCount: 1 + 20 + 1, condition: isJobUninterrupted}},
		{"a container that becomes unfit takes no job",
			func(s *scenario) { s.UnhealthyAt, s.Job = minute, newJobAt(2*minute, 0) },
			expectedResult{exitCode: 70, maxDuration: minute + second, reason: "the engine died"}},
		{"an engine that goes down with the same stop does not fail an idle run",
			func(s *scenario) {
				s.Signals, s.APIOutage, s.UnhealthyAt = newSigtermAt(minute), timeRange{minute, 2 * second}, minute+second
			},
			expectedResult{reason: "stopped by SIGTERM"}},
		{"a container that becomes unfit lets its job finish",
			func(s *scenario) { s.UnhealthyAt, s.Job = minute, newJobAt(5*second, time.Hour) },
			expectedResult{condition: isJobUninterrupted}},
	}
}

package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

const (
	second = time.Second
	minute = time.Minute
)

func newSigtermAt(at time.Duration) []timedSignal { return []timedSignal{{at, syscall.SIGTERM}} }

func newJobAt(at, runs time.Duration) *jobScenario {
	return &jobScenario{QueuedAt: at, PickupDelay: 100 * time.Millisecond, WorkerStartDelay: 200 * time.Millisecond, Duration: runs, ListenerExit: provider.ExitNormal}
}

// expectedResult is the expected result of a scenario. A zero count is not checked.
type expectedResult struct {
	exitCode                       int
	minDuration, maxDuration       time.Duration // when the run ends
	registrationCount, launchCount int
	maxCallCount                   int
	maxConnectDuration             time.Duration
	isLeaked                       bool
	logText, reason                string
	printedLogs                    []lifecycle.LogKind
	condition                      func(*simulation) bool
}

func (want expectedResult) checkResult(t *testing.T, w *simulation) {
	t.Helper()
	for _, broken := range w.checkInvariants() {
		t.Error(broken)
	}
	if w.report.ExitCode != want.exitCode {
		t.Errorf("exit code %d, want %d", w.report.ExitCode, want.exitCode)
	}
	if w.runDuration < want.minDuration || want.maxDuration > 0 && w.runDuration > want.maxDuration {
		t.Errorf("ended at %s, want between %s and %s", w.runDuration, want.minDuration, want.maxDuration)
	}
	if left := w.listOwnedAgents(); want.isLeaked != (len(left) > 0) {
		t.Errorf("left at the service: %v", left)
	}
	if want.registrationCount > 0 && w.registrationCount != want.registrationCount {
		t.Errorf("%d registrations, want %d", w.registrationCount, want.registrationCount)
	}
	if want.launchCount > 0 && w.launchCount != want.launchCount {
		t.Errorf("%d launches, want %d", w.launchCount, want.launchCount)
	}
	if want.maxCallCount > 0 && w.callCount > want.maxCallCount {
		t.Errorf("%d API calls, want at most %d", w.callCount, want.maxCallCount)
	}
	if spent := w.report.SecondsByPhase[lifecycle.PhaseConnect]; want.maxConnectDuration > 0 && spent > want.maxConnectDuration.Seconds() {
		t.Errorf("%.1f s spent connecting, want at most %s", spent, want.maxConnectDuration)
	}
	if !strings.Contains(w.log.String(), want.logText) {
		t.Errorf("the log lacks %q", want.logText)
	}
	if !strings.Contains(w.report.Reason, want.reason) {
		t.Errorf("the reason lacks %q", want.reason)
	}
	if want.printedLogs != nil && !slices.Equal(w.printedLogs, want.printedLogs) {
		t.Errorf("showed the logs %v, want %v", w.printedLogs, want.printedLogs)
	}
	if want.condition != nil && !want.condition(w) {
		t.Errorf("the last condition fails, with the job %+v", w.job)
	}
	if t.Failed() {
		t.Logf("%s\n%s\n%s", w.report.EncodeJSON(), w.log.String(), strings.Join(w.trace, "; "))
	}
}

func repeatListener(count int, l listenerScenario) []listenerScenario {
	return slices.Repeat([]listenerScenario{l}, count)
}

// These run with the real defaults, which scenarios with real processes have to shorten.
func TestRunScenarios(t *testing.T) { runTestCases(t, listRunCases()) }

type testCase struct {
	name      string
	configure func(*scenario)
	expected  expectedResult
}

func (r testCase) runScenario() *simulation {
	s := newDefaultScenario()
	r.configure(&s)
	return runScenario(s)
}

func runTestCases(t *testing.T, rows []testCase) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { row.expected.checkResult(t, row.runScenario()) })
		})
	}
}

func listRunCases() []testCase {
	return []testCase{
		{"a long budget lets the job finish",
			func(s *scenario) {
				s.Job, s.Signals, s.Timeouts.Stop = newJobAt(5*second, 40*minute), newSigtermAt(minute), time.Hour
			},
			expectedResult{minDuration: 40 * minute, maxDuration: 41 * minute, launchCount: 1}},
		{"a budget of off never cancels",
			func(s *scenario) {
				s.Job, s.Signals, s.Timeouts.Stop = newJobAt(5*second, 20*time.Hour), newSigtermAt(minute), provider.NoTimeout
			},
			expectedResult{minDuration: 20 * time.Hour}},
		{"with 10 s, the job's processes get TERM at 1 s and 15 % of 9 s",
			func(s *scenario) { s.Job, s.Signals = newJobAt(5*second, time.Hour), newSigtermAt(minute) },
			expectedResult{exitCode: 143, minDuration: minute + 2350*time.Millisecond, maxDuration: minute + 3*second}},
		{"a step that traps TERM is killed at 40 %",
			func(s *scenario) {
				s.Job, s.Signals = newJobAt(5*second, time.Hour), newSigtermAt(minute)
				s.Job.TrapsSigterm = true
			},
			expectedResult{exitCode: 143, minDuration: minute + 4600*time.Millisecond, maxDuration: minute + 5200*time.Millisecond}},
		{"the window of a long budget is its last 30 s",
			func(s *scenario) {
				s.Job, s.Signals, s.Timeouts.Stop = newJobAt(5*second, time.Hour), newSigtermAt(minute), 10*minute
			},
			expectedResult{exitCode: 143, minDuration: 10*minute + 34500*time.Millisecond, maxDuration: 10*minute + 36*second}},
		{"the job is told of its cancel once, before any signal, and with the setting that would have saved it",
			func(s *scenario) { s.Job, s.Signals = newJobAt(5*second, time.Hour), newSigtermAt(minute) },
			expectedResult{exitCode: 143, reason: "ONEJOB_STOP_TIMEOUT (10s)", condition: func(w *simulation) bool {
				return len(w.jobAnnotations) == 1 && strings.Contains(w.jobAnnotations[0], "ONEJOB_STOP_TIMEOUT (10s)")
			}}},
		{"INT cancels at once, whatever the budget",
			func(s *scenario) {
				s.Job, s.Timeouts.Stop = newJobAt(5*second, time.Hour), provider.NoTimeout
				s.Signals = []timedSignal{{30 * second, syscall.SIGTERM}, {minute, syscall.SIGINT}}
			},
			expectedResult{exitCode: 130, minDuration: minute, maxDuration: minute + 6*second}},
		{"a second INT kills, and names the agent that stays busy",
			func(s *scenario) {
				s.Job, s.Timeouts.Stop = newJobAt(5*second, time.Hour), provider.NoTimeout
				s.Signals = []timedSignal{{minute, syscall.SIGINT}, {minute + second, syscall.SIGINT}}
			},
			expectedResult{exitCode: 130, maxDuration: minute + 11*second, isLeaked: true}},
		{"the idle timeout counts only listening",
			func(s *scenario) { s.Timeouts.Idle, s.BrokerOutage = 5*minute, timeRange{0, 3 * minute} },
			expectedResult{minDuration: 8 * minute, maxDuration: 8*minute + 10*second, registrationCount: 1}},
		{"a job that is assigned as the idle timeout passes runs to its end",
			func(s *scenario) {
				s.Timeouts.Idle, s.Job = 5*minute, newJobAt(5*minute+second, 20*minute)
				s.Job.PickupDelay, s.Job.OutputLineDelay = 12*second, 3*second
			},
			expectedResult{minDuration: 25 * minute, logText: "to=retire"}},
		{"a busy agent with no worker is given ten minutes, and removed once the service allows",
			func(s *scenario) {
				s.Timeouts.Idle, s.Job = minute, newJobAt(30*second, 0)
				s.Job.IsNeverFetched = true
			},
			expectedResult{exitCode: 70, minDuration: 11*minute + 30*second, maxDuration: 12*minute + 5*second}},
		{"a check finds a busy agent with no worker, with no idle timeout",
			func(s *scenario) {
				s.Job, s.BusyAfterKillDuration = newJobAt(30*second, 0), 35*minute
				s.Job.IsNeverFetched = true
			},
			expectedResult{exitCode: 70, minDuration: 35 * minute, maxDuration: 37 * minute}},
		{"a start line with no worker is given ten minutes",
			func(s *scenario) {
				s.Job, s.BusyAfterKillDuration = newJobAt(30*second, 0), minute
				s.Job.NoWorker = true
			},
			expectedResult{exitCode: 70, minDuration: 11*minute + 30*second, maxDuration: 12*minute + 5*second, launchCount: 1}},
		{"a listener that lingers is stopped at the exit timeout",
			func(s *scenario) { s.Job = newJobAt(5*second, minute); s.Job.ListenerHangs = true },
			expectedResult{minDuration: 110 * second, maxDuration: 111 * second, launchCount: 1}},
		{"the job timeout cancels",
			func(s *scenario) { s.Job, s.Timeouts.Job = newJobAt(5*second, 3*time.Hour), time.Hour },
			expectedResult{exitCode: 70, minDuration: time.Hour, maxDuration: time.Hour + 12*second, logText: "ONEJOB_JOB_TIMEOUT"}},
		{"the outage clock runs after a self-update too",
			func(s *scenario) {
				s.Listeners = []listenerScenario{{Fault: exitsEarly, Exit: provider.ExitUpdating, ExitAfter: 10 * second}, {Fault: hangsConnecting}}
				s.APIOutage, s.Signals = timeRange{5 * second, 40 * time.Hour}, newSigtermAt(30*time.Hour)
			},
			expectedResult{exitCode: 69, maxDuration: 30 * minute, isLeaked: true}},
		{"an outage that outlasts its limit releases the compute",
			func(s *scenario) {
				s.BrokerOutage, s.Listeners = timeRange{minute, time.Hour}, repeatListener(1, listenerScenario{ErrorAfter: 40 * second})
			},
			expectedResult{exitCode: 69, minDuration: 16 * minute, maxDuration: 17 * minute, registrationCount: 1, maxCallCount: 4}},
		{"an API that never answers releases the compute, with nothing left behind",
			func(s *scenario) { s.APIOutage = timeRange{0, time.Hour} },
			expectedResult{exitCode: 69, minDuration: 15 * minute, maxDuration: 15*minute + second, maxCallCount: 45}},
		{"a silent outage is found by the check",
			func(s *scenario) {
				s.BrokerOutage, s.Listeners = timeRange{minute, 2 * time.Hour}, repeatListener(1, listenerScenario{ErrorAfter: 2 * time.Hour})
			},
			expectedResult{exitCode: 69, minDuration: 30 * minute, maxDuration: 38 * minute, registrationCount: 1}},
		{"an API outage does not disturb a listener",
			func(s *scenario) {
				s.APIOutage, s.Job = timeRange{minute, 3 * time.Hour}, newJobAt(4*time.Hour, minute)
			},
			expectedResult{minDuration: 4 * time.Hour, registrationCount: 1, launchCount: 1}},
		{"outages do not disturb a job",
			func(s *scenario) {
				s.APIOutage, s.BrokerOutage, s.Job = timeRange{minute, time.Hour}, timeRange{minute, time.Hour}, newJobAt(5*second, 2*time.Hour)
			},
			expectedResult{minDuration: 2 * time.Hour, launchCount: 1}},
		{"an idle agent checks no more than four times an hour",
			func(s *scenario) { s.Signals = newSigtermAt(10 * time.Hour) },
			expectedResult{maxCallCount: 1 + 40 + 2}},
		{"a deleted record is replaced",
			func(s *scenario) { s.DeletedAt, s.Job = minute, newJobAt(30*minute, minute) },
			expectedResult{registrationCount: 2}},
		{"a record that stays offline is replaced",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: listensWithoutSession}), newJobAt(0, minute)
			},
			expectedResult{maxDuration: 26 * minute, registrationCount: 2}},
		{"records that stay offline are not replaced for ever",
			func(s *scenario) { s.Listeners = repeatListener(9, listenerScenario{Fault: listensWithoutSession}) },
			expectedResult{exitCode: 70, registrationCount: 5}},
		{"a session conflict gets a new identity at once",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: hasSessionConflict}), newJobAt(0, 0)
			},
			expectedResult{maxDuration: 3 * second, registrationCount: 2}},
		{"a listener that exits with a job waiting for it is relaunched under the same identity",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitRejected, ExitAfter: 5 * second}), newJobAt(0, 0)
				s.Job.PickupDelay = 12 * second
			},
			expectedResult{maxDuration: 20 * second, registrationCount: 1, launchCount: 2}},
		{"a waiting job keeps its identity after a failed registration too",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitRejected, ExitAfter: 5 * second}), newJobAt(0, 0)
				s.CallFaults, s.Job.PickupDelay = []callFault{callGetsInvalidResponse}, 12*second
			},
			expectedResult{maxDuration: 25 * second, launchCount: 2}},
		{"a listener that dies as the agent retires is relaunched for a waiting job",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitCrashed, ExitAfter: 35 * second}), newJobAt(30*second, minute)
				s.Timeouts.Idle, s.Job.PickupDelay = 30*second, 12*second
			},
			expectedResult{minDuration: 100 * second, registrationCount: 1, launchCount: 2, logText: "the job completed"}},
		{"a stop between two listeners does not lose a waiting job",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitCrashed, ExitAfter: 5 * second}), newJobAt(0, minute)
				s.Timeouts.Stop, s.Signals, s.Job.PickupDelay = time.Hour, newSigtermAt(5300*time.Millisecond), 12*second
			},
			expectedResult{registrationCount: 1, launchCount: 2, logText: "the job completed"}},
		{"a connect error that overtakes a job's start line does not lose the job",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{ErrorAfter: second}), newJobAt(minute, minute)
				s.Job.OutputLineDelay, s.Job.WorkerStartDelay, s.Job.PollFails = 50*time.Millisecond, second, true
			},
			expectedResult{minDuration: 2 * minute, launchCount: 1}},
		{"a listener that prints nothing, and has a job after an outage, gets the full time to start a worker",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: printsNothing, ErrorAfter: second}), newJobAt(2*minute, minute)
				s.Timeouts.Connect, s.Timeouts.CheckInterval, s.BrokerOutage, s.Job.WorkerStartDelay = 10*second, minute, timeRange{18 * second, 110 * second}, 3*minute
			},
			expectedResult{minDuration: 6 * minute, launchCount: 1}},
		{"a listener that runs on after an outage is not replaced until the service says that it has no job",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{ErrorAfter: second}), newJobAt(35*second, minute)
				s.BrokerOutage, s.APIOutage = timeRange{6 * second, 40 * second}, timeRange{6 * second, 80 * second}
				s.Job.OutputLineDelay, s.Job.WorkerStartDelay = 20*second, 25*second
			},
			expectedResult{minDuration: 2 * minute, launchCount: 1}},
		{"the back-off that registering ran up does not delay a relaunch",
			func(s *scenario) {
				s.APIOutage, s.Job = timeRange{0, 2 * minute}, newJobAt(0, 0)
				s.Listeners = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitCrashed})
			},
			expectedResult{launchCount: 2, maxConnectDuration: 3 * second}},
		{"five crashes in a row end it, on one registration",
			func(s *scenario) {
				s.Listeners = repeatListener(9, listenerScenario{Fault: exitsEarly, Exit: provider.ExitCrashed, ExitAfter: 2 * second})
			},
			expectedResult{exitCode: 70, minDuration: 21 * second, maxDuration: 26 * second, registrationCount: 1, launchCount: 5}},
		{"crashes far apart are not in a row",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(9, listenerScenario{Fault: exitsEarly, Exit: provider.ExitCrashed, ExitAfter: 5 * minute}), newJobAt(time.Hour, 0)
			},
			expectedResult{launchCount: 10}},
		{"a refused version is not retried",
			func(s *scenario) {
				s.Listeners = repeatListener(1, listenerScenario{Fault: exitsEarly, Exit: provider.ExitOutdated, ExitAfter: 2 * second})
			},
			expectedResult{exitCode: 7, launchCount: 1, logText: "rebuild the image"}},
		{"self-updates are capped",
			func(s *scenario) {
				s.Listeners = repeatListener(9, listenerScenario{Fault: exitsEarly, Exit: provider.ExitUpdating, ExitAfter: 2 * second})
			},
			expectedResult{exitCode: 70, launchCount: 4}},
		{"a listener that prints nothing is found online, and left alone",
			func(s *scenario) {
				s.Listeners, s.Job = repeatListener(1, listenerScenario{Fault: printsNothing}), newJobAt(time.Hour, minute)
			},
			expectedResult{launchCount: 1}},
		{"a listener that is still starting when the broker comes back is left to connect",
			func(s *scenario) {
				s.BrokerOutage, s.Job = timeRange{0, 500 * time.Millisecond}, newJobAt(0, 0)
				s.Listeners = repeatListener(3, listenerScenario{ExtraStartupDelay: 5 * second})
			},
			expectedResult{launchCount: 1, registrationCount: 1}},
		{"a probe that never works does not hold up a recovery",
			func(s *scenario) {
				s.ProbeAlwaysFails, s.BrokerOutage, s.Job = true, timeRange{minute, minute}, newJobAt(minute, 0)
				s.Listeners = repeatListener(9, listenerScenario{ErrorAfter: second})
			},
			expectedResult{maxDuration: 2*minute + 35*second, registrationCount: 1}},
		{"listeners that say they listen, while no poll and no probe gets through, do not stop the outage clock",
			func(s *scenario) {
				s.ProbeAlwaysFails, s.Signals = true, newSigtermAt(10*time.Hour)
				s.Listeners = repeatListener(200, listenerScenario{Fault: failsPolls, ErrorAfter: 250 * second})
			},
			expectedResult{exitCode: 69, minDuration: 15 * minute, maxDuration: 30 * minute, registrationCount: 1}},
		{"a listener that cannot connect though the broker answers is replaced if its record is gone",
			func(s *scenario) {
				s.Listeners, s.DeletedAt, s.Job = repeatListener(200, listenerScenario{Fault: isDeniedToken}), 5*second, newJobAt(0, 0)
			},
			expectedResult{maxDuration: minute, registrationCount: 2}},
		{"the record of a listener that cannot connect is looked up ever more rarely",
			func(s *scenario) { s.Listeners = repeatListener(200, listenerScenario{Fault: isDeniedToken}) },
			expectedResult{exitCode: 69, minDuration: 15 * minute, registrationCount: 1, maxCallCount: 1 + 6 + 2}},
		{"a registration that another session holds is replaced, if the listener only says that it cannot connect",
			func(s *scenario) {
				s.Listeners, s.StaleSessionDuration, s.Job = repeatListener(200, listenerScenario{Fault: isDeniedToken}), time.Hour, newJobAt(0, 0)
			},
			expectedResult{maxDuration: minute, registrationCount: 2}},
		{"a throttled registration waits as long as the service asks",
			func(s *scenario) { s.CallFaults, s.Job = []callFault{callIsThrottled}, newJobAt(0, 0) },
			expectedResult{minDuration: minute, maxDuration: minute + 5*second}},
		{"with the quota low, neither an idle agent nor a job is checked",
			func(s *scenario) {
				s.Capabilities, s.IsQuotaLow, s.Job = githubCapabilities, true, newJobAt(time.Hour, time.Hour)
			},
			expectedResult{maxCallCount: 2}},
		{"a name that was asked for twice is left behind once",
			func(s *scenario) {
				s.ConfiguredName, s.CallFaults, s.Job, s.APIOutage = "box", []callFault{callHangs}, newJobAt(0, 2*minute), timeRange{3 * minute, time.Hour}
			},
			expectedResult{exitCode: 75, isLeaked: true, condition: func(w *simulation) bool { return len(w.report.LeakedRegistrations) == 1 }}},
		{"an idle listener that heeds no SIGINT is killed at 70 %",
			func(s *scenario) {
				s.Listeners, s.Signals = repeatListener(1, listenerScenario{IgnoredSigintCount: 1000}), newSigtermAt(minute)
			},
			expectedResult{minDuration: minute + 6*second, maxDuration: minute + 7500*time.Millisecond}},
		{"a job that arrives as a stopped listener exits counts as cancelled",
			func(s *scenario) {
				s.Access, s.Job, s.Signals = accessByController, newJobAt(minute, time.Hour), newSigtermAt(minute+105*time.Millisecond)
				s.Job.OutputLineDelay = 20 * time.Millisecond
			},
			expectedResult{exitCode: 143}},
		{"a job that arrives after a panic in stopping the listener is cancelled in good order",
			func(s *scenario) {
				s.Access, s.PanicInMethod, s.Timeouts.Idle = accessByController, "SignalListener", minute
				s.Listeners, s.Job = repeatListener(1, listenerScenario{IgnoredSigintCount: 6}), newJobAt(minute+2*second, time.Hour)
			},
			expectedResult{exitCode: 70, condition: isJobReported}},
		{"a registration that lands after it was given up on is still removed",
			func(s *scenario) { s.CallFaults, s.Job = []callFault{callTakesEffectLate}, newJobAt(0, minute) },
			expectedResult{registrationCount: 2}},
		{"a stop while the request to register hangs removes the agent within the budget",
			func(s *scenario) { s.CallFaults, s.Signals = []callFault{callTakesEffectLate}, newSigtermAt(second) },
			expectedResult{maxDuration: 11 * second, registrationCount: 1}},
		{"throttled past the deadline, the removal is tried once more",
			func(s *scenario) {
				s.CallFaults, s.Signals = []callFault{callSucceeds, callSucceeds, callIsThrottled, callIsThrottled}, newSigtermAt(minute)
			},
			expectedResult{minDuration: minute + 8*second, maxDuration: minute + 10*second}},
		{"a removal that never succeeds gives 75",
			func(s *scenario) { s.Job, s.APIOutage = newJobAt(5*second, minute), timeRange{30 * second, time.Hour} },
			expectedResult{exitCode: 75, minDuration: 13 * minute, maxDuration: 14 * minute, isLeaked: true}},
		{"a failed removal is no failure where the service removes the agent itself",
			func(s *scenario) {
				s.Capabilities, s.Job, s.APIOutage = githubCapabilities, newJobAt(5*second, minute), timeRange{30 * second, time.Hour}
			},
			expectedResult{maxDuration: 71 * second}},
		{"a predecessor is removed, and the state file's other entries are not",
			func(s *scenario) { s.HasPredecessor, s.Job = true, newJobAt(5*second, 0) },
			expectedResult{logText: "msg=removed name=predecessor"}},
		{"a predecessor that is still busy is removed at a check",
			func(s *scenario) {
				s.HasPredecessor, s.IsPredecessorBusy, s.Signals = true, true, newSigtermAt(time.Hour)
				s.APIOutage = timeRange{30 * minute, time.Hour}
			},
			expectedResult{exitCode: 75, isLeaked: true, logText: "msg=removed name=predecessor"}},
		{"a panic beside a job lets it finish",
			func(s *scenario) { s.PanicInMethod, s.Job = "Disable", newJobAt(5*second, time.Hour) },
			expectedResult{exitCode: 70, minDuration: time.Hour}},
		{"a panic in the lifecycle itself still removes",
			func(s *scenario) { s.PanicInMethod = "StartListener" },
			expectedResult{exitCode: 70, registrationCount: 1}},
	}
}

func TestReconnectsPromptlyAfterLongOutage(t *testing.T) {
	// How long the real runner keeps quiet about a broker that refuses, answers 503, or hangs.
	for _, quiet := range []time.Duration{40 * second, 250 * second, 535 * second} {
		for _, from := range []time.Duration{0, minute} {
			t.Run(fmt.Sprintf("quiet for %s from %s", quiet, from), func(t *testing.T) {
				var delays []time.Duration
				for i := range 41 {
					synctest.Test(t, func(t *testing.T) {
						s := newDefaultScenario()
						s.BrokerOutage = timeRange{from, 10*minute + time.Duration(i)*731*time.Millisecond}
						s.Listeners, s.Signals = repeatListener(30, listenerScenario{ErrorAfter: quiet}), newSigtermAt(14*minute)
						w := runScenario(s)
						expectedResult{registrationCount: 1, maxCallCount: 10, logText: "unable_for="}.checkResult(t, w)
						delays = append(delays, w.listenedAt[len(w.listenedAt)-1]-from-s.BrokerOutage.Duration)
					})
				}
				slices.Sort(delays)
				if median := delays[len(delays)/2]; delays[0] < 0 || median > 5*second {
					t.Errorf("listening again after %s to %s, median %s; want 5s or less", delays[0], delays[len(delays)-1], median)
				}
			})
		}
	}
}

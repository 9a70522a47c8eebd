package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"onejob/supervisor/provider"
)

func (s fakeService) ReadMigration() provider.Migration {
	isReadable := s.accessVolume()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case isReadable && s.listener != nil && s.listener.Fault == lacksFallback && s.registrationCount == 1:
		return provider.MigrationWithoutFallback
	case isReadable && s.FallsBackAfter > 0:
		return provider.MigrationWithFallback
	}
	return provider.NoMigration
}

func (w *simulation) fallBack(l *fakeListener) {
	l.hasFallenBack, l.isSleeping = true, true
	w.printLine(l, provider.ListenerLine{Kind: provider.LineConnectError, Text: "no token"})
	w.scheduleListenerAction(l, w.FallsBackAfter, func() { w.connectListener(l) })
}

func drawMigration(t *rapid.T, sc *scenario) {
	if sc.Capabilities.RemovesAgentAfterJob && drawWithProbability(t, "migration", 15) {
		sc.FallsBackAfter = drawChoice(t, "falls back after", 30*second, 260*second, time.Hour) + 3*time.Microsecond
	}
}

func TestEndpointFallback(t *testing.T) {
	migrating := func(after time.Duration, change func(*scenario)) func(*scenario) {
		return func(s *scenario) {
			s.Capabilities, s.FallsBackAfter, s.Job = githubCapabilities, after, newJobAt(second, second)
			change(s)
		}
	}
	const done = "the job completed"
	runTestCases(t, []testCase{
		{"runs its job as soon as it would alone",
			migrating(30*second, func(*scenario) {}),
			expectedResult{maxDuration: 33 * second, launchCount: 1, reason: done}},
		{"has the time for two more tries that hang",
			migrating(260*second, func(*scenario) {}),
			expectedResult{maxDuration: 263 * second, launchCount: 1, reason: done}},
		{"falls back under a controller too",
			migrating(30*second, func(s *scenario) { s.Access = accessByController }),
			expectedResult{maxDuration: 33 * second, launchCount: 1, reason: done}},
		{"falls back though our probe never gets through",
			migrating(30*second, func(s *scenario) { s.ProbeAlwaysFails = true }),
			expectedResult{maxDuration: 33 * second, launchCount: 1, reason: done}},
		{"is left to it when the error comes in a poll",
			migrating(30*second, func(s *scenario) {
				s.Job, s.Signals, s.Listeners = nil, newSigtermAt(5*minute), repeatListener(1, listenerScenario{Fault: failsPolls, ErrorAfter: 43 * second})
			}),
			expectedResult{launchCount: 1, reason: "stopped by SIGTERM"}},
		{"is still replaced as soon as a broker that was down is back",
			migrating(30*second, func(s *scenario) { addShortBrokerOutage(s); s.Job.QueuedAt = 2 * minute }),
			expectedResult{launchCount: 2, reason: done}},
		{"is given up at the outage timeout if the old addresses fail too",
			migrating(time.Hour, func(*scenario) {}),
			expectedResult{exitCode: 69, minDuration: 15 * minute, maxDuration: 15*minute + 10*second}},
		{"registers again at once without a fallback",
			migrating(0, func(s *scenario) { s.Listeners = repeatListener(9, listenerScenario{Fault: lacksFallback}) }),
			expectedResult{maxDuration: 5 * second, registrationCount: 2, launchCount: 2, reason: done}},
		{"exits with the connect error under a controller without a fallback",
			migrating(0, func(s *scenario) {
				s.Access, s.Listeners = accessByController, repeatListener(9, listenerScenario{Fault: lacksFallback})
			}),
			expectedResult{exitCode: 70, maxDuration: 62 * second, launchCount: 1, reason: "the new broker is unreachable"}},
		{"is stopped at once",
			migrating(time.Hour, func(s *scenario) { s.Signals = newSigtermAt(minute) }),
			expectedResult{maxDuration: minute + second, reason: "stopped by SIGTERM"}},
	})
}

func TestConnectErrorOfADeletedRegistration(t *testing.T) {
	configure := func(access accessMode) func(*scenario) {
		return func(s *scenario) {
			s.Capabilities, s.Access, s.Job = githubCapabilities, access, newJobAt(second, second)
			s.DeletedAt, s.Listeners = listenerStartupDelay/2, repeatListener(99, listenerScenario{Fault: retriesIfDeleted})
		}
	}
	runTestCases(t, []testCase{
		{"registers again with a registration token", configure(accessByListener), expectedResult{maxDuration: 5 * second, registrationCount: 2, reason: "the job completed"}},
		{"is not an outage", configure(accessByListener), expectedResult{condition: func(w *simulation) bool { return !strings.Contains(w.log.String(), "unable to listen") }}},
		{"exits at once under a controller", configure(accessByController), expectedResult{maxDuration: 2 * second, launchCount: 1, reason: "its controller decides"}},
	})
}

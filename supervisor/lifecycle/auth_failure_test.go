package lifecycle_test

import (
	"testing"
	"time"
)

// An Azure agent whose token is in a variable leaves when that is refused, but a gateway can refuse too.
func TestOnlyPersistentAuthFailureCausesExit(t *testing.T) {
	// With this interval, the first check comes 2 to 3 minutes after the agent begins to listen.
	fixedToken := func(s *scenario) { s.Capabilities.ExitOnAuthFailure, s.Timeouts.CheckInterval = true, 2*minute }
	runTestCases(t, []testCase{
		{"a burst that meets a check costs no agent",
			func(s *scenario) {
				fixedToken(s)
				s.AccessRevoked, s.Job = timeRange{2 * minute, minute - second}, newJobAt(10*minute, minute)
			},
			expectedResult{minDuration: 11 * minute, registrationCount: 1, launchCount: 1}},
		{"two bursts are not one lasting refusal",
			func(s *scenario) {
				fixedToken(s)
				s.CallFaults, s.Job = []callFault{callSucceeds, callIsUnauthorized, callSucceeds, callIsUnauthorized, callIsUnauthorized}, newJobAt(30*minute, minute)
			},
			expectedResult{minDuration: 31 * minute, registrationCount: 1, launchCount: 1}},
		{"a refusal is confirmed within 90 s, whatever the interval",
			func(s *scenario) {
				s.Capabilities.ExitOnAuthFailure, s.Timeouts.Remove, s.AccessRevoked = true, second, timeRange{minute, time.Hour}
			},
			expectedResult{exitCode: 77, minDuration: 16 * minute, maxDuration: 24*minute + 10*second, isLeaked: true, reason: "still refused"}},
		{"a stop in a burst does not end a listener whose job is on its way",
			func(s *scenario) {
				fixedToken(s)
				s.Timeouts.Stop, s.AccessRevoked, s.Signals, s.Job = 10*minute, timeRange{minute, 20 * second}, newSigtermAt(minute), newJobAt(minute-second, minute)
				s.Job.PickupDelay = 10 * second
			},
			expectedResult{minDuration: 2 * minute, launchCount: 1, reason: "the job completed"}},
	})
}

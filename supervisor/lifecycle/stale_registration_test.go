package lifecycle_test

import "testing"

func TestStaleRegistrationsWithoutAPI(t *testing.T) {
	useRegistrationToken := func(s *scenario) {
		s.Capabilities = githubCapabilities
		s.Access = accessByListener
		s.Signals = newSigtermAt(minute)
	}
	runTestCases(t, []testCase{
		{"a killed run's agent is removed",
			func(s *scenario) {
				useRegistrationToken(s)
				s.HasPredecessor = true
			},
			expectedResult{logText: "msg=removed name=predecessor", registrationCount: 1}},
		{"other containers' agents are not removed",
			func(s *scenario) {
				useRegistrationToken(s)
				s.HasForeignStateFile = true
			},
			expectedResult{registrationCount: 1}},
		{"a name is reused once its agent is offline",
			func(s *scenario) {
				useRegistrationToken(s)
				s.ConfiguredName = "fixed"
				s.NameOnlineDuration = 4 * second
			},
			expectedResult{logText: "removing an offline agent with the same name", registrationCount: 1}},
		{"a name conflict under a controller is a configuration error",
			func(s *scenario) {
				s.Capabilities = githubCapabilities
				s.Access = accessByController
				s.ConfiguredName = "fixed"
				s.NameOnlineDuration = minute
			},
			expectedResult{exitCode: 64, reason: "the name is in use"}},
	})
}

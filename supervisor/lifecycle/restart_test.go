package lifecycle_test

import "testing"

func TestRequestRestart(t *testing.T) {
	runTestCases(t, []testCase{
		{"an idle agent is replaced",
			func(s *scenario) { s.RestartAt, s.Job = 10*second, newJobAt(minute, 0) },
			expectedResult{registrationCount: 2, launchCount: 2, reason: "the job completed"}},
		{"the registration is kept without an API, because a registration token expires",
			func(s *scenario) {
				s.Capabilities, s.Access = githubCapabilities, accessByListener
				s.RestartAt, s.Job = 10*second, newJobAt(minute, 0)
			},
			expectedResult{registrationCount: 1, launchCount: 2, reason: "the job completed"}},
		{"an assigned job prevents the restart",
			func(s *scenario) {
				s.RestartAt, s.Job = 10*second, newJobAt(9*second, 0)
				s.Job.PickupDelay = 12 * second
			},
			expectedResult{launchCount: 1, condition: isJobUninterrupted}},
	})
}

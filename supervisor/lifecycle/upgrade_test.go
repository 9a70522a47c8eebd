package lifecycle_test

import (
	"testing"

	"onejob/supervisor/provider"
)

func TestAgentUpgrade(t *testing.T) { runTestCases(t, listUpgradeCases()) }

func listUpgradeCases() []testCase {
	refused := listenerScenario{Fault: exitsEarly, Exit: provider.ExitOutdated, ExitAfter: 2 * second}
	upgraded := func(w *simulation) bool { return w.upgradeCount == 1 }
	return []testCase{
		{"a refused listener is replaced, and the run goes on",
			func(s *scenario) {
				s.Upgrade, s.Listeners, s.Job = upgradeSucceeds, repeatListener(1, refused), newJobAt(minute, 0)
			},
			expectedResult{registrationCount: 2, launchCount: 2, condition: upgraded}},
		{"a refusal at registration is met with an upgrade too",
			func(s *scenario) {
				s.Upgrade, s.CallFaults, s.Job = upgradeSucceeds, []callFault{callRejectsVersion}, newJobAt(minute, 0)
			},
			expectedResult{registrationCount: 1, condition: upgraded}},
		{"without an upgrade, a refusal at registration gives 7",
			func(s *scenario) { s.CallFaults = []callFault{callRejectsVersion} },
			expectedResult{exitCode: 7, maxDuration: second}},
		{"a second refusal gives 7",
			func(s *scenario) { s.Upgrade, s.Listeners = upgradeSucceeds, repeatListener(2, refused) },
			expectedResult{exitCode: 7, launchCount: 2}},
		{"a failed upgrade of a refused agent gives 7",
			func(s *scenario) { s.Upgrade, s.Listeners = upgradeFails, repeatListener(1, refused) },
			expectedResult{exitCode: 7, launchCount: 1, reason: "no package"}},
		{"an expired agent is withdrawn and replaced",
			func(s *scenario) { s.Upgrade, s.ExpiredAt, s.Job = upgradeSucceeds, 10*second, newJobAt(minute, 0) },
			expectedResult{registrationCount: 2, condition: upgraded}},
		{"an expired agent goes on if the upgrade fails",
			func(s *scenario) { s.Upgrade, s.ExpiredAt, s.Job = upgradeFails, 10*second, newJobAt(minute, 0) },
			expectedResult{reason: "the job completed", logText: "continuing with the installed one"}},
		{"a job on its way wins against an expiry",
			func(s *scenario) {
				s.Upgrade, s.ExpiredAt, s.Job = upgradeSucceeds, 10*second, newJobAt(9*second, 0)
				s.Job.PickupDelay = 12 * second
			},
			expectedResult{launchCount: 1, condition: isJobUninterrupted}},
	}
}

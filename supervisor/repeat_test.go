package supervisor

import (
	"testing"

	"onejob/supervisor/lifecycle"
)

func TestCountFailures(t *testing.T) {
	for _, test := range []struct {
		outcome                      lifecycle.Outcome
		idleSeconds                  float64
		previousCount, expectedCount int
	}{
		{lifecycle.OutcomeCompleted, 0, 3, 0},
		{lifecycle.OutcomeCompleted, 600, 3, 0},
		{lifecycle.OutcomeRetired, 0, 3, 0},
		{lifecycle.OutcomeFailed, 0, 0, 1},
		{lifecycle.OutcomeFailed, 599.9, 3, 4},
		{lifecycle.OutcomeFailed, 600, 3, 1},
	} {
		report := lifecycle.Report{Outcome: test.outcome, SecondsByPhase: map[lifecycle.Phase]float64{lifecycle.PhaseIdle: test.idleSeconds}}
		if got := countFailures(test.previousCount, report); got != test.expectedCount {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

package supervisor

import (
	"context"
	"errors"
	"slices"
	"testing"
)

// newRecordingStep returns a step that appends its calls to calls. Its Run returns the result of run.
func newRecordingStep(name string, calls *[]string, run func() error) setupStep {
	return setupStep{
		Run: func(context.Context) error {
			*calls = append(*calls, "run "+name)
			return run()
		},
		Stop: func(context.Context) { *calls = append(*calls, "stop "+name) },
	}
}

func TestRunSkipsTheRemainingStepsAndStopVisitsAllInReverse(t *testing.T) {
	for _, expectedErr := range []error{errors.New("failure"), context.Canceled} {
		ctx, cancel := context.WithCancel(t.Context())
		succeed := func() error { return nil }
		abort := func() error {
			if errors.Is(expectedErr, context.Canceled) {
				cancel()
				return nil
			}
			return expectedErr
		}
		var calls []string
		steps := stepList{newRecordingStep("a", &calls, succeed), {}, newRecordingStep("b", &calls, abort), newRecordingStep("c", &calls, succeed)}
		err := steps.Run(ctx)
		steps.Stop(ctx)
		cancel()
		if want := []string{"run a", "run b", "stop c", "stop b", "stop a"}; !errors.Is(err, expectedErr) || !slices.Equal(calls, want) {
			t.Errorf("got %v and %q, want %v and %q", err, calls, expectedErr, want)
		}
	}
}

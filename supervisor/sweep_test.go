package supervisor

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/provider"
)

func TestRepeatSweepStopsOnlyIfTheFirstErrorIsPermanent(t *testing.T) {
	unauthorized := provider.Errorf(provider.Unauthorized, "401")
	invalidConfig := provider.Errorf(provider.InvalidConfig, "no such pool")
	for name, test := range map[string]struct {
		firstErr, laterErr, expectedErr error
		expectedCallCount               int
	}{
		"no error":                {nil, nil, nil, 3},
		"unauthorized at first":   {unauthorized, nil, unauthorized, 1},
		"invalid config at first": {invalidConfig, nil, invalidConfig, 1},
		"unreachable at first":    {provider.Errorf(provider.Unreachable, "503"), nil, nil, 3},
		"unauthorized later":      {nil, unauthorized, nil, 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
			defer cancel()
			callCount := 0
			err := repeatSweep(ctx, time.Minute, func() error {
				callCount++
				if callCount == 1 {
					return test.firstErr
				}
				return test.laterErr
			})
			if !errors.Is(err, test.expectedErr) || callCount != test.expectedCallCount {
				t.Errorf("%s: got %v after %d calls", name, err, callCount)
			}
		})
	}
}

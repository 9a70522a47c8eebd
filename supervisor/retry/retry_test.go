package retry

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/provider"
)

func TestComputeBackoffDoublesUpToMaximum(t *testing.T) {
	for attempt, want := range map[int]time.Duration{0: time.Second, 2: 4 * time.Second, 5: 30 * time.Second, 1000: 30 * time.Second} {
		if got := ComputeBackoff(time.Second, 30*time.Second, attempt); got > want || got < want*3/4 {
			t.Errorf("attempt %d: got %s, want up to 25 %% below %s", attempt, got, want)
		}
	}
}

func TestDoRetriesOnlyWhileUnreachable(t *testing.T) {
	const outageTimeout = 5 * time.Minute
	for name, test := range map[string]struct {
		kind                   provider.ErrorKind
		retryAfter             time.Duration
		minElapsed, maxElapsed time.Duration
	}{
		"permanent error": {kind: provider.Unauthorized},
		"outage":          {kind: provider.Unreachable, minElapsed: outageTimeout - 30*time.Second, maxElapsed: outageTimeout},
		"throttling":      {kind: provider.Unreachable, retryAfter: time.Hour, minElapsed: 5 * time.Hour, maxElapsed: 5*time.Hour + outageTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				err := Do(t.Context(), slog.New(slog.DiscardHandler), time.Minute, outageTimeout, func(context.Context) error {
					failure := provider.Errorf(test.kind, "failed")
					if test.retryAfter > 0 {
						failure.RetryAt = time.Now().Add(test.retryAfter)
					}
					return failure
				})
				if elapsed := time.Since(start); !provider.IsKind(err, test.kind) || elapsed < test.minElapsed || elapsed > test.maxElapsed {
					t.Errorf("got %v after %s", err, elapsed)
				}
			})
		})
	}
}

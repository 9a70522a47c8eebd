// Package retry provides exponential backoff, and a retry loop for calls to the CI service.
package retry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"onejob/supervisor/provider"
)

// Sleep blocks for duration. It returns the error of ctx if that is cancelled first.
func Sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ComputeBackoff returns the delay before retry number attempt, counted from 0. The delay doubles from initialDelay
// up to maxDelay, minus up to 25 % jitter.
func ComputeBackoff(initialDelay, maxDelay time.Duration, attempt int) time.Duration {
	delay := min(initialDelay<<min(attempt, 16), maxDelay)
	return delay - rand.N(delay/4+1)
}

// Do calls operation, each attempt within attemptTimeout, until it succeeds, fails permanently, or the service has been
// unreachable for outageTimeout. The first five delays that the service requests extend that timeout.
func Do(ctx context.Context, log *slog.Logger, attemptTimeout, outageTimeout time.Duration, operation func(context.Context) error) error {
	deadline := time.Now().Add(outageTimeout)
	remainingExtensions := 5
	for attempt := 0; ; attempt++ {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := operation(attemptCtx)
		cancel()
		if !provider.IsKind(err, provider.Unreachable) || ctx.Err() != nil {
			return err
		}
		delay := ComputeBackoff(time.Second, 30*time.Second, attempt)
		if retryAt := provider.AsError(err).RetryAt; !retryAt.IsZero() && remainingExtensions > 0 {
			remainingExtensions--
			delay = max(delay, time.Until(retryAt))
			deadline = deadline.Add(delay)
		}
		if time.Until(deadline) < delay {
			return err
		}
		log.Warn("waiting for the service", "expected", "a response", "seen", err, "retry_in", delay, "gives_up_in", time.Until(deadline).Round(100*time.Millisecond))
		if err := Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

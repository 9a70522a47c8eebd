package httpclient

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

// RateLimitTracker counts requests, and records the rate limit headers of responses. The zero value is ready to use.
type RateLimitTracker struct {
	mu           sync.Mutex
	requestCount int
	notBefore    time.Time        // from the Retry-After header of a successful response
	quotas       map[string]quota // by X-Ratelimit-Resource
	clockSkew    time.Duration
}

// quota is the last reported state of one rate limit.
type quota struct {
	remaining, limit float64
	resetAt          time.Time // zero if unknown
}

// GetUsage returns the request count and the quota with the smallest remaining fraction. A quota is low below 10 %.
func (t *RateLimitTracker) GetUsage() provider.APIUsage {
	t.mu.Lock()
	defer t.mu.Unlock()
	usage := provider.APIUsage{CallCount: t.requestCount}
	for _, q := range t.quotas {
		isCurrent := time.Now().Before(q.resetAt)
		isLowest := q.remaining*usage.QuotaLimit <= usage.QuotaRemaining*q.limit
		if isLowest && (isCurrent || q.resetAt.IsZero()) {
			usage.QuotaRemaining, usage.QuotaLimit = q.remaining, q.limit
		}
		usage.IsQuotaLow = usage.IsQuotaLow || isCurrent && q.remaining < q.limit/10
	}
	return usage
}

// ClockSkew returns how far the service's clock is ahead of the local clock.
func (t *RateLimitTracker) ClockSkew() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clockSkew
}

// WaitForRetryAfter sleeps for as long as the Retry-After header of a successful response requested, but for at most
// half of the time until ctx's deadline, so that a removal is always sent.
func (t *RateLimitTracker) WaitForRetryAfter(ctx context.Context) {
	t.mu.Lock()
	delay := time.Until(t.notBefore)
	t.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		delay = min(delay, time.Until(deadline)/2)
	}
	if delay > 0 {
		_ = retry.Sleep(ctx, delay) // the request then fails with the context's error
	}
}

func (t *RateLimitTracker) countRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requestCount++
}

func (t *RateLimitTracker) recordResponse(method string, response *http.Response) {
	t.mu.Lock()
	defer t.mu.Unlock()
	header := response.Header
	t.clockSkew = computeClockSkew(header)
	if retryAt := ParseRetryAfter(header); response.StatusCode < 300 && retryAt.After(t.notBefore) {
		t.notBefore = retryAt
	}
	// Registration can have a separate quota, which must not postpone a status check or a sweep.
	resource := strings.ToLower(cmp.Or(header.Get("X-Ratelimit-Resource"), "core"))
	if _, isTracked := t.quotas[resource]; !isTracked && method == http.MethodPost && resource != "core" {
		return
	}
	if t.quotas == nil {
		t.quotas = map[string]quota{}
	}
	limit, _ := strconv.ParseFloat(header.Get("X-Ratelimit-Limit"), 64)
	if remaining, err := strconv.ParseFloat(header.Get("X-Ratelimit-Remaining"), 64); err == nil {
		t.quotas[resource] = quota{remaining: remaining, limit: limit, resetAt: parseResetTime(header)}
	}
}

func isThrottled(header http.Header, message string) bool {
	return header.Get("Retry-After") != "" || header.Get("X-Ratelimit-Remaining") == "0" ||
		strings.Contains(strings.ToLower(message), "rate limit")
}

// computeRetryTime returns when to retry a throttled request, using the headers in the order that GitHub documents.
// It adds up to 10 % of jitter, so that the agents of a fleet do not all retry together.
func computeRetryTime(header http.Header) time.Time {
	retryAt := ParseRetryAfter(header)
	if retryAt.IsZero() && header.Get("X-Ratelimit-Remaining") == "0" {
		retryAt = parseResetTime(header)
	}
	if retryAt.IsZero() {
		retryAt = time.Now().Add(time.Minute)
	}
	return retryAt.Add(rand.N(max(time.Until(retryAt)/10, 1)))
}

// maxRetryDelay caps the delay that a header can request. No rate limit has a longer period.
const maxRetryDelay = time.Hour

// ParseRetryAfter returns the local time that the Retry-After header specifies, or zero if it is missing or malformed.
func ParseRetryAfter(header http.Header) time.Time {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0 {
		return time.Now().Add(time.Duration(min(seconds, maxRetryDelay.Seconds()) * float64(time.Second)))
	}
	if retryAt, err := http.ParseTime(value); err == nil {
		return clampRetryTime(retryAt.Add(-computeClockSkew(header)))
	}
	return time.Time{}
}

func parseResetTime(header http.Header) time.Time {
	epoch, err := strconv.ParseInt(header.Get("X-Ratelimit-Reset"), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return clampRetryTime(time.Unix(epoch, 0).Add(-computeClockSkew(header)))
}

func clampRetryTime(retryAt time.Time) time.Time {
	return time.Now().Add(min(max(time.Until(retryAt), 0), maxRetryDelay))
}

// computeClockSkew returns how far the Date header is ahead of the local clock, or 0 if its resolution could explain that.
func computeClockSkew(header http.Header) time.Duration {
	date, err := http.ParseTime(header.Get("Date"))
	if difference := time.Until(date); err == nil && difference.Abs() > 2*time.Second {
		return difference
	}
	return 0
}

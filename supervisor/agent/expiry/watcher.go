// Package expiry queries and reports the date from which the service rejects the installed agent version.
package expiry

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"onejob/supervisor/provider"
)

const (
	// minAgeToQuery saves API calls for a recent version: GitHub accepts one for at least a month after the next release.
	minAgeToQuery = 14 * 24 * time.Hour
	queryInterval = 24 * time.Hour
	retryDelay    = time.Hour
	queryTimeout  = time.Minute
)

// InstalledAgent identifies an agent's build. Version is empty if it is unknown.
type InstalledAgent struct {
	Version string
	BuiltAt time.Time
}

// getUpdateHint returns the fix for an agent version that expires.
func getUpdateHint(isUpdateEnabled bool) string {
	if isUpdateEnabled {
		return "after that date each new container downloads the latest agent (ONEJOB_AGENT_UPDATE); rebuild the image to avoid the download"
	}
	return "rebuild the image with a current agent, or set ONEJOB_AGENT_UPDATE=true"
}

// Watcher queries the expiry date in the background, so that a slow response does not delay the listener.
type Watcher struct {
	getExpiry       provider.VersionExpiryFunc
	inspectAgent    func() InstalledAgent
	isUpdateEnabled bool
	log             *slog.Logger

	launched  chan struct{}
	expiresAt atomic.Pointer[time.Time]
}

// NewWatcher returns a Watcher that sends no request until Run is called. If getExpiry is nil, it never sends one.
func NewWatcher(getExpiry provider.VersionExpiryFunc, inspectAgent func() InstalledAgent, isUpdateEnabled bool, log *slog.Logger) *Watcher {
	return &Watcher{getExpiry: getExpiry, inspectAgent: inspectAgent, isUpdateEnabled: isUpdateEnabled, log: log, launched: make(chan struct{}, 1)}
}

// NotifyLaunch signals that a listener is starting. At that point the agent is installed, possibly in a new version.
func (w *Watcher) NotifyLaunch() {
	select {
	case w.launched <- struct{}{}:
	default:
	}
}

// ExpiresAt returns the agent's expiry date, or the zero time if it is unknown.
func (w *Watcher) ExpiresAt() time.Time {
	if expiresAt := w.expiresAt.Load(); expiresAt != nil {
		return *expiresAt
	}
	return time.Time{}
}

// Run queries the expiry date until ctx is cancelled. It calls onExpired after each query that returns a past date.
func (w *Watcher) Run(ctx context.Context, onExpired func(reason string)) {
	var agent InstalledAgent
	var nextQuery <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-nextQuery:
		case <-w.launched:
			launchedAgent := w.inspectAgent()
			if launchedAgent.Version == agent.Version {
				continue
			}
			agent = launchedAgent
			w.expiresAt.Store(nil)
		}
		nextQuery = time.After(w.checkExpiry(ctx, agent, onExpired))
	}
}

// checkExpiry queries and logs agent's expiry date, and returns the delay until the next query.
func (w *Watcher) checkExpiry(ctx context.Context, agent InstalledAgent, onExpired func(reason string)) time.Duration {
	if w.getExpiry == nil || agent.Version == "" {
		return provider.NoTimeout
	}
	if delay := time.Until(agent.BuiltAt.Add(minAgeToQuery)); delay > 0 {
		return delay
	}
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	expiresAt, err := w.getExpiry(queryCtx, agent.Version)
	switch {
	case provider.IsKind(err, provider.NotFound) || ctx.Err() != nil:
		return provider.NoTimeout
	case err != nil:
		w.log.Info("cannot query the agent's expiry date", "error", err, "retry_in", retryDelay)
		return retryDelay
	}
	w.expiresAt.Store(&expiresAt)
	attributes := []any{"version", agent.Version, "expires_at", expiresAt.UTC().Format(time.RFC3339), "hint", getUpdateHint(w.isUpdateEnabled)}
	switch remaining := time.Until(expiresAt); {
	case expiresAt.IsZero():
	case remaining > 0:
		w.log.Warn("the agent version will expire", attributes...)
		return min(remaining, queryInterval)
	default:
		w.log.Error("the agent version has expired", attributes...)
		onExpired("version " + agent.Version + " of the agent has expired")
	}
	return queryInterval
}

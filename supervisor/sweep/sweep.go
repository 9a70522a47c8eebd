// Package sweep removes leaked registrations: those of containers that were killed, or whose node was lost.
package sweep

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	// outageTimeout is how long one call is retried, excluding delays for throttling.
	outageTimeout = 2 * time.Minute
	// listTimeout applies to one page, which can be the entire pool, and callTimeout to any other call.
	listTimeout = 10 * time.Minute
	callTimeout = 90 * time.Second
	// stopGracePeriod is how long a removal in flight may continue after a stop. It is shorter than any container runtime's grace period.
	stopGracePeriod     = 3 * time.Second
	progressLogInterval = 10 * time.Second
	quotaLogInterval    = time.Minute
)

// Service is the subset of provider.API that a sweep uses.
type Service interface {
	ResolvePool(ctx context.Context) error
	ListAgents() provider.NextPageFunc
	FindAgent(ctx context.Context, name string) (provider.AgentInfo, error)
	GetAgent(ctx context.Context, id int64) (provider.AgentInfo, error)
	Remove(ctx context.Context, id int64) error
	Usage() provider.APIUsage
}

// Options configures a Sweeper.
type Options struct {
	MinAge                time.Duration
	MatchGlobs, KeepGlobs []string
	Confirmed, DryRun     bool
	// PlaceholderToRemove is the name of a placeholder to remove. All other placeholders are kept.
	PlaceholderToRemove string
	// RemovalsPerMinute limits the rate of removals; 0 is unlimited.
	RemovalsPerMinute int64
	// NeedsPlaceholder prevents MatchGlobs from emptying the pool.
	NeedsPlaceholder bool
	// NotFoundMayMeanForbidden is the service's capability of that name.
	NotFoundMayMeanForbidden bool
}

// IsDryRun reports whether the sweep removes nothing. MatchGlobs without Confirmed is a dry run, even for managed agents.
func (o Options) IsDryRun() bool { return o.DryRun || len(o.MatchGlobs) > 0 && !o.Confirmed }

// Sweeper sweeps one pool, once or repeatedly.
type Sweeper struct {
	Options
	Service Service
	Log     *slog.Logger

	// offlineSince maps an agent ID to the first scan that found it offline, if the service reports no StatusChangedAt.
	offlineSince     map[int64]time.Time
	progressLoggedAt time.Time
}

// Sweep scans the pool and removes the stale agents. An agent that is offline for an unknown duration requires a second
// scan: after MinAge if waitForRescan is true, and otherwise in a later Sweep. With an error, the results are those of
// the last complete scan, if any.
func (s *Sweeper) Sweep(ctx context.Context, waitForRescan bool) ([]Result, error) {
	results, err := s.scanPool(ctx)
	if err != nil {
		return nil, err
	}
	if s.PlaceholderToRemove != "" && !slices.ContainsFunc(results, func(result Result) bool { return s.isPlaceholderToRemove(result.Agent) }) {
		return nil, hint.Wrap(provider.Errorf(provider.InvalidConfig, "--remove-placeholder: the pool has no placeholder named %q", s.PlaceholderToRemove),
			"list its agents with --dry-run")
	}
	if waitForRescan && slices.ContainsFunc(results, func(result Result) bool { return result.staleness == unconfirmed }) {
		s.Log.Info("waiting to check the offline agents again", "delay", s.MinAge)
		if err := retry.Sleep(ctx, s.MinAge); err != nil {
			return results, err
		}
		rescanned, err := s.scanPool(ctx)
		if err != nil {
			return results, err
		}
		results = rescanned
	}
	return results, s.removeStaleAgents(ctx, results)
}

func (s *Sweeper) scanPool(ctx context.Context) ([]Result, error) {
	agents, err := s.listAgents(ctx)
	if err != nil {
		return nil, err
	}
	offlineSince := map[int64]time.Time{}
	for id, agent := range agents {
		if !agent.Online && !agent.Busy && agent.StatusChangedAt.IsZero() {
			offlineSince[id] = cmp.Or(s.offlineSince[id], time.Now())
		}
	}

	results := make([]Result, 0, len(agents))
	for _, agent := range agents {
		results = append(results, s.classifyAgent(agent))
	}
	s.offlineSince = offlineSince
	slices.SortFunc(results, func(a, b Result) int { return cmp.Compare(a.ID, b.ID) })
	if s.NeedsPlaceholder {
		keepPossiblePlaceholder(results)
	}
	return results, nil
}

// listAgents returns the agents by ID, because an agent can appear on two pages while the pool changes.
func (s *Sweeper) listAgents(ctx context.Context) (map[int64]provider.AgentInfo, error) {
	if err := retry.Do(ctx, s.Log, callTimeout, outageTimeout, s.Service.ResolvePool); err != nil {
		return nil, err
	}
	agents := map[int64]provider.AgentInfo{}
	s.progressLoggedAt = time.Now()
	for nextPage, hasMore := s.Service.ListAgents(), true; hasMore; {
		var page []provider.AgentInfo
		err := s.callWithRetry(ctx, listTimeout, func(ctx context.Context) (err error) {
			page = nil // discard a failed attempt's agents, which may have been removed since
			hasMore, err = nextPage(ctx, func(agent provider.AgentInfo) {
				page = append(page, agent)
				s.logProgress("listing", "agents", len(agents)+len(page))
			})
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, agent := range page {
			agents[agent.ID] = agent
		}
	}
	return agents, nil
}

// callWithRetry retries call through throttling and short outages. It first waits while the quota is low,
// which reserves the last tenth for running agents.
func (s *Sweeper) callWithRetry(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	for waited := time.Duration(0); s.Service.Usage().IsQuotaLow; waited += time.Second {
		if waited%quotaLogInterval == 0 {
			s.Log.Info("waiting for the API quota to reset", "reason", "less than 10% of it remains")
		}
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return retry.Do(ctx, s.Log, timeout, outageTimeout, call)
}

func (s *Sweeper) logProgress(message string, args ...any) {
	if time.Since(s.progressLoggedAt) >= progressLogInterval {
		s.progressLoggedAt = time.Now()
		s.Log.Info(message, args...)
	}
}

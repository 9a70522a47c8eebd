package sweep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/provider"
)

type agentInfo = provider.AgentInfo

// fakePool is a service in virtual time.
type fakePool struct {
	agents []agentInfo
	// before, if set, sees each call first and can fail it.
	beforeCall    func(ctx context.Context, call string) error
	calls         []string
	quotaLowUntil time.Time
}

func (p *fakePool) recordCall(ctx context.Context, verb string, number any) error {
	p.calls = append(p.calls, fmt.Sprint(verb, " ", number))
	if p.beforeCall != nil {
		return p.beforeCall(ctx, p.calls[len(p.calls)-1])
	}
	return nil
}

func (*fakePool) ResolvePool(context.Context) error { return nil }

func (p *fakePool) Usage() provider.APIUsage {
	return provider.APIUsage{IsQuotaLow: time.Now().Before(p.quotaLowUntil)}
}

func (p *fakePool) ListAgents() provider.NextPageFunc {
	return func(ctx context.Context, visit func(agentInfo)) (bool, error) {
		for _, r := range slices.Backward(p.agents) {
			visit(r)
		}
		return false, p.recordCall(ctx, "list", "all")
	}
}

func (p *fakePool) FindAgent(ctx context.Context, name string) (agentInfo, error) {
	if err := p.recordCall(ctx, "find", name); err != nil {
		return agentInfo{}, err
	}
	if i := slices.IndexFunc(p.agents, func(r agentInfo) bool { return r.Name == name }); i >= 0 {
		return p.agents[i], nil
	}
	return agentInfo{}, provider.Errorf(provider.NotFound, "gone")
}

func (p *fakePool) GetAgent(ctx context.Context, id int64) (agentInfo, error) {
	if err := p.recordCall(ctx, "get", id); err != nil {
		return agentInfo{}, err
	}
	if i := slices.IndexFunc(p.agents, func(r agentInfo) bool { return r.ID == id }); i >= 0 {
		return p.agents[i], nil
	}
	return agentInfo{}, provider.Errorf(provider.NotFound, "gone")
}

func (p *fakePool) Remove(ctx context.Context, id int64) error {
	err := p.recordCall(ctx, "remove", id)
	if err == nil {
		p.agents = slices.DeleteFunc(p.agents, func(r agentInfo) bool { return r.ID == id })
	}
	return err
}

// pagedPool has one record on each page.
type pagedPool struct{ *fakePool }

func (p pagedPool) ListAgents() provider.NextPageFunc {
	read := 0
	return func(ctx context.Context, visit func(agentInfo)) (bool, error) {
		if err := p.recordCall(ctx, "page", read+1); err != nil {
			return false, err
		}
		visit(p.agents[read])
		read++
		return read < len(p.agents), nil
	}
}

// fixture is one sweeper and its pool.
type fixture struct {
	*testing.T
	*Sweeper
	pool      *fakePool
	log       strings.Builder
	startedAt time.Time
	ctx       context.Context
	cancel    context.CancelFunc
}

func runScenario(t *testing.T, script func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		s := &fixture{T: t, pool: &fakePool{}, startedAt: time.Now()}
		s.ctx, s.cancel = context.WithCancel(t.Context())
		s.Sweeper = &Sweeper{MinAge: 10 * time.Minute, Service: s.pool, Log: slog.New(slog.NewTextHandler(&s.log, nil))}
		script(s)
	})
}

func (s *fixture) addAgents(records ...agentInfo) {
	for _, r := range records {
		r.ID = int64(len(s.pool.agents) + 1)
		s.pool.agents = append(s.pool.agents, r)
	}
}

func timeAgo(d time.Duration) time.Time { return time.Now().Add(-d) }
func newLeakedAgent() agentInfo {
	return agentInfo{ManagedByOnejob: true, StatusChangedAt: timeAgo(time.Hour)}
}
func newUnmanagedAgent(name string) agentInfo {
	return agentInfo{Name: name, StatusChangedAt: timeAgo(time.Hour)}
}

// expectSweep checks the actions, in the order of the ids.
func (s *fixture) expectSweep(wait bool, want ...Action) error {
	s.Helper()
	decisions, err := s.Sweep(s.ctx, wait)
	if !slices.EqualFunc(decisions, want, func(d Result, a Action) bool { return d.Action == a }) {
		s.Errorf("decided %+v, want %v", decisions, want)
	}
	return err
}

func (s *fixture) expectSuccessfulSweep(wait bool, want ...Action) {
	s.Helper()
	if err := s.expectSweep(wait, want...); err != nil {
		s.Error(err)
	}
}

func (s *fixture) expectCalls(took time.Duration, calls string) {
	s.Helper()
	if got := strings.Join(s.pool.calls, ", "); got != calls || time.Since(s.startedAt) != took {
		s.Errorf("took %s for %q, want %s for %q", time.Since(s.startedAt), got, took, calls)
	}
}

// onCall runs the action at each such call.
func (s *fixture) onCall(call string, action func(context.Context) error) {
	s.pool.beforeCall = func(ctx context.Context, made string) error {
		if made == call {
			return action(ctx)
		}
		return nil
	}
}

func (s *fixture) throttleOnce(call string, pause time.Duration, meanwhile func()) {
	s.onCall(call, func(context.Context) error {
		s.pool.beforeCall = nil
		meanwhile()
		return &provider.Error{Kind: provider.Unreachable, Err: errors.New("throttled"), RetryAt: time.Now().Add(pause)}
	})
}

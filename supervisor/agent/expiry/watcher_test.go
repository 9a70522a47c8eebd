package expiry

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/provider"
)

const day = 24 * time.Hour

// fixture is a service, an installed agent and a log. Its times count from the start.
type fixture struct {
	*Watcher
	startedAt time.Time
	getExpiry func(ctx context.Context, version string) (time.Time, error)

	mu                      sync.Mutex
	agent                   InstalledAgent
	queryTimes, expiryTimes []time.Duration
	logOutput               strings.Builder
}

func (w *fixture) runLocked(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	work()
}

func (w *fixture) Write(line []byte) (int, error) {
	w.runLocked(func() { w.logOutput.Write(line) })
	return len(line), nil
}

func (w *fixture) GetVersionExpiry(ctx context.Context, version string) (time.Time, error) {
	w.runLocked(func() { w.queryTimes = append(w.queryTimes, time.Since(w.startedAt)) })
	return w.getExpiry(ctx, version)
}

func startWatcher(t *testing.T, agent InstalledAgent, answer func(context.Context, string) (time.Time, error)) *fixture {
	w := &fixture{startedAt: time.Now(), agent: agent, getExpiry: answer}
	installed := func() (agent InstalledAgent) {
		w.runLocked(func() { agent = w.agent })
		return agent
	}
	w.Watcher = NewWatcher(w.GetVersionExpiry, installed, false, slog.New(slog.NewTextHandler(w, nil)))
	go w.Run(t.Context(), func(string) { w.runLocked(func() { w.expiryTimes = append(w.expiryTimes, time.Since(w.startedAt)) }) })
	return w
}

func (w *fixture) assertCalls(t *testing.T, asked, expired []time.Duration, says string) {
	t.Helper()
	synctest.Wait()
	w.runLocked(func() {
		if !slices.Equal(w.queryTimes, asked) || !slices.Equal(w.expiryTimes, expired) {
			t.Errorf("asked at %v and expired at %v, want %v and %v", w.queryTimes, w.expiryTimes, asked, expired)
		}
		if said := w.logOutput.String(); !strings.Contains(said, says) || says == "" && said != "" {
			t.Errorf("the log is %q, want %q", said, says)
		}
	})
}

func TestAnAgentThatWaitsTwoAndAHalfDays(t *testing.T) {
	type times = []time.Duration
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // of every bubble
	old := InstalledAgent{"2.0.0", start.Add(-30 * day)}
	for name, test := range map[string]struct {
		agent          InstalledAgent
		date           time.Time
		err            error
		asked, expired times
		says           string
	}{
		"a fresh one costs no call":           {agent: InstalledAgent{"2.0.0", start.Add(-day)}},
		"it is asked about once it is older":  {agent: InstalledAgent{"2.0.0", start.Add(-12 * day)}, asked: times{2 * day}},
		"an unknown version costs no call":    {agent: InstalledAgent{}},
		"no date is no news":                  {agent: old, asked: times{0, day, 2 * day}},
		"a service without dates is no error": {agent: old, err: provider.Errorf(provider.NotFound, "404"), asked: times{0}},
		"a date to come is a warning": {
			agent: old, date: start.Add(9 * day), asked: times{0, day, 2 * day},
			says: `WARN msg="the agent version will expire" version=2.0.0 expires_at=2000-01-10T00:00:00Z hint="rebuild`,
		},
		"a date that has passed is an error": {
			agent: old, date: start.Add(-day), asked: times{0, day, 2 * day}, expired: times{0, day, 2 * day},
			says: `ERROR msg="the agent version has expired" version=2.0.0 expires_at=1999-12-31`,
		},
		"the date passes while it waits": {
			agent: old, date: start.Add(40 * time.Hour), asked: times{0, day, 40 * time.Hour}, expired: times{40 * time.Hour}, says: "has expired",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startWatcher(t, test.agent, func(context.Context, string) (time.Time, error) { return test.date, test.err })
				w.NotifyLaunch()
				time.Sleep(60 * time.Hour)
				w.assertCalls(t, test.asked, test.expired, test.says)
				if !w.ExpiresAt().Equal(test.date) {
					t.Errorf("the date is %v, want %v", w.ExpiresAt(), test.date)
				}
			})
		})
	}
}

func TestOnlyTheLaunchOfANewVersionCostsACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		date := time.Now().Add(9 * day)
		w := startWatcher(t, InstalledAgent{Version: "1.0.0"}, func(_ context.Context, version string) (time.Time, error) {
			if version == "1.0.0" {
				return date, nil
			}
			return time.Time{}, provider.Errorf(provider.NotFound, "404")
		})
		for range 3 {
			time.Sleep(time.Minute)
			w.NotifyLaunch()
		}
		time.Sleep(time.Minute)
		w.runLocked(func() { w.agent.Version = "2.0.0" })
		w.NotifyLaunch()
		w.assertCalls(t, []time.Duration{time.Minute, 4 * time.Minute}, nil, "1.0.0")
		if !w.ExpiresAt().IsZero() {
			t.Errorf("the new agent has the old one's date, %v", w.ExpiresAt())
		}
	})
}

func TestACallThatHangsBlocksNoLaunchAndIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatcher(t, InstalledAgent{Version: "1.0.0"}, func(ctx context.Context, _ string) (time.Time, error) {
			<-ctx.Done()
			return time.Time{}, ctx.Err()
		})
		for range 3 {
			w.NotifyLaunch()
			synctest.Wait()
		}
		time.Sleep(queryTimeout + retryDelay)
		w.assertCalls(t, []time.Duration{0, queryTimeout + retryDelay}, nil, "cannot query")
	})
}

package supervisor

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/agent/expiry"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// fakeService has no API. Its other methods panic.
type fakeService struct{ driver.Service }

func (fakeService) Capabilities() provider.Capabilities { return provider.Capabilities{} }

func newTestCollector() *metricsCollector {
	return &metricsCollector{service: fakeService{}, expiryWatcher: new(expiry.Watcher), memoryKillCount: new(atomic.Int64)}
}

func TestCountersAccumulateAcrossIterations(t *testing.T) {
	collector := newTestCollector()
	collector.agentVersion.Store("2.336.0")
	for _, report := range []lifecycle.Report{
		{Outcome: lifecycle.OutcomeCompleted, Job: &lifecycle.Job{}, RelaunchCount: 2},
		{Outcome: lifecycle.OutcomeFailed, Job: &lifecycle.Job{}},
		{Outcome: lifecycle.OutcomeFailed, RelaunchCount: 1},
		{Outcome: lifecycle.OutcomeRetired, Job: &lifecycle.Job{}},
	} {
		collector.memoryKillCount.Add(1)
		next := newTestCollector()
		next.inheritTotals(collector, report)
		collector = next
	}
	got := collector.collectMetrics()
	if got.JobCount != 2 || got.LostJobCount != 1 || got.RelaunchCount != 3 || got.MemoryKillCount != 4 || got.Build.AgentVersion != "2.336.0" {
		t.Errorf("got %+v", got)
	}
}

func TestExitWaitsOnlyForAnUnscrapedMemoryKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector := newTestCollector()
		assertDelay := func(expected time.Duration) {
			t.Helper()
			startTime := time.Now()
			collector.waitForScrape(startTime.Add(time.Hour), nil)
			if got := time.Since(startTime); got != expected {
				t.Errorf("waited %s, want %s", got, expected)
			}
		}
		collector.memoryKillCount.Add(1)
		assertDelay(0) // there was never a scrape
		collector.recordScrape()
		assertDelay(0)
		collector.memoryKillCount.Add(1)
		assertDelay(15 * time.Second)
		time.AfterFunc(950*time.Millisecond, func() { collector.recordScrape() })
		assertDelay(time.Second)
	})
}

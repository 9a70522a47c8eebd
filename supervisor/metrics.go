package supervisor

import (
	"os"
	"sync/atomic"
	"time"

	"onejob/supervisor/agent/expiry"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/status/metrics"
)

// metricsCollector collects the metrics of one iteration that lifecycle.Status does not contain.
type metricsCollector struct {
	service         driver.Service
	expiryWatcher   *expiry.Watcher
	memoryKillCount *atomic.Int64
	// agentVersion holds a string. It is stored at each launch, so that a scrape never reads the disk.
	agentVersion atomic.Value
	// baseline has onejob's version and the totals of all previous iterations.
	baseline metrics.RunSnapshot
	// lastScrape is the snapshot that the latest scrape received, or nil before the first scrape.
	lastScrape atomic.Pointer[metrics.RunSnapshot]
}

// inheritTotals continues the counters of previous, whose iteration produced report.
func (c *metricsCollector) inheritTotals(previous *metricsCollector, report lifecycle.Report) {
	c.baseline = previous.collectMetrics()
	c.baseline.RelaunchCount += report.RelaunchCount
	if report.Job != nil && report.Outcome != lifecycle.OutcomeRetired { // retired: the job was cancelled before it started
		c.baseline.JobCount++
		if report.Outcome == lifecycle.OutcomeFailed {
			c.baseline.LostJobCount++
		}
	}
	c.agentVersion.Store(c.baseline.Build.AgentVersion)
}

func (c *metricsCollector) collectMetrics() metrics.RunSnapshot {
	snapshot := c.baseline
	snapshot.Build.AgentVersion, _ = c.agentVersion.Load().(string)
	snapshot.AgentExpiry = c.expiryWatcher.ExpiresAt()
	snapshot.MemoryKillCount += int(c.memoryKillCount.Load())
	if api := c.service.Capabilities().API; api != nil {
		snapshot.Usage = api.Usage()
		snapshot.Usage.CallCount += c.baseline.Usage.CallCount
	}
	return snapshot
}

// recordScrape collects the metrics for a scrape, and stores them for waitForScrape.
func (c *metricsCollector) recordScrape() metrics.RunSnapshot {
	snapshot := c.collectMetrics()
	c.lastScrape.Store(&snapshot)
	return snapshot
}

// waitForScrape delays the exit until a scrape has seen the last memory kill, which precedes the exit by only seconds.
// It returns early on a signal, and uses at most half of the time until exitDeadline.
func (c *metricsCollector) waitForScrape(exitDeadline time.Time, signals <-chan os.Signal) {
	timeout := time.After(min(15*time.Second, time.Until(exitDeadline)/2))
	for c.hasUnscrapedMemoryKill() {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-timeout:
			return
		case <-signals:
			return
		}
	}
}

// hasUnscrapedMemoryKill is false if there was never a scrape, as none can then be expected.
func (c *metricsCollector) hasUnscrapedMemoryKill() bool {
	lastScrape := c.lastScrape.Load()
	return lastScrape != nil && lastScrape.MemoryKillCount < c.collectMetrics().MemoryKillCount
}

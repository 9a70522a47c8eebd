package oomguard

import (
	"math"
	"time"

	"onejob/supervisor/linux/cgroup"
)

const (
	// maxGrowthBytesPerSecond is the allocation rate that polling must keep up with. A large container has more cores,
	// so checkUsage assumes at least twice its limit per second.
	maxGrowthBytesPerSecond = 8 << 30
	minPollInterval         = 2 * time.Millisecond
	maxPollInterval         = time.Second
	// The kernel's 60-second average of memory pressure reaches stallPressurePercent after a full stall of stallDuration.
	stallPressurePercent = 40
	stallDuration        = 30 * time.Second
)

// computeMargin returns the headroom, in bytes below limit, at which a step is killed.
func computeMargin(limit int64) int64 { return min(max(limit/20, 64<<20), limit/4) }

// memoryMonitor decides whether a cgroup has run out of memory, and when to poll it again.
type memoryMonitor struct {
	group        cgroup.Group
	limits       cgroup.MemoryLimits
	limitsReadAt time.Time
	// maxHeadroom is the largest headroom since the last kill. If a kill cannot free the memory, as with a full tmpfs,
	// later steps get half of it, so that one of them can delete the files.
	maxHeadroom int64
	lastKillAt  time.Time
}

func newMemoryMonitor(group cgroup.Group) *memoryMonitor {
	return &memoryMonitor{group: group, maxHeadroom: math.MaxInt64}
}

// checkUsage returns the limit that has been reached, in bytes, or else 0 and the delay until the next poll.
func (m *memoryMonitor) checkUsage() (limit int64, pollDelay time.Duration) {
	if time.Since(m.limitsReadAt) >= maxPollInterval || m.limits.AvailableSwapBytes > 0 {
		m.limits = m.group.ReadMemoryLimits()
		m.limitsReadAt = time.Now()
	}
	usedBytes := m.group.ReadUnreclaimableBytes() - m.limits.AvailableSwapBytes
	if m.isStalled(usedBytes) {
		return m.limits.ThrottleBytes, 0
	}
	limit = m.limits.GroupKillBytes
	headroom := limit - usedBytes
	m.maxHeadroom = max(m.maxHeadroom, headroom)
	minHeadroom := min(computeMargin(limit), m.maxHeadroom/2)
	if limit == 0 {
		return 0, maxPollInterval
	}
	if headroom < minHeadroom {
		return limit, 0
	}
	// Half of minHeadroom is reserved for the time that a kill takes.
	seconds := float64(headroom-minHeadroom/2) / float64(max(maxGrowthBytesPerSecond, 2*limit))
	return 0, max(time.Duration(seconds*float64(time.Second)), minPollInterval)
}

// isStalled reports whether throttling at memory.high has stopped the job from making progress.
func (m *memoryMonitor) isStalled(usedBytes int64) bool {
	limit := m.limits.ThrottleBytes
	if limit == 0 || usedBytes <= limit-computeMargin(limit) || time.Since(m.lastKillAt) < stallDuration {
		return false
	}
	pressurePercent, isKnown := m.group.ReadMemoryPressure()
	// At 10 % above the limit, the kernel throttles allocations to less than 1 MiB per second.
	return pressurePercent >= stallPressurePercent || !isKnown && usedBytes > limit+limit/10
}

// recordKill must be called before the killed processes have released their memory.
func (m *memoryMonitor) recordKill() {
	m.lastKillAt = time.Now()
	m.maxHeadroom = m.limits.GroupKillBytes + m.limits.AvailableSwapBytes - m.group.ReadUnreclaimableBytes()
}

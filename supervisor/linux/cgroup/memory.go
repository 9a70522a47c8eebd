package cgroup

import (
	"strconv"
	"strings"
)

// MemoryLimits are the limits at which the kernel kills or throttles the whole container. A limit that is not set is 0.
type MemoryLimits struct {
	// GroupKillBytes is memory.max if memory.oom.group is set, so that the OOM killer kills every process.
	GroupKillBytes int64
	// ThrottleBytes is memory.high, above which the kernel throttles every process.
	ThrottleBytes int64
	// AvailableSwapBytes is how much more memory the kernel can swap out.
	AvailableSwapBytes int64
}

// ReadMemoryLimits reads the limits, which can change at run time. Version 1 has no group-wide kill or throttling.
func (g Group) ReadMemoryLimits() MemoryLimits {
	limits := MemoryLimits{ThrottleBytes: parseField(g.readFile(g.v2Dir, "memory.high"), "")}
	if parseField(g.readFile(g.v2Dir, "memory.oom.group"), "") == 1 {
		limits.GroupKillBytes = parseField(g.readFile(g.v2Dir, "memory.max"), "")
	}
	if swapMax := g.readFile(g.v2Dir, "memory.swap.max"); swapMax != "0\n" {
		limits.AvailableSwapBytes = parseField(g.readFile("proc", "meminfo"), "SwapFree:") << 10
		if maxBytes := parseField(swapMax, ""); maxBytes > 0 {
			limits.AvailableSwapBytes = min(limits.AvailableSwapBytes, max(maxBytes-parseField(g.readFile(g.v2Dir, "memory.swap.current"), ""), 0))
		}
	}
	return limits
}

// ReadUsedBytes returns memory.current.
func (g Group) ReadUsedBytes() int64 { return parseField(g.readFile(g.v2Dir, "memory.current"), "") }

// ReadUnreclaimableBytes returns memory.current minus the caches that the kernel can reclaim, including the swap cache.
func (g Group) ReadUnreclaimableBytes() int64 {
	// The caches can change size between reads. The minimum of two samples keeps that from counting as unreclaimable.
	usedBefore, stat := g.ReadUsedBytes(), g.readFile(g.v2Dir, "memory.stat")
	unreclaimable := min(usedBefore, g.ReadUsedBytes())
	for _, cache := range []string{"active_file ", "inactive_file ", "slab_reclaimable ", "swapcached "} {
		unreclaimable -= parseField(stat, cache)
	}
	return unreclaimable
}

// ReadMemoryPressure returns the "some avg60" value of memory.pressure: the share of time in which a process stalled on memory.
func (g Group) ReadMemoryPressure() (percent float64, ok bool) {
	_, rest, ok := strings.Cut(g.readFile(g.v2Dir, "memory.pressure"), "avg60=")
	word, _, _ := strings.Cut(rest, " ")
	percent, _ = strconv.ParseFloat(word, 64)
	return percent, ok
}

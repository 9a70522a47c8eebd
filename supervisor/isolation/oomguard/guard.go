// Package oomguard kills a job's step when it runs out of memory. Otherwise the kernel would kill the whole container,
// or throttle it indefinitely.
package oomguard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"onejob/supervisor/agent"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/cgroup"
	"onejob/supervisor/linux/proc"
)

// minVictimBytes is the memory usage above which a process outside the step at fault may be killed.
const minVictimBytes = 4 << 20

// Guard monitors the memory usage of the container's cgroup during a job.
type Guard struct {
	// IsEnabled is the value of ONEJOB_MEMORY_GUARD.
	IsEnabled bool
	// NewDockerMatcher returns a predicate for the processes of a local Docker daemon, including those of its containers.
	// NewContainerMatcher returns one for only the latter.
	NewDockerMatcher, NewContainerMatcher func() func(proc.Entry) bool
	// KillCount is incremented for each step that is killed.
	KillCount *atomic.Int64
	Log       *slog.Logger
}

// Check reports what happens to a step that reaches the memory limit, if there is a limit.
func (g Guard) Check(context.Context) []preflight.Result {
	switch limitMiB := readLimitBytes() >> 20; {
	case limitMiB == 0:
		return nil
	case !g.IsEnabled:
		return preflight.Warnf("a step that reaches the memory limit of %d MiB also stops the agent; unset ONEJOB_MEMORY_GUARD", limitMiB)
	default:
		return preflight.Passf("a step that reaches the memory limit of %d MiB is killed, and the agent keeps running", limitMiB)
	}
}

// readLimitBytes returns the limit at which the kernel kills or throttles the whole cgroup, or 0 if there is none.
func readLimitBytes() int64 {
	limits := cgroup.Current().ReadMemoryLimits()
	return cmp.Or(limits.GroupKillBytes, limits.ThrottleBytes)
}

// WatchJob polls the memory usage until job is done, and kills each step that runs out of memory.
func (g Guard) WatchJob(job agent.Job) {
	if !g.IsEnabled || readLimitBytes() == 0 {
		return
	}
	monitor := newMemoryMonitor(cgroup.Current())
	timer := time.NewTimer(0)
	for {
		select {
		case <-job.Done:
			return
		case <-timer.C:
		}
		reachedLimit, pollDelay := monitor.checkUsage()
		if reachedLimit > 0 {
			g.killStep(job, monitor)
		}
		timer.Reset(pollDelay)
	}
}

// killStep first suspends all processes, because a step can use up the margin faster than they can be listed.
func (g Guard) killStep(job agent.Job, monitor *memoryMonitor) {
	resume := job.SuspendProcesses()
	defer resume()
	limit, _ := monitor.checkUsage()
	if limit == 0 {
		return
	}
	defer monitor.recordKill()
	step, victims := selectVictims(g.excludeDockerDaemon(job.ListProcesses()), 2*computeMargin(limit))
	if len(victims) == 0 {
		g.Log.Warn("memory is running out, and the job has no process to kill", "limit_mib", limit>>20, "hint", "raise the container's memory limit")
		return
	}
	largest := slices.MaxFunc(victims, compareByMemory)
	job.WriteAnnotation(step, fmt.Sprintf("The job ran out of memory, so onejob killed what it was running. "+
		"The container's limit is %d MiB. The largest process was %s, with %d MiB.", limit>>20, largest, largest.ResidentBytes>>20))
	g.KillCount.Add(1)
	job.KillProcesses(victims)
	g.Log.Warn("the job ran out of memory, so its step is killed", "limit_mib", limit>>20, "largest", largest.String(), "processes", len(victims))
}

// excludeDockerDaemon removes the Docker daemon's processes, and counts the processes of its containers as the job's.
func (g Guard) excludeDockerDaemon(processes agent.JobProcesses) agent.JobProcesses {
	isDocker := g.NewDockerMatcher()
	if isDocker == nil {
		return processes
	}
	isInContainer := g.NewContainerMatcher()
	isDaemon := func(process proc.Entry) bool { return isDocker(process) && !isInContainer(process) }
	containerProcesses := slices.DeleteFunc(slices.Clone(processes.External), func(process proc.Entry) bool { return !isInContainer(process) })
	for i, step := range processes.Steps {
		processes.Steps[i] = slices.DeleteFunc(step, isDaemon)
	}
	processes.Detached = slices.DeleteFunc(append(processes.Detached, containerProcesses...), isDaemon)
	processes.External = slices.DeleteFunc(processes.External, isDocker)
	return processes
}

// selectVictims returns the step at fault, if any, and the processes to kill, which include that whole step. If the step
// frees less than targetBytes, it adds the largest other processes, such as a daemon that an earlier step started.
// An external process qualifies only if it uses half of targetBytes.
func selectVictims(processes agent.JobProcesses, targetBytes int64) (step, victims []proc.Entry) {
	isSmall := func(process proc.Entry) bool { return process.ResidentBytes < targetBytes/2 }
	candidates := slices.Concat(processes.Detached, slices.DeleteFunc(slices.Clone(processes.External), isSmall))
	slices.SortFunc(candidates, compareByMemory)

	step = selectStep(processes.Steps, candidates)
	victims = slices.Clone(step)
	freedBytes := sumResidentBytes(step)
	for _, process := range slices.Backward(candidates) {
		if freedBytes < targetBytes && process.ResidentBytes > minVictimBytes {
			victims = append(victims, process)
			freedBytes += process.ResidentBytes
		}
	}
	return step, victims
}

// selectStep returns the step that uses the most memory. Of several steps it returns none if one of otherProcesses uses
// more, because any of the steps may have started that process.
func selectStep(steps [][]proc.Entry, otherProcesses []proc.Entry) []proc.Entry {
	if len(steps) == 0 {
		return nil
	}
	largest := slices.MaxFunc(steps, func(a, b []proc.Entry) int { return cmp.Compare(sumResidentBytes(a), sumResidentBytes(b)) })
	stepBytes := sumResidentBytes(largest)
	isLarger := func(process proc.Entry) bool { return process.ResidentBytes > max(stepBytes, minVictimBytes) }
	if len(steps) > 1 && slices.ContainsFunc(otherProcesses, isLarger) {
		return nil
	}
	return largest
}

func sumResidentBytes(processes []proc.Entry) (total int64) {
	for _, process := range processes {
		total += process.ResidentBytes
	}
	return total
}

func compareByMemory(a, b proc.Entry) int { return cmp.Compare(a.ResidentBytes, b.ResidentBytes) }

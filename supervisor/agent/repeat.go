package agent

import (
	"context"
	"math"
	"slices"
	"syscall"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/retry"
)

// RepeatProcessManager is the ProcessManager for ONEJOB_REPEAT, with which the container outlives a job.
type RepeatProcessManager struct {
	*ProcessManager
	// PreviousStats has the totals of the earlier iterations.
	PreviousStats lifecycle.ResourceStats
}

// TerminateRemainingProcesses also kills root's processes through sudo and waits for all to exit, because the container
// keeps running. If one remains, the next iteration fails to start.
func (m RepeatProcessManager) TerminateRemainingProcesses(ctx context.Context) {
	const maxAttempts = 6 // about ten seconds
	m.ProcessManager.TerminateRemainingProcesses(ctx)
	for attempt := 0; attempt < maxAttempts && ctx.Err() == nil && !m.Reaper.IsChildless(); attempt++ {
		denied := signalWithoutSudo(syscall.SIGKILL, proc.ListProcesses())
		// A process without a parent was started by "docker exec" or "kubectl exec".
		m.signalAsRoot(syscall.SIGKILL, slices.DeleteFunc(denied, func(process proc.Entry) bool { return process.ParentPid == 0 }))
		m.waitChildless(ctx, retry.ComputeBackoff(250*time.Millisecond, 4*time.Second, attempt))
	}
}

// GetResourceStats returns this iteration's usage. The peak memory usage covers all iterations.
func (m RepeatProcessManager) GetResourceStats() lifecycle.ResourceStats {
	stats := m.ProcessManager.GetResourceStats()
	stats.CPUSeconds = math.Round(max(stats.CPUSeconds-m.PreviousStats.CPUSeconds, 0)*1000) / 1000
	stats.DroppedOutputBytes -= m.PreviousStats.DroppedOutputBytes
	return stats
}

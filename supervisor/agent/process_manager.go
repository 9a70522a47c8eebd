// Package agent runs the listener and the hooks, and reports their events to the lifecycle.
package agent

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/lifecycle/statefile"
	"onejob/supervisor/linux/cgroup"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// Setup prepares the container for the agent.
type Setup interface {
	Run(context.Context) error
	// Stop terminates what Run started. It may be called before Run, or concurrently with it.
	Stop(context.Context)
}

// ProcessManager implements lifecycle.Runtime.
type ProcessManager struct {
	*CommandRunner
	setup     Setup
	getLaunch func() driver.ListenerCommand

	oomKillsAtStart  int
	stateWarningOnce sync.Once

	listener atomic.Pointer[listener] // the most recent launch
	worker   workerState
}

// NewProcessManager starts no process. It calls getLaunch before each start of the listener.
func NewProcessManager(runner *CommandRunner, setup Setup, getLaunch func() driver.ListenerCommand) *ProcessManager {
	return &ProcessManager{CommandRunner: runner, setup: setup, getLaunch: getLaunch, oomKillsAtStart: cgroup.Current().ReadOOMKillCount()}
}

// Prepare implements lifecycle.Runtime.
func (m *ProcessManager) Prepare(ctx context.Context) error { return m.setup.Run(ctx) }

// Events implements lifecycle.Runtime.
func (m *ProcessManager) Events() <-chan lifecycle.Event { return m.events }

// SaveState implements lifecycle.Runtime. It logs only the first error and continues, because a full disk must not stop
// the agent.
func (m *ProcessManager) SaveState(registrations []provider.Registration) {
	if err := statefile.Save(m.Dir(), registrations); err != nil {
		m.stateWarningOnce.Do(func() {
			m.recordDiskFull()
			m.Log.Warn("cannot write the state file", "error", err, "hint", "if onejob is killed, run a sweep to remove the agent")
		})
	}
}

// LoadState implements lifecycle.Runtime. It ignores a corrupt state file.
func (m *ProcessManager) LoadState() []provider.Registration {
	if _, err := m.Layout.AcquireLocks(); err != nil {
		return nil // another onejob owns the file, which Prepare reports
	}
	registrations, err := statefile.Load(m.Dir())
	if err != nil {
		m.Log.Warn("ignoring the state file", "error", err, "hint", "run a sweep to remove the agents that it listed")
	}
	return registrations
}

// KillAllProcesses implements lifecycle.Runtime. It excludes the Docker daemon, which TerminateRemainingProcesses stops.
func (m *ProcessManager) KillAllProcesses() {
	if isDocker := m.NewDockerMatcher(); isDocker != nil {
		proc.KillAllExcept(isDocker)
	} else {
		proc.KillAll()
	}
}

// TerminateRemainingProcesses implements lifecycle.Runtime. It sends SIGTERM, and SIGKILL after gracePeriod.
func (m *ProcessManager) TerminateRemainingProcesses(ctx context.Context) {
	const gracePeriod, timeout = time.Second, 3 * time.Second
	m.setup.Stop(ctx) // the Docker daemon may take longer than timeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if m.Reaper.IsChildless() {
		return
	}
	proc.SignalAllExcept(syscall.SIGTERM, nil)
	if deadline, _ := ctx.Deadline(); time.Until(deadline) > gracePeriod {
		m.waitChildless(ctx, gracePeriod)
	}
	if m.Reaper.IsChildless() {
		return
	}
	proc.KillAll()
	if os.Getpid() == 1 {
		return // the exit of PID 1 kills every process, including those of root that it cannot signal
	}
	if err := m.Reaper.WaitChildless(ctx); err != nil {
		m.Log.Warn("some processes are still running after SIGKILL")
	}
}

// waitChildless waits up to timeout for all descendant processes to exit.
func (m *ProcessManager) waitChildless(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = m.Reaper.WaitChildless(ctx) // callers check IsChildless
}

// GetResourceStats implements lifecycle.Runtime.
func (m *ProcessManager) GetResourceStats() lifecycle.ResourceStats {
	return lifecycle.ResourceStats{
		ResourceUsage:      m.Reaper.ReadResourceUsage(),
		KernelOOMKillCount: cgroup.Current().ReadOOMKillCount() - m.oomKillsAtStart,
		GuardKillCount:     int(m.MemoryKills.Load()),
		IsDiskFull:         m.isDiskFull.Load(),
		DroppedOutputBytes: m.Stdout.DroppedBytes() + m.Stderr.DroppedBytes(),
	}
}

package agent

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider/driver"
)

// Dependencies are the inputs of a CommandRunner.
type Dependencies struct {
	Reaper         *proc.Reaper
	Layout         *layout.Layout
	Profile        driver.Profile
	Settings       *config.Settings
	Stdout, Stderr *logging.Queue
	Log            *slog.Logger
}

// CommandRunner runs the listener's commands and the hooks. It implements driver.Agent.
//
// Its callbacks do nothing by default. They must be assigned before the first command is run.
type CommandRunner struct {
	Dependencies
	// NewDockerMatcher returns a predicate for the processes that must survive a job's cancellation, or nil if there are none.
	NewDockerMatcher func() func(proc.Entry) bool
	// RunIsolated wraps each listener command except "run". It chooses the listener's root, and its home unless that is "".
	RunIsolated func(ctx context.Context, run func(rootDir, homeDir string) error) error
	// RestrictHook can change the command of a hook. If it returns an error, the hook is not run.
	RestrictHook func(command *proc.Command, isAfterHook bool) error
	// OnJobStart receives the worker's start time. It must not block.
	OnJobStart func(startedAt time.Time)
	// If IsTrackingChanges returns true, StartTrackingChanges is called while the job's worker is suspended, and
	// StopTrackingChanges after the job's processes have exited and before the after hook.
	IsTrackingChanges    func() bool
	StartTrackingChanges func(ctx context.Context, workerStartedAt time.Time)
	StopTrackingChanges  func(ctx context.Context)
	// OnWorkerLog receives the path of the log that the worker has open.
	OnWorkerLog func(path string)
	// WatchJob runs in its own goroutine for each job.
	WatchJob func(Job)
	// MemoryKills counts the steps that were killed because the job ran out of memory.
	MemoryKills atomic.Int64

	events     chan lifecycle.Event
	isDiskFull atomic.Bool
}

// NewCommandRunner starts no process.
func NewCommandRunner(dependencies Dependencies) *CommandRunner {
	return &CommandRunner{
		Dependencies:     dependencies,
		NewDockerMatcher: func() func(proc.Entry) bool { return nil },
		RunIsolated: func(_ context.Context, run func(string, string) error) error {
			return run(dependencies.Layout.AgentDir, "")
		},
		RestrictHook:      func(*proc.Command, bool) error { return nil },
		OnJobStart:        func(time.Time) {},
		IsTrackingChanges: func() bool { return false },
		OnWorkerLog:       func(string) {},
		WatchJob:          func(Job) {},
		events:            make(chan lifecycle.Event),
	}
}

// Dir implements driver.Agent.
func (r *CommandRunner) Dir() string { return r.Layout.AgentDir }

// Env implements driver.Agent.
func (r *CommandRunner) Env() config.Env { return r.Layout.Env() }

// WorkDir implements driver.Agent.
func (r *CommandRunner) WorkDir() string { return r.Layout.RegisteredWorkDir() }

// ClearIdentity implements driver.Agent.
func (r *CommandRunner) ClearIdentity() error { return r.Layout.RemoveIdentityFiles() }

// WriteIdentityFile implements driver.Agent.
func (r *CommandRunner) WriteIdentityFile(name string, data []byte) error {
	defer r.recordDiskFull()
	return r.Layout.User.Impersonate(func() error { return os.WriteFile(filepath.Join(r.Dir(), name), data, 0o600) })
}

// ReadVersion implements driver.Agent.
func (r *CommandRunner) ReadVersion() string { return layout.ReadAgentVersion(r.Dir(), r.Profile) }

// RunListener implements driver.Agent.
func (r *CommandRunner) RunListener(ctx context.Context, command driver.ListenerCommand) (output string, err error) {
	defer r.recordDiskFull()
	err = r.RunIsolated(ctx, func(rootDir, homeDir string) (err error) {
		if homeDir != "" {
			command.Env = command.Env.Without("XDG_CONFIG_HOME", "XDG_DATA_HOME").With("HOME", homeDir)
			// The listener runs chmod from PATH, in which a job may be able to write an earlier directory.
			command.Env = command.Env.With("PATH", "/usr/bin:/bin:"+command.Env.Get("PATH"))
		}
		process := r.buildListenerCommand(command)
		process.Args[0] = r.Profile.ListenerPath(rootDir)
		process.Dir = rootDir
		output, err = r.runCommand(ctx, process, command.OnLine)
		return err
	})
	return output, err
}

func (r *CommandRunner) buildListenerCommand(command driver.ListenerCommand) proc.Command {
	return proc.Command{
		Args:      append([]string{r.Profile.ListenerPath(r.Dir())}, command.Args...),
		Env:       command.Env,
		Dir:       r.Dir(),
		User:      r.Layout.User.ResolveCredential(),
		Sandboxed: true,
	}
}

// StartHealthMonitor runs monitor in a goroutine. If it returns an error, the agent accepts no further job.
func (r *CommandRunner) StartHealthMonitor(monitor func() error) {
	r.startGoroutine(func() {
		if err := monitor(); err != nil {
			r.events <- lifecycle.Unhealthy{Reason: err.Error()}
		}
	})
}

// startGoroutine runs task in a goroutine. A panic becomes a Panicked event, so that the agent is still deregistered.
func (r *CommandRunner) startGoroutine(task func()) {
	go func() {
		if err := lifecycle.RecoverPanic(task); err != nil {
			r.events <- lifecycle.Panicked{Err: err}
		}
	}()
}

// runWithTimeout runs task in a goroutine, and waits for at most timeout. After that, task continues in the background.
func (r *CommandRunner) runWithTimeout(timeout time.Duration, task func()) {
	done := make(chan struct{})
	r.startGoroutine(func() {
		defer close(done)
		task()
	})
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

// recordDiskFull sets isDiskFull if less than 1 MiB is free. It has a timeout, because a network volume can be unresponsive.
func (r *CommandRunner) recordDiskFull() {
	r.runWithTimeout(100*time.Millisecond, func() {
		if freeBytes, ok := r.Layout.MeasureFreeBytes(); ok && freeBytes < 1<<20 {
			r.isDiskFull.Store(true)
		}
	})
}

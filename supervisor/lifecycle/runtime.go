package lifecycle

import (
	"context"
	"syscall"

	"onejob/supervisor/provider"
)

// Runtime controls the container and its processes.
//
// The event loop itself calls SignalListener, SignalJob, KillAllProcesses, WriteJobAnnotation, HasWorker and
// GetResourceStats, so those must not access the disk, which can block indefinitely.
type Runtime interface {
	// Prepare runs the container's setup steps. It precedes the first registration.
	Prepare(ctx context.Context) error
	// SaveState stores the registrations that the next start must remove if this process is killed.
	SaveState([]provider.Registration)
	// LoadState returns the registrations that the previous start stored.
	LoadState() []provider.Registration

	// Events delivers a listener's output lines, and its WorkerStarted, before its ListenerExited.
	Events() <-chan Event
	StartListener() error
	SignalListener(syscall.Signal)
	// SignalJob signals every process except the listener, the worker, its helpers, and daemons that started before them.
	SignalJob(syscall.Signal)
	KillAllProcesses()
	// WriteJobAnnotation writes text as an error line to the output of the running step, unless that would block.
	WriteJobAnnotation(text string)
	// HasWorker checks synchronously whether a worker has started.
	HasWorker() bool
	// WaitForSelfUpdate returns when the agent's self-updater has exited.
	WaitForSelfUpdate(ctx context.Context) error

	// TerminateRemainingProcesses terminates the processes that still run after the after hook.
	TerminateRemainingProcesses(ctx context.Context)
	// ReadLogs summarizes the last lines of the listener's and the worker's log files.
	ReadLogs(ctx context.Context) provider.JobLogSummary
	// PrintLogTail prints the last lines of one of the agent's log files.
	PrintLogTail(ctx context.Context, kind LogKind)
	// RunAfterHook runs the operator's after hook. It follows the removal of the registration.
	RunAfterHook(ctx context.Context, report Report) error
	GetResourceStats() ResourceStats
}

// LogKind selects one of the agent's log files.
type LogKind int

// The agent's log files.
const (
	ListenerLog LogKind = iota
	WorkerLog
)

// ResourceStats describes the resources that the container used or exhausted.
type ResourceStats struct {
	provider.ResourceUsage
	KernelOOMKillCount int   `json:"oom_kills,omitempty"`
	GuardKillCount     int   `json:"memory_kills,omitempty"`
	IsDiskFull         bool  `json:"disk_full,omitempty"`
	DroppedOutputBytes int64 `json:"dropped_output_bytes,omitempty"`
}

// Event is a provider.ListenerLine, a provider.Lease, or one of the types below.
type Event any

// ListenerExited follows every successful StartListener.
type ListenerExited struct {
	Kind   provider.ExitKind
	Status string // such as "exit code 2" or "signal killed"
}

// WorkerStarted proves that a job has started. Unlike an output line, it does not depend on the vendor's wording.
type WorkerStarted struct{}

// JobSourceFound follows WorkerStarted if the worker's log names the job's workflow or pipeline.
type JobSourceFound struct{ Source provider.JobSource }

// WorkerExited follows WorkerStarted.
type WorkerExited struct {
	// IsOrphaned is true if the worker outlived the listener, so that onejob received its exit status.
	IsOrphaned bool
	// HasCrashed is true if that exit status does not encode a job result.
	HasCrashed bool
}

// WorkerCancelling reports that the worker has received the cancellation, and will start no further step.
type WorkerCancelling struct{}

// Unhealthy reports that a dependency of jobs, such as the Docker daemon, has failed, so the agent must accept no job.
type Unhealthy struct{ Reason string }

// Panicked reports a panic in a goroutine of the Runtime.
type Panicked struct{ Err error }

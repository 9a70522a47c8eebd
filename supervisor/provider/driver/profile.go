package driver

import (
	"io"
	"path/filepath"

	"onejob/supervisor/provider"
)

// Profile describes the vendor's service and executables.
type Profile struct {
	Name string
	// Hosts are the vendor's domains.
	Hosts []string
	// ProxyVariables are the vendor-specific variables that set a proxy.
	ProxyVariables []string

	// ListenerName and WorkerName are file names in BinDir.
	ListenerName, WorkerName string
	// PluginHostName is a child process of the worker that is not part of the job.
	PluginHostName string
	// BinDir is the relative directory of the agent's executables.
	BinDir string
	// DependencyScript is the relative path of the script that installs their shared libraries.
	DependencyScript string
	// EnvFile contains variables that override the listener's environment.
	EnvFile string
	// DefaultDirs are the directories in which images usually install the agent.
	DefaultDirs []string
	// HomeSubdir is the directory in a user's home where the vendor's instructions install the agent.
	HomeSubdir string
	// AllowRootVariable must be set for the vendor's scripts to run as root.
	AllowRootVariable string
	// ToolCacheVariables override the tool cache's directory. The first that is set takes precedence.
	ToolCacheVariables []string
	// JobHookVariables maps each variable that names a hook for the worker to whether that hook runs before every job.
	JobHookVariables map[string]bool
	// IdentityFiles are the files that a registration creates in the agent's directory.
	IdentityFiles []string
	// WorkerLogGlob and ListenerLogGlob match the log file that each process creates, relative to the agent's directory.
	WorkerLogGlob, ListenerLogGlob string
	// WorkerLogDirVariable and ListenerLogDirVariable override the directories of those logs.
	WorkerLogDirVariable, ListenerLogDirVariable string
	// LogTimeLayout is the layout of the UTC time that the * in those globs matches.
	LogTimeLayout string
	// LogToStdoutVariable makes the listener and the worker copy their logs to stdout.
	LogToStdoutVariable string
	// RedactLog returns the lines of text that are safe to print, with credentials masked.
	RedactLog func(text string) []string
	// SummarizeJobLogs parses the tails of the two logs after a job has finished.
	SummarizeJobLogs func(listenerLog, workerLog string) provider.JobLogSummary
	// ErrorAnnotationPrefix marks a line of a step's output as an error in the job's log.
	ErrorAnnotationPrefix string
	// ShutdownLogText appears in the worker's log when it is notified of a shutdown. Only DelaysWorkerCancellation requires it.
	ShutdownLogText string
	// MustSignalStep is true if the worker crashes when it cancels a step that it has no permission to signal.
	MustSignalStep bool
	// UpdateSucceededGlob and UpdateFailedGlob match the files that record a self-update's result.
	UpdateSucceededGlob, UpdateFailedGlob string
	// UpdateDirVariable overrides the directory of those files.
	UpdateDirVariable string

	// ParseLine parses one line of the listener's output. It is called for every line, so it must be fast.
	ParseLine func(line []byte, isStderr bool) provider.ListenerLine
	// ParseLease returns current, updated from the tail of the listener's log. It is nil if leases need no protection.
	ParseLease func(logTail string, current provider.Lease) provider.Lease
	// ReportFailedLogText appears in the worker's log when it fails to report the job's result. ParseLease requires it.
	ReportFailedLogText string
	// ReadJobSource parses the job message in workerLog, and reports whether that message is complete.
	ReadJobSource func(workerLog io.Reader) (provider.JobSource, bool)
	// ExitKinds classifies the listener's exit codes. Any other code is ExitCrashed.
	ExitKinds map[int]provider.ExitKind
	// IsWorkerCompletionCode reports whether a worker that exited with code has reported the job's result.
	IsWorkerCompletionCode func(code int) bool

	// HasVersionExpiry is true if the service stops assigning jobs to old versions. See provider.Capabilities.GetVersionExpiry.
	HasVersionExpiry bool
	// NeedsPlaceholder is true if a job fails when it is queued in an empty pool.
	NeedsPlaceholder bool
	// RemovalsPerMinute is the default rate of a sweep, within the service's documented rate limits.
	RemovalsPerMinute int64
}

// ListenerPath returns the path of the listener's executable in agentDir.
func (p Profile) ListenerPath(agentDir string) string {
	return filepath.Join(agentDir, p.BinDir, p.ListenerName)
}

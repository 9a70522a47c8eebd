package provider

// ListenerLine is a parsed line of the listener's output. It is untrusted, because a job can forge one.
type ListenerLine struct {
	Kind   LineKind
	Text   string // the job's name, or the error message
	Result string // set for LineJobCompleted
	// IsNotFound is true for a LineConnectError that is caused either by a deleted registration or by a gateway.
	IsNotFound bool
	// IsRegistrationDeleted is true for a LineConnectError whose text states that the registration does not exist.
	IsRegistrationDeleted bool
}

// The job results that the lifecycle distinguishes.
const (
	ResultSucceeded           = "Succeeded"
	ResultSucceededWithIssues = "SucceededWithIssues"
	ResultFailed              = "Failed" // also printed if the worker crashed, or could not report its result
	ResultCanceled            = "Canceled"
	ResultAbandoned           = "Abandoned"
)

// LineKind is the event that a ListenerLine reports.
type LineKind int

// The values of LineKind. LineIgnored lines are not sent to the lifecycle.
const (
	LineIgnored LineKind = iota
	LineListening
	LineConnectError
	LineSessionConflict
	LineVersionUnsupported
	LineRegistrationDeleted
	LineIdentityDeleted // the listener deleted its identity files
	LineJobStarted
	LineJobCompleted
	LineExiting
	LineError // any other error; logged as the cause of an exit
)

// ExitKind classifies the exit code of a listener that has run no job.
type ExitKind int

// The values of ExitKind.
const (
	ExitCrashed   ExitKind = iota
	ExitRetryable          // possibly a connection failure
	ExitNormal             // a clean exit, so the registration was probably deleted
	ExitRejected           // the service rejected the agent's identity
	ExitUpdating
	ExitOutdated
)

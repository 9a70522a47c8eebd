package provider

import (
	"context"
	"time"
)

// Capabilities describes how a Service behaves, and which optional operations its platform and credential support.
// An unsupported operation is nil.
type Capabilities struct {
	// RemovesAgentAfterJob is true if the service itself removes an agent whose job completed.
	RemovesAgentAfterJob bool
	// PollsWhileAcquiringJob is true if the listener keeps polling while it acquires a job,
	// so that a connect error can precede the job's start.
	PollsWhileAcquiringJob bool
	// NotFoundMayMeanForbidden is true if the service also returns NotFound to a credential that has lost its access.
	// Only FindAgent, which reads a list, can then prove that an agent is removed.
	NotFoundMayMeanForbidden bool
	// DelaysWorkerCancellation is true if the listener calls the service before it notifies the worker of a cancellation.
	DelaysWorkerCancellation bool
	// ExitOnAuthFailure is true if only a new container can get a new credential. An agent without a valid credential
	// cannot be disabled, so a second job could be assigned to it and never run.
	ExitOnAuthFailure bool

	// API is the REST API, which requires an access token.
	API API

	// RemoveWithListener removes a registration with the listener's executable, so only after the listener has exited.
	// If both it and API are nil, a controller owns the registration, and Register only adopts it.
	RemoveWithListener func(ctx context.Context, id int64) error
	// FindOwnAgent accompanies RemoveWithListener, which also accepts the ID that it last returned. It finds the agent
	// with the name of registration, and with its ID unless that is 0. It returns InvalidConfig if onejob did not
	// register that agent, or if the service rejects the lookup.
	FindOwnAgent func(ctx context.Context, registration Registration) (AgentInfo, error)

	// ReplaceAgent is Register for the name of old, a disabled registration. The pool is never empty during the call.
	// It and IsPoolEmpty are set if the service fails a job that is queued in an empty pool.
	ReplaceAgent func(ctx context.Context, old Registration) (id int64, err error)
	// IsPoolEmpty returns false if the pool's size is unknown.
	IsPoolEmpty func(ctx context.Context) bool

	// SwitchRegistrationMethod is called if the listener fails before it has ever listened, although the broker responds. It reports
	// whether Register now uses another method, in which case the registration must be replaced.
	SwitchRegistrationMethod func(reason string) bool

	// ProbeLease returns nil if url, a Lease's RenewalURL, responds. It sends no credential, and contacts only the
	// service's hosts. It is set if the listener abandons a job before the lease expires.
	ProbeLease func(ctx context.Context, url string) error
	// ReadMigration reads the listener's files. It is set if the service can move a listener to new endpoints.
	ReadMigration func() Migration

	// GetVersionExpiry is set if agent versions expire.
	GetVersionExpiry VersionExpiryFunc
	// CheckQueue verifies that KEDA can poll the repositories of owner at pollInterval, and returns a summary.
	CheckQueue func(ctx context.Context, owner string, repositories []string, pollInterval time.Duration) (string, error)
}

// Migration describes what a listener does if the new endpoints, which it tries first, fail.
type Migration int

// The values of Migration.
const (
	NoMigration              Migration = iota
	MigrationWithFallback              // a listener that keeps running falls back to the old endpoints
	MigrationWithoutFallback           // only a new registration uses the old endpoints
)

// VersionExpiryFunc returns the time at which the service stops assigning jobs to an agent version, or the zero time
// if no date is set. It returns NotFound if the service publishes no dates.
type VersionExpiryFunc func(ctx context.Context, version string) (time.Time, error)

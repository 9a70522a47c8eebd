// Package provider defines the interfaces, types and errors that the lifecycle and the adapters share.
// It imports no other package of this module.
package provider

import (
	"context"
	"time"
)

// Service has the operations that every credential supports. Its methods, and those of its Capabilities, must be
// safe for concurrent use, honour ctx, and return failures as *Error.
type Service interface {
	// Capabilities returns the same value at every call.
	Capabilities() Capabilities
	// Register makes one attempt to create a registration with the ownership marker.
	Register(ctx context.Context, name string) (id int64, err error)
	// ProbeBroker returns nil if the broker responds. It consumes no API quota.
	ProbeBroker(ctx context.Context) error
}

// API has the operations that require an access token.
type API interface {
	// ResolvePool authenticates and looks up the pool for the other calls. It modifies nothing.
	ResolvePool(ctx context.Context) error
	// ListAgents returns an iterator over the pages of the pool's agent list.
	ListAgents() NextPageFunc
	FindAgent(ctx context.Context, name string) (AgentInfo, error)
	GetAgent(ctx context.Context, id int64) (AgentInfo, error)
	// DisableAgent prevents new job assignments. It is a no-op on a service that assigns only one job.
	DisableAgent(ctx context.Context, id int64) error
	Remove(ctx context.Context, id int64) error
	// RefreshToken fetches a token in advance, so that a removal does not wait for one.
	RefreshToken(ctx context.Context) error
	Usage() APIUsage
}

// NextPageFunc calls visit for each agent on the next page of a list. After an error, the next call requests the same page.
// An agent that exists for the whole iteration is visited, even if others are added or removed.
type NextPageFunc func(ctx context.Context, visit func(AgentInfo)) (hasMore bool, err error)

// Registration identifies an agent at the service. ID is 0 while it is unknown.
type Registration struct {
	Name string `json:"name"`
	ID   int64  `json:"id,omitempty"`
}

// AgentInfo is the state of one agent, as the service reports it.
type AgentInfo struct {
	ID       int64
	Name     string
	Online   bool
	Busy     bool // a job is assigned
	Disabled bool // no new job is assigned
	// OrphanedJob is a second assigned job, which a one-job agent never runs, or nil.
	OrphanedJob *Job
	// JobFinished is true if the service reports that the agent's job has finished. Busy being false does not imply it.
	JobFinished bool
	// JobCancelled is true if the service reports that the latest job was cancelled, whether or not it started.
	JobCancelled bool
	// IsReassigned is true if the previous job was cancelled, and another is assigned that the agent has not received.
	IsReassigned    bool
	ManagedByOnejob bool // it has the ownership marker
	IsPlaceholder   bool
	// StatusChangedAt is the local time at which Online last changed, or zero if the service does not report it.
	StatusChangedAt time.Time
}

// APIUsage is the number of API calls made, and the state of the service's quota.
type APIUsage struct {
	CallCount  int
	IsQuotaLow bool
	// QuotaRemaining and QuotaLimit are from the last response. Both are 0 if unknown or expired.
	QuotaRemaining, QuotaLimit float64
}

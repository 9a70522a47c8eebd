// Package sim simulates GitHub Actions and Azure Pipelines on loopback, with state and injectable faults.
//
// It is modelled on the vendors' clients and documentation and shares no code with the supervisor, so that the two
// cannot agree on a mistake. Where the real behaviour is unknown, a field of [Switches] chooses it.
package sim

import (
	"context"
	"fmt"
	"net/netip"
)

// The platforms, spelled as ONEJOB_PLATFORM takes them.
const (
	PlatformGitHub = "github"
	PlatformAzure  = "azure"
)

// Platforms lists every simulated platform.
var Platforms = []string{PlatformGitHub, PlatformAzure}

// Service is what [GitHub] and [Azure] have in common. It is safe for concurrent use, and returns snapshots.
type Service interface {
	Platform() string
	// URL is the repository, organisation, enterprise or collection, as an operator would give it.
	URL() string
	// Env is ONEJOB_PLATFORM, ONEJOB_URL and ONEJOB_TOKEN.
	Env() []string
	// SetSwitches changes the service's behaviour from now on.
	SetSwitches(change func(*Switches))
	// WaitUntil returns once done is true. It calls done again after every change of state and every request.
	WaitUntil(ctx context.Context, done func() bool) error
	Close()

	// Token is the access token in Env. It never expires.
	Token() string
	IssueToken(TokenSpec) string
	RevokeToken(token string)
	// ExpireTokens expires every short-lived token issued so far: installation, registration and Entra tokens.
	ExpireTokens()
	// IssuedTokens lists every admin credential issued, for searching logs and jobs.
	IssuedTokens() []string

	// AddPool adds an Azure pool or a GitHub runner group beside "Default", and returns its id.
	AddPool(name string) int64
	// Records lists the registrations that exist, oldest first.
	Records() []Record
	// FindRecord finds a registration, even a removed one; ok says whether it still exists.
	FindRecord(id int64) (record Record, ok bool)
	// RecordCount is len(Records()) in constant time.
	RecordCount() int
	SeedRecord(RecordSeed) Record
	// SetState makes a record look online or busy, without a listener.
	SetState(id int64, online, busy bool)
	// ForceOffline shows a record as offline and gives it no job, while its listener notices nothing.
	ForceOffline(id int64)
	// DeleteRecord removes a record without notifying its listener, even if it is busy.
	DeleteRecord(id int64)

	QueueJob(JobSpec) JobID
	Job(JobID) Job
	Jobs() []Job
	// CancelJob cancels a job as a user of the service would.
	CancelJob(JobID)
	// AbandonJob marks a job as lost, which frees its agent.
	AbandonJob(JobID)

	Counters() Counters
	// Calls lists the most recent requests, oldest first.
	Calls() []Call

	InjectFault(Fault) *Injection
	// BlockRequest blocks the next request for op at the returned barrier.
	BlockRequest(op Op, when BarrierPosition) *RequestBarrier
	// RefuseConnections refuses connections for AllBroker, AllREST or AllOps, and closes those that are open. Azure serves
	// everything from one port, so there the two narrower groups get resets. On GitHub, OpRenew stands for the port
	// that serves jobs and tokens.
	RefuseConnections(group Op) *Injection

	// PublishPackage offers an agent package at MirrorURL and in the service's own list of downloads.
	PublishPackage(Package)
	MirrorURL() string
}

// Options are the settings that cannot change after a service starts. The zero value is valid.
type Options struct {
	// TLS serves HTTPS with a certificate from [CAPEM].
	TLS bool
	// CallHistorySize is how many requests Calls keeps: 10,000 if zero, none if negative.
	CallHistorySize int
	// Scope is where GitHub's runners live. The default is a repository.
	Scope Scope
	// Collection gives Azure the URL and the API versions of an Azure DevOps Server collection.
	Collection bool
	// Address is the IPv4 address to serve on, for clients in other network namespaces. The default is 127.0.0.1.
	Address netip.Addr
}

// New starts the service for a platform.
func New(platform string, options Options) (Service, error) {
	switch platform {
	case PlatformGitHub:
		return NewGitHub(options)
	case PlatformAzure:
		return NewAzure(options)
	}
	return nil, fmt.Errorf("no simulator for platform %q", platform)
}

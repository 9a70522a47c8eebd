package sim

import (
	"net/http"
	"time"
)

// Switches choose the timings of a service, and its behaviour where that of the real one is unknown.
// The default timings are realistic, so a test that waits for one shortens it first.
type Switches struct {
	// LongPollTimeout is how long a poll with no message is held. Default 50 s.
	LongPollTimeout time.Duration
	// SessionLifetime is how long a session with no open poll stays online and blocks a new one, as after a kill.
	// Keep it above a live listener's pause between polls. Default 2 min.
	SessionLifetime time.Duration
	// PickupTimeout is how long an assigned job waits for its agent. Then GitHub queues it again and Azure loses it.
	// Default 60 s.
	PickupTimeout time.Duration
	// LeaseDuration is how long a job lasts after each renewal. Default 10 min.
	LeaseDuration time.Duration
	// BusyTimeout is how long an agent stays busy once its listener and worker have died in mid-job. Default 10 min.
	BusyTimeout time.Duration
	// BusyAfterJob is how long an agent stays busy after reporting its job.
	BusyAfterJob time.Duration
	// TokenLifetime applies to installation, registration and Entra tokens. Default 1 h.
	TokenLifetime time.Duration

	// DeletedAgent is what the listener of a deleted record is told.
	DeletedAgent DeletedResponse
	// DeleteMissingSucceeds answers the DELETE of a missing record with success rather than 404.
	DeleteMissingSucceeds bool
	// ProbeAlwaysFails answers a poll without credentials with 500 rather than 401, even when healthy.
	ProbeAlwaysFails bool

	// RateLimit is the number of admin calls allowed in each RateWindow (default 1 h). Zero is unlimited.
	RateLimit  int
	RateWindow time.Duration
	// RateLimitStatus is GitHub's answer past the limit: 403 (default) or 429. Azure always answers 429.
	RateLimitStatus int

	// AutoRemoveDelay is how long GitHub takes to remove an ephemeral runner after its job. Negative is never.
	AutoRemoveDelay time.Duration
	// VersionRejected makes GitHub tell every poll that the runner is too old.
	VersionRejected bool
	// PipelinesRegistration makes configure register through the older pipelines service, as on Enterprise Server. The
	// REST API then takes no registration token. Only a real runner speaks this.
	PipelinesRegistration bool
	// AuthMigration has a just-in-time runner sign in at a new address. It retries any first error, at the old address.
	AuthMigration bool
	// MigratedSettings gives a just-in-time runner a .runner_migrated that names a new broker.
	MigratedSettings bool
	// LowerCaseLabels makes GitHub store labels in lower case.
	LowerCaseLabels bool
	// IgnoreNameFilter makes a look-up by name list every record, as an older server may.
	IgnoreNameFilter bool
	// MaxPageSize caps GitHub's pages. Default 100.
	MaxPageSize int

	// SecondJobRace lets Azure assign another job to an enabled run-once agent that has done its job. Default true.
	SecondJobRace bool
	// DeadWorkerReported makes Azure's listener report the job of a worker that has died. Without it, BusyTimeout ends the job.
	DeadWorkerReported bool
	// ShutdownFailsJob makes Azure's agent report a job that its shutdown cut short as failed, not as canceled.
	ShutdownFailsJob bool
	// AuthFailure is how Azure turns a bad credential away.
	AuthFailure AuthFailureResponse
	// DeleteStatus is Azure's answer to a successful DELETE: 204 (default) or 200.
	DeleteStatus int
	// ReplaceEnables makes Azure enable a disabled record that is replaced.
	ReplaceEnables bool
	// DisableRequeues makes Azure take back a job that a newly disabled agent has not acquired.
	DisableRequeues bool
	// NoAuthorization makes Azure register agents without a key, so that they save the admin credential.
	NoAuthorization bool
	// APIRegistration is how Azure treats an agent that a client other than "configure" registers.
	APIRegistration APIRegistrationResponse
	// IgnoreSessionCapabilities makes Azure keep the capabilities of the registration when a session has others.
	IgnoreSessionCapabilities bool
	// PublicURL is the collection's URL in the responses of Azure DevOps Server, if it differs from the one that agents use.
	PublicURL string
	// OmitStatusChangedOn leaves statusChangedOn out of Azure's offline agents.
	OmitStatusChangedOn bool
	// ListLimit silently truncates Azure's list of agents. Zero is unlimited.
	ListLimit int
}

// APIRegistrationResponse is Azure's treatment of a registration that "configure" did not send.
type APIRegistrationResponse int

const (
	// APIAccepted treats it like any other.
	APIAccepted APIRegistrationResponse = iota
	// APIBadRequest responds to the registration with 400.
	APIBadRequest
	// APIForbidden responds to the registration with 403.
	APIForbidden
	// APINoAuthorization registers the agent, and omits its authorization from the response.
	APINoAuthorization
	// APIKeyRejected registers the agent, and issues it no token.
	APIKeyRejected
	// APISessionRejected registers the agent, and responds to its session request with 403.
	APISessionRejected
)

// DeletedResponse is the response to a poll for a deleted record.
type DeletedResponse int

const (
	// DeletedNotFound says so at once, and the listener exits.
	DeletedNotFound DeletedResponse = iota
	// DeletedUnauthorized answers 401 and refuses new tokens, which the listener retries for a long time.
	DeletedUnauthorized
	// DeletedSilent keeps answering empty polls, so the listener never finds out.
	DeletedSilent
	// DeletedUntrusted is DeletedUnauthorized with a token error that GitHub's listener also retries before it has a
	// session. The error's text is the live service's, and its code is a guess.
	DeletedUntrusted
)

// AuthFailureResponse is Azure's response to an invalid credential.
type AuthFailureResponse int

const (
	// SignInUnlessSuppressed gives 401 to a PATCH or with X-TFS-FedAuthRedirect: Suppress, and else the 203 page.
	SignInUnlessSuppressed AuthFailureResponse = iota
	// SignInPage always gives 203 and an HTML page.
	SignInPage
	// SignInRedirect always gives a 302 to that page.
	SignInRedirect
	// SignInUnauthorized always gives 401 and a JSON error.
	SignInUnauthorized
)

func defaultSwitches() Switches {
	return Switches{
		LongPollTimeout: 50 * time.Second,
		SessionLifetime: 2 * time.Minute,
		PickupTimeout:   time.Minute,
		LeaseDuration:   10 * time.Minute,
		BusyTimeout:     10 * time.Minute,
		TokenLifetime:   time.Hour,
		RateWindow:      time.Hour,
		RateLimitStatus: http.StatusForbidden,
		MaxPageSize:     100,
		SecondJobRace:   true,
		DeleteStatus:    http.StatusNoContent,
	}
}

package provider

import "time"

// Lease is the state of a job's lease, parsed from the listener's log. It is untrusted, because a job can write that log.
type Lease struct {
	// ExpiresAt is the local time at which the service abandons the job unless the lease is renewed.
	ExpiresAt time.Time
	// RenewalURL is the URL of the last failed renewal.
	RenewalURL string
	// RemainingAttempts is the number of further failures after which the listener cancels the job, or 0 if no renewal has failed.
	RemainingAttempts int
}

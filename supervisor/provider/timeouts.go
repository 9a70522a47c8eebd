package provider

import "time"

// NoTimeout is the value of a disabled timeout or interval.
const NoTimeout = 100 * 365 * 24 * time.Hour

// Timeouts has the values of the ONEJOB_*_TIMEOUT settings and of ONEJOB_CHECK_INTERVAL.
type Timeouts struct {
	Stop, Idle, Connect, Outage, CheckInterval, Job, Exit, Remove time.Duration
}

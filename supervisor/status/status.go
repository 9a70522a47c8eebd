package status

import (
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

// Status is the response of /status.
type Status struct {
	lifecycle.Status
	Details
}

// Details are the fields of Status that the lifecycle does not have.
type Details struct {
	URL    string   `json:"url,omitempty"`
	Labels []string `json:"labels,omitempty"`
	// Step is the name of the running step of the prepare phase.
	Step string `json:"step,omitempty"`
	// LastJob is the latest job of an earlier iteration of ONEJOB_REPEAT.
	LastJob *provider.Job `json:"last_job,omitempty"`
}

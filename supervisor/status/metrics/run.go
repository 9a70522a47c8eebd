package metrics

import (
	"net/http"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

// RunSnapshot is the state of a run at one moment.
type RunSnapshot struct {
	Build BuildInfo
	Usage provider.APIUsage
	// Phase is one of Phases.
	Phase                  lifecycle.Phase
	Phases                 []lifecycle.Phase
	UnableToListenSeconds  float64
	JobCount, LostJobCount int
	RelaunchCount          int
	MemoryKillCount        int
	AgentExpiry            time.Time
}

// WriteResponse writes the response to a scrape.
func (r RunSnapshot) WriteResponse(w http.ResponseWriter) {
	e := newExposition(r.Build, r.Usage)
	for _, phase := range r.Phases {
		value := 0.0
		if phase == r.Phase {
			value = 1
		}
		e.addGauge("onejob_phase", "1 for the current phase, and 0 for the others.", value, "phase", string(phase))
	}
	e.addGauge("onejob_unable_to_listen_seconds", "How long the agent has been unable to listen, or 0.", r.UnableToListenSeconds)
	e.addCounter("onejob_jobs_total", "Jobs that this container has run, with ONEJOB_REPEAT.", r.JobCount)
	e.addCounter("onejob_jobs_lost_total", "Jobs that timed out, or whose result was not reported.", r.LostJobCount)
	e.addCounter("onejob_relaunches_total", "Restarts of the listener.", r.RelaunchCount)
	e.addCounter("onejob_memory_kills_total", "Steps killed because the job ran out of memory.", r.MemoryKillCount)
	e.addTimestamp("onejob_agent_expiry_timestamp_seconds", "When the service stops assigning jobs to this version of the agent.", r.AgentExpiry)
	e.writeResponse(w)
}

package metrics

import (
	"net/http"
	"sync"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/sweep"
)

// SweepCollector accumulates the results of sweeps, and serves them as metrics.
type SweepCollector struct {
	Build    BuildInfo
	GetUsage func() provider.APIUsage

	mu              sync.Mutex
	agentCounts     map[string]float64 // nil until the pool has been listed
	removalCount    int
	lastSuccessTime time.Time
}

// RecordSweep records the results and the error of one sweep.
func (s *SweepCollector) RecordSweep(results []sweep.Result, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && sweep.CountResults(results, sweep.NotRemoved) == 0 {
		s.lastSuccessTime = time.Now()
	}
	if err != nil && results == nil {
		s.agentCounts = nil
		return
	}
	s.removalCount += sweep.CountResults(results, sweep.Removed)
	s.agentCounts = map[string]float64{"idle": 0, "busy": 0, "offline": 0, "placeholder": 0}
	for _, result := range results {
		if result.Action != sweep.Removed {
			s.agentCounts[classifyAgent(result.Agent)]++
		}
	}
}

func classifyAgent(agent provider.AgentInfo) string {
	switch {
	case agent.IsPlaceholder:
		return "placeholder"
	case !agent.Online:
		return "offline"
	case agent.Busy:
		return "busy"
	default:
		return "idle"
	}
}

func (s *SweepCollector) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.buildExposition().writeResponse(w)
}

func (s *SweepCollector) buildExposition() exposition {
	e := newExposition(s.Build, s.GetUsage())
	s.mu.Lock()
	defer s.mu.Unlock()
	for state, count := range s.agentCounts {
		e.addGauge("onejob_sweep_agents", "Agents in the pool after the latest sweep.", count, "state", state)
	}
	e.addCounter("onejob_sweep_removals_total", "Stale registrations removed.", s.removalCount)
	e.addTimestamp("onejob_sweep_last_success_timestamp_seconds", "When a sweep last completed with no error and no failed removal.", s.lastSuccessTime)
	return e
}

package status

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider"
	"onejob/supervisor/status/metrics"
)

// responseTimeout is how long the lifecycle may take to respond and still count as healthy.
const responseTimeout = 2 * time.Second

// Source provides the status of a run. The lifecycle implements it.
type Source interface {
	GetStatus(context.Context) (lifecycle.Status, error)
	JobDone() <-chan struct{}
}

// Collectors provide the data that Source does not have. The functions must not block.
type Collectors struct {
	GetResourceUsage func() provider.ResourceUsage
	GetDetails       func() Details
	// GetMetrics returns the metrics that lifecycle.Status does not contain.
	GetMetrics func() metrics.RunSnapshot
}

type runHandler struct {
	Collectors
	source          Source
	waiterSemaphore chan struct{}
}

// NewRunHandler serves the probes, the status and the metrics of a run.
func NewRunHandler(source Source, collectors Collectors) *http.ServeMux {
	h := runHandler{Collectors: collectors, source: source, waiterSemaphore: make(chan struct{}, maxWaiters)}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", h.newStatusHandler(writeHealth))
	mux.Handle("GET /readyz", h.newStatusHandler(writeReadiness))
	mux.Handle("GET /metrics", h.newStatusHandler(h.writeMetrics))
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Query().Has("wait") {
			if isDone := h.waitForJobCompletion(request.Context()); !isDone {
				w.Header().Set("Retry-After", "1")
				http.Error(w, fmt.Sprintf("at most %d clients can wait at once; retry later", maxWaiters), http.StatusServiceUnavailable)
				return
			}
		}
		h.newStatusHandler(h.writeStatus)(w, request)
	})
	return mux
}

// NewSweepHandler serves the health probe and the metrics of a sweeper, which is healthy whenever it responds.
func NewSweepHandler(metricsHandler http.Handler) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeHealth(w, lifecycle.Status{}) })
	mux.Handle("GET /metrics", metricsHandler)
	return mux
}

// newStatusHandler returns a handler that passes the current status to write, or responds 503 after responseTimeout.
func (h runHandler) newStatusHandler(write func(http.ResponseWriter, lifecycle.Status)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		// The request's context is also cancelled when a client half-closes its connection and still reads.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), responseTimeout)
		defer cancel()
		status, err := h.source.GetStatus(ctx)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		write(w, status)
	}
}

// waitForJobCompletion reports whether the job has completed. It does not wait if maxWaiters requests already do.
func (h runHandler) waitForJobCompletion(ctx context.Context) bool {
	select {
	case h.waiterSemaphore <- struct{}{}:
		defer func() { <-h.waiterSemaphore }()
		select {
		case <-h.source.JobDone():
		case <-ctx.Done():
		}
	default:
	}
	select {
	case <-h.source.JobDone():
		return true
	default:
		return false
	}
}

func writeHealth(w http.ResponseWriter, _ lifecycle.Status) { _, _ = fmt.Fprintln(w, "ok") }

func writeReadiness(w http.ResponseWriter, status lifecycle.Status) {
	if !status.IsReady {
		http.Error(w, "not ready: "+string(status.Phase), http.StatusServiceUnavailable)
		return
	}
	writeHealth(w, status)
}

var allPhases = []lifecycle.Phase{
	lifecycle.PhasePrepare, lifecycle.PhaseRegister, lifecycle.PhaseConnect, lifecycle.PhaseIdle, lifecycle.PhaseUpdate,
	lifecycle.PhaseRetire, lifecycle.PhaseBusy, lifecycle.PhaseFinish, lifecycle.PhaseRemove, lifecycle.PhaseExit,
}

func (h runHandler) writeMetrics(w http.ResponseWriter, status lifecycle.Status) {
	snapshot := h.GetMetrics()
	snapshot.Build.Platform = status.Platform
	snapshot.Phase = status.Phase
	snapshot.UnableToListenSeconds = status.UnableToListenSeconds
	snapshot.RelaunchCount += status.RelaunchCount
	snapshot.Phases = allPhases
	snapshot.WriteResponse(w)
}

func (h runHandler) writeStatus(w http.ResponseWriter, status lifecycle.Status) {
	status.ResourceUsage = h.GetResourceUsage()
	response := Status{Status: status, Details: h.GetDetails()}
	if status.Phase != lifecycle.PhasePrepare {
		response.Step = ""
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(logging.MaskingWriter{Writer: w}).Encode(response) // the client may have disconnected
}

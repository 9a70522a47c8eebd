package provider

// Job describes a job, from the listener's output, the worker's log or the service.
type Job struct {
	Name   string `json:"name,omitempty"`
	Result string `json:"result,omitempty"`
	JobSource
}

// JobLogSummary has the causes of a job's result, which only the agent's log files record.
type JobLogSummary struct {
	WorkerDied bool
	// CancelledByService is true if the service cancelled the job, and not the listener.
	CancelledByService bool
	// DeliveredResult is the result that the service acknowledged, or "" if the logs do not show one.
	DeliveredResult string
	// HasDeliveryFailed is true if the agent has stopped retrying a call that reports the result.
	HasDeliveryFailed bool
}

// JobSource identifies the repository or pipeline that queued a job. Unknown fields are empty.
type JobSource struct {
	Repository string `json:"repository,omitempty"`
	Workflow   string `json:"workflow,omitempty"`
	Project    string `json:"project,omitempty"`
	Pipeline   string `json:"pipeline,omitempty"`
	// URL is the run's web page.
	URL string `json:"url,omitempty"`
}

// ResourceUsage is the container's usage since it started. Unknown fields are zero.
type ResourceUsage struct {
	PeakMemoryBytes int64   `json:"peak_memory_bytes,omitempty"`
	CPUSeconds      float64 `json:"cpu_seconds,omitempty"`
}

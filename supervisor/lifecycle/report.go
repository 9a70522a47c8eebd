package lifecycle

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"onejob/supervisor/logging"
	"onejob/supervisor/provider"
)

// Outcome classifies the result of a run, and determines its exit code.
type Outcome string

// The outcomes, which docs/troubleshooting.md describes.
const (
	OutcomeVersionRefused    Outcome = "version_refused"
	OutcomeCancelled         Outcome = "cancelled"
	OutcomeMisconfigured     Outcome = "misconfigured"
	OutcomeCredentialRefused Outcome = "credential_refused"
	OutcomeFailed            Outcome = "failed"
	OutcomeUnreachable       Outcome = "unreachable"
	OutcomeCompleted         Outcome = "completed"
	OutcomePlaceholder       Outcome = "placeholder"
	OutcomeRetired           Outcome = "retired"
	OutcomeStopped           Outcome = "stopped"
)

// outcomesByPriority starts with the highest priority. The empty outcome has the lowest.
var outcomesByPriority = []Outcome{
	OutcomeVersionRefused, OutcomeCancelled, OutcomeMisconfigured, OutcomeCredentialRefused, OutcomeFailed,
	OutcomeUnreachable, OutcomeCompleted, OutcomePlaceholder, OutcomeRetired, OutcomeStopped, "",
}

// ExitCodeLeakedRegistration replaces exit code 0 if a registration may still exist, unless isRemovalDeferred is true for it.
const ExitCodeLeakedRegistration = 75

// ExitCode returns the process exit code for o. For OutcomeCancelled, the caller adds the signal number.
func (o Outcome) ExitCode() int {
	return map[Outcome]int{
		OutcomeVersionRefused:    7,
		OutcomeCancelled:         128,
		OutcomeMisconfigured:     64,
		OutcomeCredentialRefused: 77,
		OutcomeFailed:            70,
		OutcomeUnreachable:       69,
	}[o]
}

// ClassifyError returns the outcome of a run that exits because of err.
func ClassifyError(err error) Outcome {
	switch provider.AsError(err).Kind {
	case provider.InvalidConfig:
		return OutcomeMisconfigured
	case provider.Unauthorized:
		return OutcomeCredentialRefused
	case provider.VersionUnsupported:
		return OutcomeVersionRefused
	case provider.Unreachable:
		return OutcomeUnreachable
	}
	return OutcomeFailed
}

// exitReason is a reason for the run to exit. The zero value means that there is none.
type exitReason struct {
	outcome Outcome
	message string
}

// setIfHigherPriority replaces r if outcome has a strictly higher priority, so the first of equal outcomes is kept.
func (r *exitReason) setIfHigherPriority(outcome Outcome, message string) {
	if slices.Index(outcomesByPriority, outcome) < slices.Index(outcomesByPriority, r.outcome) {
		*r = exitReason{outcome, message}
	}
}

// requestExit records an exit reason that applies unless a job starts. A handler can return its result, which is
// noTransition, because the exit reason forces the next transition.
func (s *Supervisor) requestExit(outcome Outcome, message string) transition {
	s.noJobExitReason.setIfHigherPriority(outcome, message)
	return noTransition
}

// recordPanic records panicErr, unless it is nil, as an exit reason. A running job is allowed to finish.
func (s *Supervisor) recordPanic(panicErr error) {
	if panicErr != nil {
		s.Log.Error("internal error", "error", panicErr)
		firstLine, _, _ := strings.Cut(panicErr.Error(), "\n")
		s.panicExitReason.setIfHigherPriority(OutcomeFailed, "internal error: "+firstLine)
	}
}

// getExitReason returns the exit reason with the highest priority so far.
func (s *Supervisor) getExitReason() exitReason {
	normalReason := s.noJobExitReason
	if s.job.hasStarted() {
		normalReason = s.job.exitReason
	}
	highest := s.panicExitReason
	highest.setIfHigherPriority(s.job.abortReason.outcome, s.job.abortReason.message)
	highest.setIfHigherPriority(normalReason.outcome, normalReason.message)
	return highest
}

func (s *Supervisor) hasExitReason() bool { return s.getExitReason().outcome != "" }

// Report is the result of a run. docs/observing.md describes its JSON fields.
type Report struct {
	Outcome  Outcome                `json:"outcome"`
	Reason   string                 `json:"reason"`
	ExitCode int                    `json:"exit_code"`
	Platform string                 `json:"platform,omitempty"`
	Agent    *provider.Registration `json:"agent,omitempty"`
	Job      *Job                   `json:"job,omitempty"`
	// OrphanedJob is a second job that the service assigned to the agent, which never runs it.
	OrphanedJob *Job `json:"stranded_job,omitempty"`
	// RegistrationStatus is "none", "removed", "left", "unconfirmed", "kept" or "controller".
	RegistrationStatus  string                  `json:"registration"`
	LeakedRegistrations []provider.Registration `json:"left_behind,omitempty"`
	RegistrationCount   int                     `json:"registrations"`
	RelaunchCount       int                     `json:"relaunches"`
	APICallCount        int                     `json:"api_calls"`
	SecondsByPhase      map[Phase]float64       `json:"seconds,omitempty"`
	// ProtectedSeconds is the time for which the listener was suspended to protect the job's lease.
	ProtectedSeconds float64 `json:"protected_seconds,omitempty"`
	ResourceStats

	// ExitDeadline is when the process must exit, even if it has unwritten output.
	ExitDeadline time.Time `json:"-"`
	// WillRepeat is true if another run follows this one.
	WillRepeat bool `json:"-"`
}

// Job describes a job in the report and the status.
type Job = provider.Job

// maxJobFieldBytes limits the names in a Job, which the job's author controls.
const maxJobFieldBytes = 200

func (s *Supervisor) buildReport() Report {
	reason := s.getExitReason()
	report := Report{
		Outcome:           reason.outcome,
		Reason:            reason.message,
		ExitCode:          reason.outcome.ExitCode(),
		Platform:          s.Platform,
		Agent:             s.getReportedAgent(),
		Job:               s.getReportedJob(),
		RegistrationCount: s.registrations.createdCount,
		RelaunchCount:     s.listener.countRelaunches(),
		APICallCount:      s.service.Usage().CallCount,
		SecondsByPhase:    map[Phase]float64{},
		ProtectedSeconds:  toSeconds(s.lease.totalSuspendedTime),
		ResourceStats:     s.Runtime.GetResourceStats(),
		ExitDeadline:      s.shutdown.getExitDeadline(),
		WillRepeat:        s.willRepeat(),
	}
	if reason.outcome == OutcomeCancelled {
		report.ExitCode += int(s.job.cancelSignal)
	}
	if current := s.registrations.current; current != nil && current.orphanedJob != nil {
		report.OrphanedJob = truncateJobFields(*current.orphanedJob)
	}
	for phase, duration := range s.phases.durations {
		report.SecondsByPhase[phase] = toSeconds(duration)
	}
	unremoved := s.listUnremovedRegistrations()
	hasLeak := slices.ContainsFunc(unremoved, func(pending *registration) bool {
		return !s.isAutoRemovalExpected(pending) && !s.isRemovalDeferred(pending)
	})
	for _, pending := range unremoved {
		// The status "unconfirmed" stands for a registration that the service should remove, unless "left" replaces it.
		if hasLeak || !s.isAutoRemovalExpected(pending) {
			report.LeakedRegistrations = append(report.LeakedRegistrations, pending.Registration)
		}
	}

	switch {
	case s.service.isControllerManaged:
		report.RegistrationStatus = "controller"
		report.RegistrationCount = 0
	case hasLeak:
		report.RegistrationStatus = "left"
		report.ExitCode = cmp.Or(report.ExitCode, ExitCodeLeakedRegistration)
	case s.registrations.createdCount == 0:
		report.RegistrationStatus = "none"
	case s.IsPlaceholder || s.registrations.current.isRetained && s.willRepeat():
		report.RegistrationStatus = "kept"
	case s.registrations.isCurrentPending():
		report.RegistrationStatus = "unconfirmed"
	default:
		report.RegistrationStatus = "removed"
	}
	return report
}

func (s *Supervisor) getReportedAgent() *provider.Registration {
	if s.registrations.current == nil {
		return nil
	}
	return new(s.registrations.current.Registration)
}

func (s *Supervisor) getReportedJob() *Job {
	if !s.job.hasStarted() {
		return nil
	}
	return truncateJobFields(s.job.getConfirmedJob())
}

func truncateJobFields(job Job) *Job {
	for _, field := range []*string{&job.Name, &job.Repository, &job.Workflow, &job.Project, &job.Pipeline} {
		*field = truncateText(*field, maxJobFieldBytes)
	}
	return &job
}

// EncodeJSON returns the report as one line, shortened to fit a Kubernetes termination message.
func (r Report) EncodeJSON() []byte {
	const maxReportBytes = 4095 // the message holds 4,096 bytes, including a newline
	for maxReasonBytes := 2000; ; maxReasonBytes /= 2 {
		r.Reason = truncateText(string(logging.MaskPasswords([]byte(r.Reason))), maxReasonBytes)
		line, _ := json.Marshal(r) // no field's type can fail to encode
		if len(line) <= maxReportBytes || maxReasonBytes == 0 {
			return line
		}
		if maxReasonBytes == 500 {
			// Drop the jobs' sources first, because a leaked registration is more important.
			r.Job = summarizeJob(r.Job, maxJobFieldBytes)
			r.OrphanedJob = summarizeJob(r.OrphanedJob, 20)
		} else if maxReasonBytes < 500 {
			// The log has the complete list.
			r.LeakedRegistrations = r.LeakedRegistrations[:(len(r.LeakedRegistrations)+1)/2]
		}
	}
}

// summarizeJob returns only the name and result of job, which may be nil.
func summarizeJob(job *Job, maxNameBytes int) *Job {
	if job == nil {
		return nil
	}
	return &Job{Name: truncateText(job.Name, maxNameBytes), Result: job.Result}
}

// truncateText replaces everything after maxBytes with "...", and removes invalid UTF-8.
func truncateText(text string, maxBytes int) string {
	if len(text) > maxBytes {
		text = text[:maxBytes] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

// toSeconds converts duration to seconds, with millisecond precision.
func toSeconds(duration time.Duration) float64 { return float64(duration.Milliseconds()) / 1000 }

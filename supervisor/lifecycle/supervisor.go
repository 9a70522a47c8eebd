package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"onejob/supervisor/provider"
)

// Config holds the settings and dependencies of one run.
type Config struct {
	Platform string
	Service  provider.Service
	Runtime  Runtime
	Signals  <-chan os.Signal
	Log      *slog.Logger
	Timeouts provider.Timeouts
	// GenerateName returns the agent name for one registration attempt.
	GenerateName func() string
	// DeriveName returns a unique name that starts with prefix. It is used while a busy agent has the fixed name.
	DeriveName func(prefix string) string
	// NameVariable is the variable that configured a fixed agent name. Error messages refer to it.
	NameVariable string
	// IsPlaceholder makes the run create a registration and exit, without starting a listener or removing it.
	IsPlaceholder bool
	// UpgradeAgent installs the agent version that the service offers. If it is nil, upgrades are disabled.
	// It is called only before a job, and never while a listener runs.
	UpgradeAgent func(context.Context) error
	// RepeatState is shared by consecutive runs. It is nil if the container executes only one.
	RepeatState *RepeatState
}

// Supervisor executes one run. Only the event loop may access its mutable fields.
type Supervisor struct {
	Config
	service   serviceClient
	ctx       context.Context // cancelled when Run returns, which stops the background goroutines
	cancel    context.CancelFunc
	callbacks chan func() // called on the event loop

	state         state
	phases        phaseTracker
	registrations registrationTracker
	stateFile     stateFileWriter
	listener      listener
	job           jobState
	lease         leaseGuard
	broker        brokerHealth
	retries       retryPolicy
	upgrade       upgradeState
	shutdown      shutdownSchedule
	// restartReason is set from RequestRestart until the restart begins.
	restartReason string

	// getExitReason combines these with the exit reasons in job.
	noJobExitReason exitReason // ignored once a job has started
	panicExitReason exitReason
}

// New returns a Supervisor that is ready to Run.
func New(config Config) *Supervisor {
	ctx, cancel := context.WithCancel(context.Background())
	return &Supervisor{
		Config:    config,
		service:   newServiceClient(config.Service),
		ctx:       ctx,
		cancel:    cancel,
		callbacks: make(chan func()),
		phases: phaseTracker{
			current:   PhasePrepare,
			enteredAt: time.Now(),
			durations: map[Phase]time.Duration{},
			jobDone:   make(chan struct{}),
		},
		listener: listener{runtime: config.Runtime},
		retries:  retryPolicy{outageTimeout: config.Timeouts.Outage},
		upgrade:  upgradeState{isAllowed: config.UpgradeAgent != nil},
		shutdown: shutdownSchedule{deadline: noDeadline()},
	}
}

// Run executes the state machine on the calling goroutine until it reaches stateExited.
func (s *Supervisor) Run() Report {
	defer s.cancel()
	table := buildTransitionTable()
	next := transition{to: statePreparing}
	for next.to != stateExited {
		index := slices.IndexFunc(table, func(spec stateSpec) bool { return spec.state == next.to })
		next = s.runState(table[index], next.reason)
		s.Log.Debug("state", "from", s.state, "to", next.to)
	}
	s.enterPhase(PhaseExit, s.getExitReason().message)
	report := s.buildReport()
	s.passRegistrations()
	if report.ExitCode != 0 {
		s.Log.Error("the run was unsuccessful",
			"exit_code", report.ExitCode, "outcome", report.Outcome, "reason", report.Reason, "registration", report.RegistrationStatus)
	}
	return report
}

// RequestUpgrade schedules Config.UpgradeAgent, because the service no longer assigns jobs to the agent's version.
// It has no effect once a job has started. Any goroutine may call it.
func (s *Supervisor) RequestUpgrade(reason string) {
	s.enqueueCallback(func() { s.upgrade.reason = cmp.Or(s.upgrade.reason, reason) })
}

// RequestRestart replaces the idle agent's listener. It has no effect once a job has started.
// Any goroutine may call it.
func (s *Supervisor) RequestRestart(reason string) {
	s.enqueueCallback(func() { s.restartReason = reason })
}

// JobDone returns a channel that is closed when the job has finished, or when the run exits without one.
func (s *Supervisor) JobDone() <-chan struct{} { return s.phases.jobDone }

// Status is a snapshot of a run in progress.
type Status struct {
	Phase         Phase                  `json:"phase"`
	PhaseSeconds  float64                `json:"phase_seconds"`
	IsReady       bool                   `json:"ready"`
	IsStopping    bool                   `json:"stopping"`
	Platform      string                 `json:"platform"`
	Agent         *provider.Registration `json:"agent,omitempty"`
	Job           *Job                   `json:"job,omitempty"`
	FailureReason string                 `json:"trouble,omitempty"`
	RelaunchCount int                    `json:"relaunches"`
	// UnableToListenSeconds is the duration of the current outage, which counts towards ONEJOB_OUTAGE_TIMEOUT.
	UnableToListenSeconds float64 `json:"unable_to_listen_seconds,omitempty"`
	// ResourceUsage is filled in by the caller, because health probes do not need it.
	provider.ResourceUsage
}

// GetStatus builds the status on the event loop, so a result also proves that the loop is responsive.
// Any goroutine may call it.
func (s *Supervisor) GetStatus(ctx context.Context) (Status, error) {
	result := make(chan Status, 1)
	select {
	case s.callbacks <- func() { result <- s.buildStatus() }:
		return <-result, nil
	case <-s.ctx.Done():
		return s.buildStatus(), nil // Run has returned, so no field changes any more
	case <-ctx.Done():
		return Status{}, errors.New("the lifecycle's event loop does not respond")
	}
}

func (s *Supervisor) buildStatus() Status {
	phase := s.phases.current
	status := Status{
		Phase:         phase,
		PhaseSeconds:  toSeconds(time.Since(s.phases.enteredAt)),
		IsReady:       phase == PhaseIdle || phase == PhaseBusy,
		IsStopping:    s.shutdown.isRequested(),
		Platform:      s.Platform,
		Agent:         s.getReportedAgent(),
		Job:           s.getReportedJob(),
		RelaunchCount: s.listener.countRelaunches(),
	}
	if phase == PhaseRegister || phase == PhaseConnect {
		status.FailureReason = s.retries.outageCause
		status.UnableToListenSeconds = toSeconds(s.retries.getOutageDuration())
	}
	if s.state == stateIdle && s.registrations.current.isDisabled {
		status.IsReady = false
		status.FailureReason = reasonAgentDisabled + "; " + hintAgentDisabled
	}
	return status
}

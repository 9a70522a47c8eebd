package lifecycle_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

// The tests run a Supervisor in virtual time, against a fake service and a fake runtime. A scenario specifies the
// injected faults and their times. A simulation executes it, and records each violated invariant.

type scenario struct {
	Timeouts       provider.Timeouts
	Capabilities   provider.Capabilities
	Access         accessMode
	ConfiguredName string

	Signals               []timedSignal
	Job                   *jobScenario
	Lease                 *leaseScenario
	Listeners             []listenerScenario // by launch; later ones behave
	CallFaults            []callFault        // by API call; later ones succeed
	APIOutage             timeRange
	BrokerOutage          timeRange
	DeletedAt             time.Duration // someone deletes our record
	DisabledAt            time.Duration
	BusyAfterKillDuration time.Duration // how long a killed job keeps its agent busy

	GatewayResponds        timeRange     // something in front of the API answers in its place
	AccessRevoked          timeRange     // the credential has lost its access
	ProbesFail             timeRange     // though the broker would serve the listener
	DNSHangs               timeRange     // no request is ever sent
	VolumeHangsAt          time.Duration // the agent's volume stops answering
	ExpiredAt, UnhealthyAt time.Duration
	RestartAt              time.Duration // when RequestRestart is called
	Upgrade                upgradeBehavior
	// NameOnlineDuration is how long an agent that already has ConfiguredName shows as online.
	NameOnlineDuration time.Duration
	// StaleSessionDuration is how long the first registration shows as online with no listener of ours behind it.
	StaleSessionDuration time.Duration
	// FallsBackAfter is how long after its first error each listener leaves new addresses that fail.
	FallsBackAfter time.Duration
	IsQuotaLow     bool
	// HasForeignStateFile names the agents of other containers, with ids and without.
	HasForeignStateFile bool
	// ProbeAlwaysFails makes the broker answer every probe with an error.
	ProbeAlwaysFails bool
	// HasPredecessor left a record and a state file, which also names a foreign agent.
	HasPredecessor, IsPredecessorBusy bool
	// HookIgnoresDeadline makes the after hook hang for a while, heedless of its deadline.
	HookIgnoresDeadline bool
	PanicInMethod       string
	// PredecessorHasName gives the predecessor ConfiguredName.
	PredecessorHasName bool
	// EarlierRemovalsHang makes every request to remove an earlier run's record hang.
	EarlierRemovalsHang bool
	// IsRepeating enables ONEJOB_REPEAT.
	IsRepeating bool
}

type upgradeBehavior int

const (
	noUpgrade upgradeBehavior = iota
	upgradeSucceeds
	upgradeFails
)

type timedSignal struct {
	At     time.Duration
	Signal syscall.Signal
}

type timeRange struct{ Start, Duration time.Duration }

var (
	azureCapabilities  = provider.Capabilities{PollsWhileAcquiringJob: true, DelaysWorkerCancellation: true}
	githubCapabilities = provider.Capabilities{RemovesAgentAfterJob: true, NotFoundMayMeanForbidden: true}
)

func newDefaultScenario() scenario {
	return scenario{
		Capabilities: azureCapabilities,
		Timeouts: provider.Timeouts{
			Stop: 10 * time.Second, Idle: provider.NoTimeout, Connect: 2 * time.Minute, Outage: 15 * time.Minute,
			CheckInterval: 15 * time.Minute, Job: provider.NoTimeout, Exit: 45 * time.Second, Remove: 12 * time.Minute,
		},
		BusyAfterKillDuration: 11 * time.Minute,
	}
}

type simulation struct {
	scenario
	mu         sync.Mutex
	startedAt  time.Time
	isFinished bool
	// runIndex counts the earlier runs against the same service.
	runIndex    int
	repeatState *lifecycle.RepeatState
	// violations lists the invariant violations found so far.
	violations []string

	fakeServiceState
	fakeContainer
	lease                     jobLease
	firstStop, firstInterrupt *timedSignal

	traceMu     sync.Mutex
	trace       []string
	log         boundedLog
	report      lifecycle.Report
	runDuration time.Duration
}

// boundedLog ends a run that spins, in which virtual time stands still and no deadline can pass.
type boundedLog struct{ bytes.Buffer }

func (b *boundedLog) Write(line []byte) (int, error) {
	if b.Len() > 16<<20 {
		go panic(fmt.Sprintf("the run spins: %s", line)) // here, the run would recover from it
		select {}
	}
	return b.Buffer.Write(line)
}

// runScenario runs one run to its end. It must be called inside a synctest bubble.
func runScenario(s scenario) *simulation { return runScenarios(s)[0] }

// runScenarios executes consecutive runs against one service. A run follows the previous one in the same process if
// that repeats, and otherwise after a restart, which preserves only the state file.
func runScenarios(scenarios ...scenario) (runs []*simulation) {
	for index, s := range scenarios {
		w := &simulation{scenario: s, startedAt: time.Now(), runIndex: index}
		if s.IsRepeating {
			w.repeatState = &lifecycle.RepeatState{}
		}
		if index == 0 {
			w.seedRecords()
		} else {
			w.inheritState(runs[index-1])
		}
		w.executeRun()
		runs = append(runs, w)
	}
	time.Sleep(time.Minute) // for abandoned calls to return
	return runs
}

// inheritState copies the service's records and the state file from previous, and its RepeatState if it repeats.
func (w *simulation) inheritState(previous *simulation) {
	previous.mu.Lock()
	defer previous.mu.Unlock()
	w.savedRegistrations = previous.savedRegistrations
	if previous.report.WillRepeat {
		w.repeatState = previous.repeatState
	}
	for _, record := range previous.records {
		inherited := *record
		inherited.isFromEarlierRun, inherited.onlineDuration = true, max(record.onlineDuration-previous.getElapsedTime(), 0)
		inherited.isFromEarlierProcess = record.isFromEarlierProcess || !previous.report.WillRepeat
		if previous.job.assignedTo == record {
			inherited.busyUntil = time.Now().Add(w.BusyAfterKillDuration)
		}
		// The previous run has reported a record that it could not pass on.
		isSaved := slices.ContainsFunc(w.savedRegistrations, func(saved provider.Registration) bool { return saved.Name == record.Name })
		inherited.isLeaked = record.isLeaked || record.isOwned && (w.Access != accessByAPI || !previous.report.WillRepeat && !isSaved)
		w.records = append(w.records, &inherited)
	}
}

func (w *simulation) executeRun() {
	s := w.scenario
	w.events = make(chan lifecycle.Event, 1000)
	w.volumeRecovered = make(chan struct{})
	defer close(w.volumeRecovered)
	w.scheduleRemovalChecks()

	signals := make(chan os.Signal, len(s.Signals))
	for _, planned := range s.Signals {
		w.scheduleChange(planned.At, func() {
			w.recordSignal(planned)
			signals <- planned.Signal
		})
	}
	if s.Job != nil {
		w.scheduleChange(s.Job.QueuedAt, func() { w.job.isQueued = true })
	}
	if s.DeletedAt > 0 {
		w.scheduleChange(s.DeletedAt, w.deleteRecordExternally)
	}
	if s.DisabledAt > 0 {
		w.scheduleChange(s.DisabledAt, func() {
			if w.current != nil {
				w.current.isDisabled = true
			}
		})
	}
	w.scheduleChange(s.BrokerOutage.Start, func() {})
	w.scheduleChange(s.BrokerOutage.Start+s.BrokerOutage.Duration, func() {})

	names := 0
	run := lifecycle.New(lifecycle.Config{
		Platform: "model", Service: fakeService{w}, Runtime: fakeRuntime{w}, Signals: signals, Timeouts: s.Timeouts,
		Log: slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug})), UpgradeAgent: w.newUpgradeFunc(),
		RepeatState: w.repeatState,
		DeriveName: func(prefix string) string {
			names++
			return fmt.Sprint(prefix, "-", w.runIndex*runIDRange+names)
		},
		GenerateName: func() string {
			if s.ConfiguredName != "" {
				return s.ConfiguredName
			}
			names++
			return fmt.Sprint("agent-", w.runIndex*runIDRange+names)
		},
	})
	if s.RestartAt > 0 {
		defer time.AfterFunc(s.RestartAt, func() { run.RequestRestart("a file was replaced") }).Stop()
	}
	if s.ExpiredAt > 0 {
		defer time.AfterFunc(s.ExpiredAt, func() { run.RequestUpgrade("it has expired") }).Stop()
	}
	if s.UnhealthyAt > 0 {
		w.scheduleChange(s.UnhealthyAt, func() { w.events <- lifecycle.Unhealthy{Reason: "the engine died"} })
	}
	hung := time.AfterFunc(48*time.Hour, func() { panic(fmt.Sprintf("the run hangs: %+v\n%s", s, w.log.String())) })
	defer hung.Stop()
	report := run.Run()
	took := w.getElapsedTime()

	time.Sleep(2 * roundTripTime) // for requests in flight to take effect
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report, w.runDuration, w.isFinished = report, took, true
}

func (w *simulation) getElapsedTime() time.Duration { return time.Since(w.startedAt) }

func (w *simulation) isWithin(s timeRange) bool {
	return w.getElapsedTime() >= s.Start && w.getElapsedTime() < s.Start+s.Duration
}

// scheduleChange calls change after delay, and then dispatches any job that can now reach the listener.
func (w *simulation) scheduleChange(delay time.Duration, change func()) {
	time.AfterFunc(delay, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.isFinished {
			change()
			w.dispatchJob()
		}
	})
}

// appendTrace adds one of our calls or signals to the trace, which is shown with a failure.
func (w *simulation) appendTrace(what string) {
	w.traceMu.Lock()
	defer w.traceMu.Unlock()
	w.trace = append(w.trace, fmt.Sprint(w.getElapsedTime(), " ", what))
}

func (w *simulation) recordViolation(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf("at %s: ", w.getElapsedTime())+fmt.Sprintf(format, args...))
}

func (w *simulation) recordSignal(s timedSignal) {
	interrupts := s.Signal == syscall.SIGINT || s.Signal == syscall.SIGQUIT
	if w.firstStop == nil && (interrupts || s.Signal == syscall.SIGTERM || s.Signal == syscall.SIGHUP) {
		w.firstStop = &s
	}
	if w.firstInterrupt == nil && interrupts {
		w.firstInterrupt = &s
	}
}

func (w *simulation) injectPanic(method string) {
	w.appendTrace(method)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.PanicInMethod == method && !w.hasPanicked {
		w.hasPanicked = true
		panic("planned in " + method)
	}
}

func blockUntilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return &provider.Error{Kind: provider.Unreachable, Err: ctx.Err()}
}

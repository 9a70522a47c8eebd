package supervisor

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"onejob/supervisor/agent"
	"onejob/supervisor/agent/expiry"
	"onejob/supervisor/config"
	"onejob/supervisor/isolation/rollback"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/status"
	"onejob/supervisor/status/metrics"
)

// iteration is one run of the lifecycle, with its own components. There is more than one only with ONEJOB_REPEAT.
type iteration struct {
	*components
	lifecycle     *lifecycle.Supervisor
	expiryWatcher *expiry.Watcher
	collector     *metricsCollector
	statusHandler http.Handler
	// failureCount is the number of consecutive failed iterations before this one.
	failureCount int
	// lastJob is the latest job of an earlier iteration, or nil.
	lastJob *provider.Job
	// stepName holds the name of the setup step that started last.
	stepName atomic.Value
	// report is set by runLifecycle.
	report lifecycle.Report
}

// newIteration wires an iteration without starting it. previous is nil for the first.
func newIteration(cfg *Config, deps agent.Dependencies, signals <-chan os.Signal, previous *iteration) *iteration {
	var cleaner *rollback.Cleaner
	if previous == nil {
		cleaner = newCleaner(cfg, deps)
	} else {
		cleaner = previous.cleaner
	}
	it := &iteration{components: newComponents(cfg, deps, cleaner, deps.Log)}
	it.transport.OnIdle = debug.FreeOSMemory // TLS allocates megabytes, and an idle process runs no garbage collection
	inspectAgent := func() expiry.InstalledAgent { return it.expiryChecker.InspectAgent(it.layout.AgentDir) }
	it.expiryWatcher = expiry.NewWatcher(it.expiryChecker.GetExpiry, inspectAgent, cfg.Settings.AgentUpdate, it.log)
	it.collector = &metricsCollector{
		service:         it.service,
		expiryWatcher:   it.expiryWatcher,
		memoryKillCount: &it.runner.MemoryKills,
		baseline:        metrics.RunSnapshot{Build: metrics.BuildInfo{Version: cfg.version}},
	}

	lifecycleConfig := lifecycle.Config{
		Platform:      cfg.Platform.Profile().Name,
		Service:       it.service,
		Signals:       signals,
		Log:           it.log,
		Timeouts:      cfg.Settings.Timeouts,
		GenerateName:  it.layout.TakeAgentName,
		DeriveName:    config.GenerateAgentName,
		NameVariable:  cfg.Settings.Source("NAME"),
		IsPlaceholder: cfg.Settings.IsPlaceholder,
	}
	if cfg.Settings.AgentUpdate {
		lifecycleConfig.UpgradeAgent = it.upgradeAgent
	}
	switch steps := it.listSteps().trackProgress(&it.stepName); {
	case previous != nil:
		it.inheritState(previous)
		manager := agent.NewProcessManager(it.runner, append(stepList{{Name: "repeat", Run: it.prepareRepeat}}.trackProgress(&it.stepName), steps...), it.prepareLaunch)
		lifecycleConfig.Runtime = agent.RepeatProcessManager{ProcessManager: manager, PreviousStats: manager.GetResourceStats()}
		lifecycleConfig.RepeatState = previous.lifecycle.RepeatState
	case cfg.isRepeating():
		lifecycleConfig.Runtime = agent.RepeatProcessManager{ProcessManager: agent.NewProcessManager(it.runner, steps, it.prepareLaunch)}
		lifecycleConfig.RepeatState = &lifecycle.RepeatState{}
	default:
		lifecycleConfig.Runtime = agent.NewProcessManager(it.runner, steps, it.prepareLaunch)
	}
	it.lifecycle = lifecycle.New(lifecycleConfig)
	it.statusHandler = status.NewRunHandler(it.lifecycle, status.Collectors{
		GetResourceUsage: deps.Reaper.ReadResourceUsage,
		GetDetails:       it.newDetailsCollector(),
		GetMetrics:       it.collector.recordScrape,
	})
	return it
}

// newDetailsCollector implements status.Collectors.GetDetails. It calls Summary in advance, as that can read a file.
func (it *iteration) newDetailsCollector() func() status.Details {
	summary := it.config.Platform.Summary()
	labels := strings.FieldsFunc(summary.Labels, func(r rune) bool { return r == ',' })
	return func() status.Details {
		stepName, _ := it.stepName.Load().(string) // nil before the first step
		return status.Details{URL: summary.URL, Labels: labels, Step: stepName, LastJob: it.lastJob}
	}
}

// prepareLaunch returns the listener's command. It also refreshes the agent's version: the agent is known to be
// installed only at a launch, and may have been upgraded since the last one.
func (it *iteration) prepareLaunch() driver.ListenerCommand {
	it.collector.agentVersion.Store(it.runner.ReadVersion())
	it.integrity.RecordListenerLaunch()
	it.expiryWatcher.NotifyLaunch()
	it.sandbox.RefreshDomain(it.lifecycle.RequestRestart, it.lifecycle.JobDone())
	return it.service.ListenerCommand()
}

// inheritState copies the state that outlives an iteration. It keeps no reference to previous, so that it can be collected.
func (it *iteration) inheritState(previous *iteration) {
	it.failureCount = countFailures(previous.failureCount, previous.report)
	it.lastJob = cmp.Or(previous.report.Job, previous.lastJob)
	go drainEvents(previous.lifecycle.Runtime.Events())
	it.integrity.InheritState(previous.integrity)
	it.collector.inheritTotals(previous.collector, previous.report)
	runtime.GC()                             // closes the files that earlier iterations read
	proc.ReserveThreads(reservedThreadCount) // each iteration consumes a thread to sandbox its agent
}

// runLifecycle runs the lifecycle until it exits, and sets it.report.
func (it *iteration) runLifecycle() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// The watcher reads files on volumes, so it is never waited for. Its panic must not abort a job.
	go func() {
		if err := lifecycle.RecoverPanic(func() { it.expiryWatcher.Run(ctx, it.lifecycle.RequestUpgrade) }); err != nil {
			it.log.Error("internal error", "error", err)
		}
	}()
	it.report = it.lifecycle.Run()
}

// drainEvents discards the late events of a completed iteration. Their senders would otherwise block forever, and keep
// its files open.
func drainEvents(events <-chan lifecycle.Event) {
	const idleTimeout = 10 * time.Second // longer than any sender's delay
	for {
		select {
		case <-events:
		case <-time.After(idleTimeout):
			return
		}
	}
}

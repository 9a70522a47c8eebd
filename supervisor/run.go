// Package supervisor wires the components together: it loads the configuration, builds the preparation steps and the
// lifecycle, and runs them once or, with ONEJOB_REPEAT, repeatedly. Start at Run, and at listSteps in steps.go.
package supervisor

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/oklog/run"

	"onejob/supervisor/agent"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
	"onejob/supervisor/status"
)

// flushTimeout is how long a blocked stdout or a slow status client may delay the exit.
const flushTimeout = time.Second

// reservedThreadCount covers the system calls that can block at the same time: writes to stdout and stderr, the waits
// for the network and for the worker, and a few calls on a slow volume.
const reservedThreadCount = 8

// Run loads the settings, runs the agent, publishes the report, and returns the exit code.
func Run(cfg *Config, signals *proc.Signals) int {
	proc.ReserveThreads(reservedThreadCount)
	reaper, err := proc.NewReaper()
	cfg.Input.AddError(err)
	if err := proc.HideSecrets(); err != nil {
		cfg.Input.Warnf("onejob", "%w", err)
	}
	cfg.loadRunSettings()
	agentLayout := cfg.resolveLayout()
	reportFile := openReportFile(cfg, agentLayout)
	var server *status.Server
	if len(cfg.Input.Errors) == 0 {
		server, err = status.Listen(cfg.Settings.ListenAddress, cfg.Settings.StatusSocket)
		cfg.Input.AddError(err)
	}

	stdout := logging.NewQueue(os.Stdout)
	stderr := logging.NewQueue(os.Stderr)
	log := cfg.NewLog(stderr)
	logStart(log, cfg, agentLayout)
	publisher := reportPublisher{file: reportFile, log: log}
	var report lifecycle.Report
	if isValid := cfg.LogDiagnostics(log); isValid {
		deps := agent.Dependencies{Reaper: reaper, Layout: agentLayout, Stdout: stdout, Stderr: stderr, Log: log.Logger}
		last := runActors(cfg, deps, signals, server, publisher)
		report = last.report
		publisher.publishReport(report, server.RemoveSocket, last.cleaner.FinishRun, last.cleaner.Close)
	} else {
		report = lifecycle.Report{
			Outcome:            lifecycle.OutcomeMisconfigured,
			Reason:             cfg.Input.Err().Error(),
			ExitCode:           lifecycle.OutcomeMisconfigured.ExitCode(),
			RegistrationStatus: "none",
			ExitDeadline:       time.Now().Add(reportWriteTimeout + flushTimeout),
		}
		publisher.publishReport(report)
	}

	flushDeadline := time.Now().Add(min(flushTimeout, time.Until(report.ExitDeadline)))
	stderr.Flush(flushDeadline)
	stdout.Flush(flushDeadline)
	return report.ExitCode
}

// runActors runs the iterations, the status server and the signal relay in one run.Group. It publishes the report of
// every iteration but the last, which it returns.
//
// A run.Group waits for every actor, so these goroutines are not in it:
//   - The reaper and the output queues must outlive the group, as the last report is written after it.
//   - The expiry watcher, the Docker health monitor, the memory guard and the log followers belong to one iteration or
//     job. They can block in a system call, for example on an unresponsive volume, so they are never waited for.
func runActors(cfg *Config, deps agent.Dependencies, caughtSignals *proc.Signals, server *status.Server, publisher reportPublisher) *iteration {
	signals := make(chan os.Signal) // unbuffered, so a signal that arrives between two iterations goes to the second
	var current atomic.Pointer[iteration]
	current.Store(newIteration(cfg, deps, signals, nil))
	runIterations := func() error {
		for {
			it := current.Load()
			it.runLifecycle()
			if !it.report.WillRepeat {
				it.logExitWarnings()
				it.collector.waitForScrape(it.report.ExitDeadline, signals)
				return nil
			}
			publisher.publishReport(it.report, it.cleaner.FinishRun)
			deps.Layout = deps.Layout.CloneForNextRun()
			current.Store(newIteration(cfg, deps, signals, it))
		}
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		current.Load().statusHandler.ServeHTTP(w, request)
	})
	relayCtx, stopRelay := context.WithCancel(context.Background())
	defer stopRelay()

	var group run.Group
	// runIterations needs no interrupt function: the other actors return only when interrupted, so none can abort a job.
	group.Add(runIterations, func(error) {})
	group.Add(func() error { return server.Serve(handler) }, func(error) {
		server.Close(min(flushTimeout, time.Until(current.Load().report.ExitDeadline)/4))
	})
	group.Add(func() error { return relaySignals(relayCtx, caughtSignals, signals) }, func(error) { stopRelay() })
	_ = group.Run() // it returns the result of runIterations, which is nil
	return current.Load()
}

// relaySignals sends each signal from source to destination, until ctx is cancelled.
func relaySignals(ctx context.Context, source *proc.Signals, destination chan<- os.Signal) error {
	source.Relay(ctx.Done(), func(signal syscall.Signal) {
		if signal == syscall.SIGPIPE {
			return // logging it to a closed stderr would raise another SIGPIPE
		}
		select {
		case destination <- signal:
		case <-ctx.Done():
		}
	})
	return ctx.Err()
}

// logStart writes the first line of the log, which identifies the container's configuration. agentLayout may be nil.
func logStart(log logging.Log, cfg *Config, agentLayout *layout.Layout) {
	attributes := []any{"version", cfg.version}
	if agentLayout != nil {
		profile := cfg.Platform.Profile()
		summary := cfg.Platform.Summary()
		for _, attribute := range []struct{ key, value string }{
			{"platform", profile.Name},
			{"agent_version", cmp.Or(layout.ReadAgentVersion(agentLayout.FindPackageDir(), profile), "unknown")},
			{"url", summary.URL},
			{"pool", summary.Pool},
			{"labels", summary.Labels},
			{"credential", summary.CredentialSource},
		} {
			if attribute.value != "" {
				attributes = append(attributes, attribute.key, attribute.value)
			}
		}
	}
	log.Info("starting", attributes...)
	if level := cfg.Settings.LogLevel; level > slog.LevelInfo && agentLayout != nil && agentLayout.IsLoggingToStdout() {
		// The record has the configured level, so that the level does not suppress it.
		log.Log(context.Background(), level, "ONEJOB_LOG_LEVEL does not apply to the diagnostic log that the agent writes to stdout",
			"hint", "set "+cfg.Platform.Profile().LogToStdoutVariable+"=0")
	}
}

// Package docker provides a Docker daemon for jobs. It starts one or waits for one, monitors it, and removes the
// containers of an aborted job.
package docker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// warningMessage is the log message of a warning whose text is in the "detail" attribute.
const warningMessage = "Docker warning"

// Dependencies are the inputs of a Daemon.
type Dependencies struct {
	Settings *config.Settings
	Layout   *layout.Layout
	Reaper   *proc.Reaper
	Log      *slog.Logger
	// ToolCacheVariable is the environment variable that sets the agent's tool cache. A warning names it.
	ToolCacheVariable string
	// StartHealthMonitor runs monitor in a goroutine. If monitor returns an error, the agent must accept no further job.
	StartHealthMonitor func(monitor func() error)
}

// Daemon is the Docker daemon that jobs use, in this container or elsewhere.
type Daemon struct {
	Dependencies
	wrapper      atomic.Pointer[wrapperProcess] // nil unless onejob started the daemon
	jobResources jobResources
	// monitorCtx is cancelled by Stop.
	monitorCtx    context.Context
	cancelMonitor context.CancelFunc
	// isClientWatchingEvents is true while waitForDisconnect runs "docker events".
	isClientWatchingEvents atomic.Bool
}

// New starts no process and sends no request.
func New(dependencies Dependencies) *Daemon {
	ctx, cancel := context.WithCancel(context.Background())
	return &Daemon{
		Dependencies: dependencies, monitorCtx: ctx, cancelMonitor: cancel,
		jobResources: jobResources{namePatterns: map[string][]string{}},
	}
}

// Run starts the daemon or waits for it, according to the settings. If the daemon is required, Run also starts to monitor it.
func (d *Daemon) Run(ctx context.Context) error {
	isReady, results := d.ensureReady(ctx, d.getWaitTimeout(), d.Settings.CleanMode)
	for _, result := range results {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case result.Err != nil:
			return result.Err
		case result.IsWarning:
			d.Log.Warn(warningMessage, "detail", result.Text)
		}
	}
	if isReady && d.isRequired() {
		d.StartHealthMonitor(d.monitorHealth)
	}
	d.logRemovalError(d.removeJobResources(ctx))
	return nil
}

// Check is like Run with a short timeout, and stops a daemon that it started.
func (d *Daemon) Check(ctx context.Context) []preflight.Result {
	defer d.Stop(ctx)
	timeout := permissionRetryTimeout
	if d.Settings.DockerMode == config.DockerStart {
		timeout = 25 * time.Second // the check's own timeout is 30 s, and stopping the daemon needs the rest
	}
	_, results := d.ensureReady(ctx, min(d.getWaitTimeout(), timeout), config.CleanNothing)
	if len(results) > 0 && results[0].Err != nil && d.Settings.BeforeHook != "" {
		return preflight.Warnf("unless ONEJOB_BEFORE_HOOK repairs this, onejob will fail to start: %s", results[0].Err)
	}
	return results
}

// ensureReady starts the daemon if configured, and waits up to timeout for it. If timeout is 0, it only checks the socket.
func (d *Daemon) ensureReady(ctx context.Context, timeout time.Duration, cleanMode config.CleanMode) (isReady bool, _ []preflight.Result) {
	if timeout == 0 {
		switch exists, err := d.checkSocket(); {
		case err != nil:
			return false, preflight.Warnf("a job that needs Docker will fail: %s", err)
		case exists:
			return false, d.checkContainerJobSupport(ctx)
		}
		return false, nil
	}
	settings := d.Settings
	err := d.startIfConfigured(ctx, cleanMode)
	if err == nil {
		err = d.waitUntilReady(ctx, timeout)
	} else if settings.Legacy.DockerOptional && d.hasExplicitWaitTimeout() {
		_ = d.waitUntilReady(ctx, timeout) // a hook or a sidecar may still start one; err is reported in either case
	}
	switch {
	case err == nil && d.wrapper.Load() != nil:
		return true, append(preflight.Passf("the Docker daemon starts, and responds at %s", d.formatAddress()), d.checkContainerJobSupport(ctx)...)
	case err == nil:
		return true, append(preflight.Passf("the Docker daemon responds at %s", d.formatAddress()), d.checkContainerJobSupport(ctx)...)
	case !d.isRequired():
		return false, preflight.Warnf("continuing without Docker: %s", err)
	case settings.Legacy.DockerOptional:
		return false, preflight.Warnf("%s: not applied, so jobs may have no Docker: %s", settings.Source("DOCKER"), err)
	}
	return false, preflight.NewResult("", provider.Errorf(provider.InvalidConfig, "%s: %w", settings.Source("DOCKER"), err))
}

// Stop cancels the monitoring, removes the job's containers, and shuts down a daemon that onejob started.
func (d *Daemon) Stop(ctx context.Context) {
	d.cancelMonitor()
	d.logRemovalError(d.removeJobResources(ctx))
	wrapper := d.wrapper.Load()
	if wrapper == nil || wrapper.hasExited() {
		return
	}
	_ = wrapper.shutdownPipe.Close() // the wrapper reads EOF even if Close fails
	select {
	case <-wrapper.Done():
		d.Log.Info("the Docker daemon has stopped", "status", wrapper.Wait().String())
	case <-ctx.Done():
		d.Log.Warn("timed out waiting for the Docker daemon to stop, so it will be killed")
	}
}

package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	// defaultWaitTimeout equals that of actions-runner-controller.
	defaultWaitTimeout = 2 * time.Minute
	// permissionRetryTimeout allows for a daemon that has created its socket but not yet set its group.
	permissionRetryTimeout = 3 * time.Second
	// requestTimeout is the maximum response time of a healthy daemon.
	requestTimeout = 30 * time.Second
)

func (d *Daemon) isRequired() bool { return d.Settings.DockerMode != config.DockerOff }

func (d *Daemon) isStopped() bool { return d.monitorCtx.Err() != nil }

func (d *Daemon) hasExplicitWaitTimeout() bool {
	return d.Settings.DockerWaitTimeout > 0 && d.Settings.DockerWaitTimeout < provider.NoTimeout
}

// isConfigured reports whether ONEJOB_DOCKER or ONEJOB_DOCKER_WAIT requests a daemon.
func (d *Daemon) isConfigured() bool { return d.isRequired() || d.hasExplicitWaitTimeout() }

// getWaitTimeout returns how long to wait for the daemon, or 0 if none is expected.
func (d *Daemon) getWaitTimeout() time.Duration {
	isImpliedByDockerHost := d.Settings.DockerWaitTimeout == 0 && !d.Settings.IsPlaceholder && d.Layout.Env().Get("DOCKER_HOST") != ""
	switch {
	case d.hasExplicitWaitTimeout():
		return d.Settings.DockerWaitTimeout
	case d.isRequired(), isImpliedByDockerHost:
		return defaultWaitTimeout
	}
	return 0
}

// waitUntilReady polls the daemon until it responds, its wrapper process exits, or timeout elapses.
func (d *Daemon) waitUntilReady(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var lastErr error
	var deniedSince time.Time
	for attempt := 0; ; attempt++ {
		err := d.checkHealth(ctx)
		if err == nil {
			return nil
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		if attempt == 0 {
			expected := "a response from the Docker daemon"
			if !d.isConfigured() {
				expected += ", because DOCKER_HOST is set; ONEJOB_DOCKER_WAIT=off skips the wait"
			}
			d.Log.Info("waiting for Docker", "expected", expected, "seen", err, "gives_up_in", timeout)
		}
		if wrapper := d.wrapper.Load(); wrapper != nil && wrapper.hasExited() {
			return hint.Wrap(wrapper.readExitError(), "check that the container is privileged, and that %s is valid", daemonConfigPath)
		}
		// With only ONEJOB_DOCKER_WAIT set, a permission error is retried for the whole timeout.
		retriesPermissionError := !d.isRequired() && d.hasExplicitWaitTimeout()
		switch {
		case !errors.Is(err, fs.ErrPermission), retriesPermissionError:
			deniedSince = time.Time{}
		case deniedSince.IsZero():
			deniedSince = time.Now()
		case time.Since(deniedSince) > permissionRetryTimeout:
			return err
		}
		if err := retry.Sleep(ctx, retry.ComputeBackoff(50*time.Millisecond, time.Second, attempt/2)); err != nil {
			break
		}
	}
	if errors.Is(lastErr, fs.ErrPermission) {
		return lastErr
	}
	return hint.Wrap(fmt.Errorf("no Docker daemon responded at %s within %s: %w", d.formatAddress(), timeout, lastErr),
		"mount its socket or set DOCKER_HOST, or raise ONEJOB_DOCKER_WAIT if it is slow to start")
}

// monitorHealth returns an error when the daemon stops responding, and nil after Stop. It checks only when the event
// stream disconnects, and stops monitoring if that happens immediately three times in a row.
func (d *Daemon) monitorHealth() error {
	for quickDisconnects := 0; quickDisconnects < 3; quickDisconnects++ {
		startedAt := time.Now()
		d.waitForDisconnect()
		if time.Since(startedAt) > 5*time.Second {
			quickDisconnects = -1
		}
		ctx, cancel := context.WithTimeout(d.monitorCtx, requestTimeout)
		err := d.checkHealth(ctx)
		cancel()
		if d.isStopped() {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the Docker daemon no longer responds: %w", err)
		}
	}
	d.Log.Warn("cannot stream events from the Docker daemon, so its failure will not be detected", "hint", "allow GET /events")
	return nil
}

// waitForDisconnect blocks on the stream of daemon events, which are rare. Unlike an idle connection, that stream stays
// open as long as the daemon runs.
func (d *Daemon) waitForDisconnect() {
	if events, err := dockerapi.Get(d.monitorCtx, d.Layout.Env(), "/events?filters="+url.QueryEscape(`{"type":{"daemon":true}}`)); err == nil {
		_, _ = io.Copy(io.Discard, events) // the caller checks the health after any result
		_ = events.Close()
		return
	}
	// Only the docker client supports SSH addresses and Docker contexts.
	d.isClientWatchingEvents.Store(true)
	defer d.isClientWatchingEvents.Store(false)
	_, _ = d.runClient(d.monitorCtx, "events", "--filter", "type=daemon")
}

// NewProcessMatcher returns a predicate for the processes of a daemon in this container, including its containers, or nil
// if none is configured. They must outlive the worker, which needs them to clean up after a job.
func (d *Daemon) NewProcessMatcher() func(proc.Entry) bool {
	if d.isStopped() || !d.isConfigured() {
		return nil
	}
	wrapper := d.wrapper.Load()
	return proc.MatchDescendants(func(process proc.Entry) bool {
		isWrapper := wrapper != nil && process.Pid == wrapper.Pid && !wrapper.hasExited()
		// Match by name too: a hook or a job can start a daemon, and shims are reparented.
		isDaemon := process.HasName(daemonExecutable) || process.HasName("containerd") || process.HasName(shimExecutable)
		isEventClient := d.isClientWatchingEvents.Load() && process.HasName(clientExecutable) && process.ParentPid == os.Getpid()
		return isWrapper || isDaemon || isEventClient
	})
}

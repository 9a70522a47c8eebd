package rollback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"onejob/supervisor/hint"
)

// Prepare completes the baselines. Call it once the agent is installed, and before it registers. At a container's
// first start, it returns at once and continues in the background.
func (c *Cleaner) Prepare(ctx context.Context) error {
	c.mutex.Lock()
	if c.hasRunSpan || slices.ContainsFunc(c.baselines, func(b *baseline) bool { return !b.isBackgroundCopy }) {
		defer c.mutex.Unlock()
		return c.captureBaselines(ctx, false)
	}
	backgroundCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c.cancelInitialCapture.Store(&cancel)
	go func() {
		defer c.mutex.Unlock()
		_ = c.captureBaselines(backgroundCtx, false) // BeginJob retries, and reports a failure
	}()
	return nil
}

// captureBaselines completes the copy of each baseline. Unless isForced is true, it skips the scan of a baseline that
// can have only a few changes, because BeginJob scans it anyway.
func (c *Cleaner) captureBaselines(ctx context.Context, isForced bool) error {
	defer c.logProgress("recording the rollback baseline")()
	for _, b := range c.baselines {
		err := c.setRoots(ctx, b)
		switch {
		case err != nil:
		case isForced || !b.isPrepared || c.describePackage().getInstallTime() >= b.current.FinishedAt:
			err = b.capture(ctx)
		default:
			err = b.copyContent(ctx, b.current.ContentSize)
		}
		if err != nil {
			return c.wrapCaptureError(b, err)
		}
		if !b.isPrepared && !b.isMemoryBacked {
			b.logSize()
		}
		b.isPrepared = true
	}
	return nil
}

// setRoots finds the roots once in each iteration, after onejob has created its directories.
func (c *Cleaner) setRoots(ctx context.Context, b *baseline) (err error) {
	if b.roots == nil {
		b.roots, err = c.findRoots(ctx, b.target)
	}
	return err
}

func (c *Cleaner) wrapCaptureError(b *baseline, err error) error {
	return hint.Wrap(fmt.Errorf("ONEJOB_CLEAN: cannot record the baseline of %s: %w", b.path, err), "list that path in ONEJOB_CLEAN_KEEP")
}

// RunBeforeHook calls runHook in a span. runHook reports whether the hook left a process running.
func (c *Cleaner) RunBeforeHook(ctx context.Context, runHook func() (hasDaemon bool, err error)) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.captureBaselines(ctx, true); err != nil {
		return err
	}
	canChangeUser := os.Geteuid() == 0 || c.IsActive() && c.config.CanJobsChangeUser()
	c.beginSpan(span{UID: int64(os.Geteuid()), CanChangeUser: canChangeUser, IsCaptured: true}, time.Now())
	for _, b := range c.baselines {
		b.startHeartbeat()
	}
	hasDaemon, err := runHook()
	err = cmp.Or(err, c.endSpan(ctx, hasDaemon, true))
	if err != nil || !canChangeUser || c.hasHookRoots {
		return err
	}
	// A hook that can be root may have made more paths writable for jobs. It does the same in each iteration.
	c.writablePaths, c.hasHookRoots = nil, true
	for _, b := range c.baselines {
		b.roots = nil
	}
	return c.captureBaselines(ctx, true)
}

// BeginJob opens the span of a job whose worker started at startedAt, and should be suspended until BeginJob returns.
// The job runs even if this fails or ctx expires: the next Restore then goes by timestamps, or fails.
func (c *Cleaner) BeginJob(ctx context.Context, startedAt time.Time) {
	if cancel := c.cancelInitialCapture.Load(); cancel != nil {
		defer context.AfterFunc(ctx, *cancel)() // it would adopt the changes of the running job
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	uid := c.layout.User.UID()
	defer c.logProgress("recording the rollback baseline")()
	c.beginSpan(span{UID: int64(uid), CanChangeUser: uid == 0 || c.config.CanJobsChangeUser()}, startedAt)
	for _, b := range c.baselines {
		err := c.setRoots(ctx, b)
		if err == nil {
			err = b.captureSpan(ctx)
		}
		if err != nil {
			c.config.Log.Warn("the job starts without an up-to-date rollback baseline", "error", c.wrapCaptureError(b, err))
		}
		b.startHeartbeat()
	}
}

func (c *Cleaner) beginSpan(s span, startedAt time.Time) {
	c.openSpan, c.hasRunSpan = &s, true
	if c.ipc != nil {
		c.ipc.openSpan()
	}
	for _, b := range c.baselines {
		b.openSpan(s, startedAt)
	}
}

// EndJob marks the changes of the job, or of the before hook's daemon if no job came. Call it after the job's
// processes have exited, and before the after hook. If it fails, the next Restore goes by timestamps.
func (c *Cleaner) EndJob(ctx context.Context) {
	if cancel := c.cancelInitialCapture.Load(); cancel != nil {
		(*cancel)()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.hasRunSpan {
		return
	}
	// The after hook's new files cannot be told from a daemon's, and must be kept.
	if err := c.endSpan(ctx, false, c.config.Settings.AfterHook == ""); err != nil {
		c.config.Log.Warn("cannot record the job's changes; the next start finds them by their timestamps", "error", err)
	}
}

// endSpan closes the open span, if there is one, and marks the changes. hasDaemon is true if the span left a process
// running. Its new files count as the span's for as long as keepsDaemon is true.
func (c *Cleaner) endSpan(ctx context.Context, hasDaemon, keepsDaemon bool) (firstErr error) {
	defer c.logProgress("recording the changed files")()
	s := c.openSpan
	c.openSpan = nil
	if c.ipc != nil && !hasDaemon {
		c.ipc.closeSpan(cmp.Or(s, &span{UID: int64(os.Geteuid())}).UID)
	}
	for _, b := range c.baselines {
		if s != nil {
			b.closeSpan(hasDaemon)
		}
	}
	for _, b := range c.baselines {
		if err := b.markDirty(ctx, s != nil, keepsDaemon); err != nil {
			firstErr = cmp.Or(firstErr, c.wrapCaptureError(b, err))
		}
	}
	return firstErr
}

// FinishRun must follow the exit of every process. From then on, a write to a dirty path is the operator's, and is kept.
func (c *Cleaner) FinishRun() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, b := range c.baselines {
		if c.hasRunSpan {
			b.finishRun()
		}
		if c.openSpan == nil && b.current.HasDaemon {
			_ = b.markDirty(context.Background(), false, false) // the next Restore retries
		}
	}
}

// Close rolls back what cannot wait for the next start: the targets that have no saved baseline, and the files that an
// entrypoint script may edit before that start.
func (c *Cleaner) Close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	err := c.removeIPCObjects(context.Background())
	for _, b := range c.baselines {
		if b.isMemoryBacked {
			_, restoreErr := c.restoreBaseline(context.Background(), b)
			err = errors.Join(err, restoreErr)
		} else if b.kind == containerStorage {
			b.restoreStartupFiles()
		}
	}
	if err != nil {
		c.config.Log.Warn("cannot roll back a tmpfs or an IPC object", "error", err, "hint", "restart the container")
	}
}

// RepairAgent calls install if Restore found a changed file of the agent's package that has no copy, unless an install
// has replaced that file since. It fails if the file is still not restored.
func (c *Cleaner) RepairAgent(ctx context.Context, install func(context.Context) error) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.packageErr == nil || c.verifyPackage(ctx) == nil {
		return nil
	}
	c.config.Log.Info("replacing the agent, which an earlier job changed", "error", c.packageErr)
	err := install(ctx)
	if err != nil {
		err = fmt.Errorf("%w, and reinstalling the agent failed: %v", c.packageErr, err) //nolint:errorlint // its kind must not apply
	} else {
		err = c.verifyPackage(ctx)
	}
	if err != nil {
		return c.wrapError(target{path: c.layout.AgentDir}, err)
	}
	return nil
}

// verifyPackage adopts the files of an install, and fails if a dirty file without a copy remains.
func (c *Cleaner) verifyPackage(ctx context.Context) error {
	for _, b := range c.baselines {
		if b.isEmpty() {
			continue
		}
		if err := b.capture(ctx); err != nil {
			return err
		}
		if r, _, err := b.verifyCopies(ctx); err != nil || r.packageErr != nil {
			return cmp.Or(err, r.packageErr)
		}
	}
	return nil
}

// Package rollback gives each job the files of a new container. Its contract has three rules:
//
//  1. Exact: before a job is accepted, everything that the last job and the before hook changed in scope is reverted.
//  2. Or no job: if that is impossible, Restore fails.
//  3. Nothing else is lost: changes that were made at any other time are kept.
//
// A baseline is a manifest and a copy of the content, for one mount or volume. A span is a job or the before hook.
// At a span's start, a scan adopts the changes of others into the baseline. At its end, a scan marks every change as
// dirty. The next start or iteration restores the dirty paths.
package rollback

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/retry"
)

// Config holds the dependencies of a Cleaner.
type Config struct {
	Settings *config.Settings
	Profile  driver.Profile
	Log      *slog.Logger
	// CanJobsChangeUser reports whether a job could create a file of another user, as with sudo or Docker.
	CanJobsChangeUser func() bool
	// RunAsRoot runs a trusted executable through sudo.
	RunAsRoot func(ctx context.Context, name string, args ...string) error
}

// Cleaner rolls back one container, over all iterations of the process. Each iteration calls Restore first.
type Cleaner struct {
	config   Config
	progress atomic.Int64
	isActive atomic.Bool

	// mutex guards the fields below, and is held during each pass.
	mutex     sync.Mutex
	layout    *layout.Layout
	targets   []target
	baselines []*baseline
	locks     []fsutil.Lock
	// writablePaths caches the walk of the root file system. hasHookRoots is true once it has followed a before hook.
	writablePaths []string
	hasHookRoots  bool
	// ipc is nil if System V objects are out of scope.
	ipc *ipcTracker
	// openSpan is the job's or the hook's, or nil. hasRunSpan is true once this iteration has opened one.
	openSpan   *span
	hasRunSpan bool
	// packageErr is set while the agent's package has a dirty file without a copy.
	packageErr error
	// cancelInitialCapture cancels the capture that Prepare started in the background.
	cancelInitialCapture atomic.Pointer[context.CancelFunc]
}

// New returns a Cleaner. Call it before onejob writes any file.
func New(config Config) *Cleaner {
	listOwnTmpfsMounts()
	return &Cleaner{config: config}
}

// IsActive reports whether anything is in scope in this iteration.
func (c *Cleaner) IsActive() bool { return c.isActive.Load() }

// Check describes what Restore would roll back.
func (c *Cleaner) Check(dirs *layout.Layout) []preflight.Result {
	c.layout = dirs
	var paths []string
	for _, t := range c.listTargets() {
		paths = append(paths, t.path)
	}
	if len(paths) == 0 {
		return preflight.Passf("ONEJOB_CLEAN=%s: a start removes no files", c.config.Settings.CleanMode)
	}
	if paths[0] == "/" {
		paths[0] = "the root file system"
	}
	return preflight.Passf("ONEJOB_CLEAN=%s: a start rolls back what earlier jobs changed in %s", c.config.Settings.CleanMode, strings.Join(paths, ", "))
}

// Restore reverts what earlier spans changed. After an error, no job may be accepted.
func (c *Cleaner) Restore(ctx context.Context, dirs *layout.Layout) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	defer c.logProgress("rolling back the last job")()
	c.layout, c.hasRunSpan, c.packageErr = dirs, false, nil
	c.targets = c.listTargets()
	c.warnIfWorkspaceIsUsed()
	c.isActive.Store(false)
	if err := c.openBaselines(ctx); err != nil {
		return err
	}
	var total restoreResult
	for _, b := range c.baselines {
		result, err := c.restoreBaseline(ctx, b)
		if err != nil {
			return c.wrapError(b.target, err)
		}
		total.add(result)
	}
	c.packageErr = total.packageErr
	total.log(c.config.Log)
	c.removeStaleWorkspaces(ctx)
	if c.ipc == nil && len(c.listMemoryTargets()) > 0 && c.hasPrivateIPC() {
		c.ipc = &ipcTracker{isShared: c.isInPod()}
	}
	c.isActive.Store(len(c.baselines) > 0)
	return c.removeIPCObjects(ctx)
}

func (c *Cleaner) restoreBaseline(ctx context.Context, b *baseline) (restoreResult, error) {
	if b.isEmpty() {
		return restoreResult{}, nil
	}
	// Between two iterations, nobody else changes files. So only a new process, or a failed markDirty, needs a scan.
	if !b.isPrepared || b.current.Span.exists() || b.current.HasDaemon {
		if err := b.markDirty(ctx, false, false); err != nil {
			return restoreResult{}, err
		}
	}
	return b.restore(ctx)
}

func (c *Cleaner) removeIPCObjects(ctx context.Context) error {
	if c.ipc == nil {
		return nil
	}
	if err := c.ipc.removeCreated(ctx, c.config.RunAsRoot); err != nil {
		return hint.Wrap(fmt.Errorf("ONEJOB_CLEAN: cannot roll back the last job: %w", err), "restart the container")
	}
	return nil
}

// openBaselines locks each target and opens its baseline. It keeps those that the previous iteration had open.
func (c *Cleaner) openBaselines(ctx context.Context) error {
	previous := c.baselines
	c.baselines = nil
	defer func() {
		for _, b := range previous {
			b.close()
		}
	}()
	for _, t := range c.lockTargets() {
		if index := slices.IndexFunc(previous, func(b *baseline) bool { return b.path == t.path }); index >= 0 {
			previous[index].target, previous[index].roots = t, nil // the workspace can have a new name
			c.baselines = append(c.baselines, previous[index])
			previous = slices.Delete(previous, index, index+1)
			continue
		}
		b := newBaseline(t, c.newEnvironment())
		isInScope, err := c.openBaseline(ctx, b)
		if err != nil || !isInScope {
			b.close()
		} else {
			c.baselines = append(c.baselines, b)
		}
		if err != nil {
			return c.wrapError(t, err)
		}
	}
	return nil
}

func (c *Cleaner) openBaseline(ctx context.Context, b *baseline) (isInScope bool, err error) {
	if err := b.open(); err != nil {
		return false, err
	}
	switch {
	case b.kind != containerStorage && !b.isEmpty():
		b.roots = []string{b.path} // a job can have written the manifest on a volume
		if b.isInUseElsewhere(ctx) {
			c.warnInUse(b.path)
			return false, nil
		}
	case b.kind != containerStorage:
		if isApplied, err := c.applyLegacyRecord(ctx, b, b.path); isApplied || err != nil {
			return true, err
		}
		return c.initializeVolume(ctx, b)
	case b.isEmpty() && b.path == "/":
		b.isBackgroundCopy = !c.config.Settings.Repeat && c.config.Settings.CleanMode != config.CleanAll
		for _, dir := range slices.Compact(slices.Sorted(slices.Values(append(b.markerDirs, "/tmp", "/var/tmp", "/run/lock")))) {
			if err == nil && IsContainerStorage(c.layout.Mounts, dir) {
				_, err = c.applyLegacyRecord(ctx, b, dir)
			}
		}
	}
	return true, err
}

// lockTargets returns the targets that no other onejob is using. It leaves a shared lock on each, and on the home and
// the temporary directory, so that no other onejob rolls them back while our job runs.
func (c *Cleaner) lockTargets() (lockedTargets []target) {
	for _, lock := range c.locks {
		lock.Release()
	}
	c.locks = nil
	isExclusive := map[string]bool{}
	for _, t := range c.targets {
		if _, isTried := isExclusive[t.storeDir]; !isTried {
			isExclusive[t.storeDir] = c.lockDir(t.storeDir)
		}
		if isExclusive[t.storeDir] {
			lockedTargets = append(lockedTargets, t)
		} else {
			c.warnInUse(t.path)
		}
	}
	for _, dir := range []string{c.layout.ImageHomeDir(), c.layout.ImageTempDir()} {
		dir = fsutil.RealPath(dir)
		if !isExclusive[dir] && !c.layout.HoldsLock(dir) {
			c.locks = append(c.locks, fsutil.LockShared(dir))
		}
	}
	return lockedTargets
}

func (c *Cleaner) lockDir(dir string) (isExclusive bool) {
	if dir == "" || c.layout.HoldsLock(dir) {
		return true
	}
	_ = os.MkdirAll(dir, 0o700) // a directory that cannot be created holds no baseline either
	lock, isExclusive := fsutil.TryLock(filepath.Join(dir, fsutil.LockFileName))
	if isExclusive {
		lock.DowngradeToShared() // the dirty paths are from earlier runs, so another onejob may start meanwhile
	} else {
		lock = fsutil.LockShared(dir)
	}
	c.locks = append(c.locks, lock)
	return isExclusive
}

func (c *Cleaner) warnInUse(path string) {
	c.config.Log.Warn("a directory is not cleaned, because another onejob is using it", "path", path, "hint", "give each agent a container and volumes of its own")
}

func (c *Cleaner) newEnvironment() environment {
	startedAt, isKnown := proc.GetStartTime(1)
	if !isKnown { // /proc hides the processes of other users
		startedAt, _ = proc.GetStartTime(os.Getpid())
	}
	return environment{
		log: c.config.Log, buildRules: c.buildRules, runAsRoot: c.config.RunAsRoot, progress: &c.progress,
		bootTime: getBootTime(), containerStartedAt: startedAt.UnixNano(),
		isLockedByOthers: func(dir string) bool {
			isOurStore := slices.ContainsFunc(c.targets, func(t target) bool { return t.storeDir == dir })
			return !isOurStore && !c.layout.HoldsLock(dir) && fsutil.IsLocked(dir)
		},
	}
}

// wrapError adds the setting and the fix to an error that prevents the rollback of t.
func (c *Cleaner) wrapError(t target, err error) error {
	wrapped := fmt.Errorf("ONEJOB_CLEAN: cannot roll back the last job in %s, so no job is accepted: %w", t.path, err)
	switch {
	case t.kind != containerStorage:
		return hint.Wrap(wrapped, "use a new volume, or accept its files as they are by deleting %s and %s", filepath.Join(t.path, manifestName), markerName)
	case errors.Is(err, errNoCopy):
		return hint.Wrap(wrapped, "recreate the container, with that path in ONEJOB_CLEAN_KEEP, or with ONEJOB_REPEAT=true or ONEJOB_CLEAN=true to copy every file before the first job")
	case errors.Is(err, errBaselineLost):
		return hint.Wrap(wrapped, "recreate the container; if the last job started without a baseline, set ONEJOB_CLEAN=true to record it before the agent registers")
	case errors.Is(err, os.ErrPermission) || errors.Is(err, errUnlisted):
		return hint.Wrap(wrapped, "recreate the container, as root with ONEJOB_USER, or with that path in ONEJOB_CLEAN_KEEP")
	}
	return hint.Wrap(wrapped, "recreate the container")
}

// logProgress logs message periodically until stop is called, so only a slow pass appears in the log.
func (c *Cleaner) logProgress(message string) (stop func()) {
	const interval = 5 * time.Second
	initialCount := c.progress.Load()
	return runInBackground(func(ctx context.Context) {
		for retry.Sleep(ctx, interval) == nil {
			c.config.Log.Info(message, "files_processed", c.progress.Load()-initialCount)
		}
	})
}

package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"onejob/supervisor/config"
	"onejob/supervisor/lifecycle/statefile"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

// acquireLocks implements AcquireLocks. Two runs in one agent directory would overwrite each other's registration, and
// mistake each other's state file for that of a killed run. In one workspace, they would overwrite each other's checkout.
func (l *Layout) acquireLocks() ([]*config.Diagnostic, error) {
	if l.isInstallDirRestrictedByJob() {
		stat, _ := fsutil.Stat(l.InstallDir)
		_ = os.Chmod(l.InstallDir, os.FileMode(stat.Mode&0o777|0o700)) // CreateDirs reports a failure
	}
	var diagnostics config.Diagnostics
	preferredDir := l.AgentDir
	if err := l.lockAgentDir(&diagnostics); err != nil {
		return nil, err
	}
	l.resolveWorkspace(l.AgentDir == preferredDir || !fsutil.IsLocked(preferredDir))
	l.lockWorkspace(&diagnostics)
	l.resolveEnvironment()
	return diagnostics.Warnings, nil
}

// lockAgentDir locks AgentDir, or else sets it to the directory of a copy and locks that.
func (l *Layout) lockAgentDir(diagnostics *config.Diagnostics) error {
	preferredDir := l.AgentDir
	if l.resumeInterruptedCopy() {
		return nil
	}
	if preferredDir == l.InstallDir && l.TryLockDir(preferredDir) {
		return nil
	}
	if err := l.checkRunDir(); err != nil {
		return provider.Errorf(provider.InvalidConfig, "ONEJOB_RUN_DIR: another onejob is running the agent in %s, so this one must run a copy, but %w", preferredDir, err)
	}
	l.AgentDir = l.lockFirstFreeDir(l.formatCopyDir, 1)
	if l.AgentDir != preferredDir && fsutil.IsLocked(preferredDir) {
		diagnostics.Warnf(l.settings.Source("AGENT_DIR"), "another onejob is running the agent in %s, so this one runs a copy in %s", preferredDir, l.AgentDir).
			WithHint("give each container its own agent directory")
	}
	return nil
}

// CloneForNextRun returns the layout for the next run in this container.
// Its AcquireLocks releases the current locks and takes new ones, since a job can have removed the lock files.
func (l *Layout) CloneForNextRun() *Layout {
	next := l.clone()
	previousLocks := l.locks
	next.locks = map[string]fsutil.Lock{}
	next.AcquireLocks = sync.OnceValues(func() ([]*config.Diagnostic, error) {
		for _, lock := range previousLocks {
			lock.Release()
		}
		if mounts, err := fsutil.ReadMounts(); err == nil {
			next.Mounts = mounts
		}
		return next.acquireLocks()
	})
	return next
}

// resumeInterruptedCopy locks a copy that has the state file of a killed run, and sets AgentDir to it.
// That takes precedence over a free InstallDir, because the killed run's agent is still registered.
func (l *Layout) resumeInterruptedCopy() bool {
	stateFiles, _ := filepath.Glob(filepath.Join(l.formatCopyDir(1)+"*", statefile.FileName)) // a malformed pattern matches nothing
	for _, stateFile := range stateFiles {
		if dir := filepath.Dir(stateFile); l.canUseDir(dir) && l.TryLockDir(dir) {
			l.AgentDir = dir
			return true
		}
	}
	return false
}

// lockWorkspace locks the workspace, or else moves it to a free subdirectory and locks that.
func (l *Layout) lockWorkspace(diagnostics *config.Diagnostics) {
	const separateHint = "give each container its own workspace"
	w := &l.workspace
	sharedDir := w.dir
	if !l.needsWorkspaceLock() || l.TryLockDir(sharedDir) {
		return
	}
	if l.settings.IsControllerManaged {
		diagnostics.Warnf("", "another onejob runs its jobs in %s too, and the controller's configuration allows no other directory", sharedDir).WithHint(separateHint)
		return
	}
	w.dir = l.lockFirstFreeDir(func(number int) string { return filepath.Join(sharedDir, fmt.Sprint("onejob-", number)) }, 2)
	w.registeredPath = filepath.Join(w.registeredPath, filepath.Base(w.dir))
	diagnostics.Warnf(w.sourceVariable, "another onejob runs its jobs in %s, so this one uses %s", sharedDir, w.dir).WithHint(separateHint)
}

// needsWorkspaceLock is false if the lock on AgentDir covers the workspace, no job will run, or root must not write there.
func (l *Layout) needsWorkspaceLock() bool {
	dir := l.workspace.dir
	isInAgentDir := fsutil.IsWithin(fsutil.RealPath(dir), fsutil.RealPath(l.AgentDir)) && l.Mounts.FindMountPoint(dir) == l.Mounts.FindMountPoint(l.AgentDir)
	return !isInAgentDir && !l.settings.IsPlaceholder && !l.User.HasUntrustedSymlink(dir)
}

// lockFirstFreeDir tries formatDir(number), formatDir(number+1) and so on, and returns the first that it can lock.
func (l *Layout) lockFirstFreeDir(formatDir func(number int) string, number int) string {
	for ; ; number++ {
		if dir := formatDir(number); l.canUseDir(dir) && l.TryLockDir(dir) {
			return dir
		}
	}
}

// canUseDir reports whether dir is missing, has onejob's lock file, or contains only mount points.
// Any other directory belongs to someone else, whatever its name.
func (l *Layout) canUseDir(dir string) bool {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return err != nil
	}
	entries, _ := os.ReadDir(dir) // an unreadable directory is not writable either, which CreateDirs reports
	isOrdinaryEntry := func(entry os.DirEntry) bool { return !l.Mounts.IsMountPoint(filepath.Join(dir, entry.Name())) }
	return fsutil.Exists(filepath.Join(dir, fsutil.LockFileName)) || !slices.ContainsFunc(entries, isOrdinaryEntry)
}

// TryLockDir creates dir and locks it until onejob exits. It returns false if another process holds the lock.
func (l *Layout) TryLockDir(dir string) bool {
	dir = fsutil.RealPath(dir)
	if l.HoldsLock(dir) {
		return true
	}
	_ = os.MkdirAll(dir, 0o755) // CreateDirs reports a failure
	lock, isLocked := fsutil.TryLock(filepath.Join(dir, fsutil.LockFileName))
	if isLocked {
		l.locks[dir] = lock
	}
	return isLocked
}

// HoldsLock reports whether TryLockDir has locked realDir, which must contain no symlink.
func (l *Layout) HoldsLock(realDir string) bool {
	_, isHeld := l.locks[realDir]
	return isHeld
}

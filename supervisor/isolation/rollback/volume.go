package rollback

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

// perRunMarkerName is in a workspace that has a run's random name, and so is never used again.
const perRunMarkerName = ".onejob-one-run"

// initializeVolume prepares a volume that has no baseline or record. It reports whether the volume is in scope.
func (c *Cleaner) initializeVolume(ctx context.Context, b *baseline) (isInScope bool, err error) {
	rules, err := b.buildRules(b)
	if err != nil {
		return false, err
	}
	names := listUnprotectedNames(b.path, rules)
	switch {
	case len(names) == 0 || b.kind == agentVolume:
	case b.kind == agentCopyVolume || b.kind == scratchVolume && c.isJobsTempVolume(b.path, names):
		return true, removeMatching(ctx, b.path, rules, func(*fsutil.Entry) removal { return removePath })
	case b.kind == scratchVolume:
		c.config.Log.Warn("a volume is not cleaned, because it held files before the first job", "path", b.path,
			"hint", "use an empty volume, or list it in ONEJOB_CLEAN_KEEP")
		return false, nil
	default:
		c.config.Log.Warn("the workspace volume already holds files, which will never be cleaned", "path", b.path,
			"files", names[:min(len(names), maxLoggedPaths)], "hint", "use a new volume if jobs created them")
		b.isPreexisting = func(name string) bool { return slices.Contains(names, name) }
	}
	return true, nil
}

// listUnprotectedNames returns the names in dir, except onejob's own and those that have a rule at or under them.
func listUnprotectedNames(dir string, rules rule) (names []string) {
	entries, _ := os.ReadDir(dir) // the scan reports a failure
	for _, entry := range entries {
		rule := rules.lookUp(filepath.Join(dir, entry.Name()))
		if rule.node == nil && !rule.hasFlag(ruleExclude) && !strings.HasPrefix(entry.Name(), internalPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// isJobsTempVolume reports whether dir is a volume at /tmp that holds only files of the jobs' user. A job that empties
// /tmp deletes its baseline too. The host's own /tmp does not qualify, and neither do root's files.
func (c *Cleaner) isJobsTempVolume(dir string, names []string) bool {
	mount, uid := c.layout.Mounts[dir], c.layout.User.UID()
	return dir == "/tmp" && mount != nil && !strings.HasSuffix(mount.Root, "/tmp") && uid != 0 && !slices.ContainsFunc(names, func(name string) bool {
		stat, _ := fsutil.Stat(filepath.Join(dir, name)) // a missing file counts as root's
		return stat.UID != uid
	})
}

// removeStaleWorkspaces rolls back the per-run workspaces beside ours that no run uses, and removes those that are
// then empty.
func (c *Cleaner) removeStaleWorkspaces(ctx context.Context) {
	workDir := fsutil.RealPath(c.layout.WorkDir())
	isInScope := slices.ContainsFunc(c.baselines, func(b *baseline) bool {
		return fsutil.IsWithin(workDir, b.path) && c.layout.Mounts.FindMountPoint(workDir) == c.layout.Mounts.FindMountPoint(b.path)
	})
	if !c.layout.IsWorkDirPerRun() || !isInScope {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(workDir)) // it holds workDir
	for _, entry := range entries {
		dir := filepath.Join(filepath.Dir(workDir), entry.Name())
		if entry.IsDir() && isStaleWorkspace(dir) && !c.isKept(dir) && !c.layout.Mounts.IsMountPoint(dir) && c.emptyStaleWorkspace(ctx, dir) {
			_ = fsutil.RemoveTree(dir) // the next start retries
		}
	}
	createMarker(filepath.Join(workDir, perRunMarkerName))
}

// isStaleWorkspace reports whether dir has a marker and no lock. The first release locked the marker instead.
func isStaleWorkspace(dir string) bool {
	marker, _, err := openOwnedFile(filepath.Join(dir, perRunMarkerName))
	if err != nil {
		return false
	}
	defer func() { _ = marker.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	isMarkerUnlocked := unix.FcntlFlock(marker.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK
	return isMarkerUnlocked && !fsutil.IsLocked(dir)
}

// emptyStaleWorkspace removes the jobs' files from dir, and reports whether only onejob's own remain.
func (c *Cleaner) emptyStaleWorkspace(ctx context.Context, dir string) bool {
	b := newBaseline(newVolumeTarget(dir, workspaceVolume), c.newEnvironment())
	defer b.close()
	err := b.open()
	switch {
	case errors.Is(err, errBaselineLost) && IsContainerStorage(c.layout.Mounts, dir):
		err = nil // the baseline of the root file system has covered it
	case err != nil || b.isInUseElsewhere(ctx):
		return false
	case b.isEmpty():
		_, err = c.applyLegacyRecord(ctx, b, dir)
	default:
		b.roots = []string{dir}
		if err = b.markDirty(ctx, false, false); err == nil {
			_, err = b.restore(ctx)
		}
	}
	entries, readErr := os.ReadDir(dir)
	return err == nil && readErr == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return entry.IsDir() || !strings.HasPrefix(entry.Name(), internalPrefix)
	})
}

// warnIfWorkspaceIsUsed warns about a used workspace that the default does not roll back. It requires a trace of a
// worker, because an image can have files in its workspace.
func (c *Cleaner) warnIfWorkspaceIsUsed() {
	dir, profile := c.layout.WorkDir(), c.config.Profile
	if c.config.Settings.CleanMode != config.CleanWritableLayer || len(c.targets) > 0 && IsContainerStorage(c.layout.Mounts, dir) {
		return
	}
	entries, _ := os.ReadDir(dir)                                                                          // a missing workspace is unused
	logs, _ := filepath.Glob(c.layout.ResolvePattern(profile.WorkerLogGlob, profile.WorkerLogDirVariable)) // a malformed pattern matches nothing
	isUsed := slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		name := entry.Name()
		return name == "_temp" || len(logs) > 0 && name != "_tool" && name != "lost+found" && !strings.HasPrefix(name, internalPrefix)
	})
	if isUsed {
		c.config.Log.Warn("the workspace holds an earlier job's files, and is not on the container's own storage", "workspace", dir,
			"hint", "set ONEJOB_CLEAN=true to remove what jobs create from now on, or false to keep it")
	}
}

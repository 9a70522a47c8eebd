package rollback

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

const (
	// systemStoreDir is the preferred directory for baselines. If onejob is root, no other job can write to it.
	systemStoreDir   = "/var/lib/onejob"
	sharedMemoryPath = "/dev/shm"
	messageQueuePath = "/dev/mqueue"
)

// targetKind selects what a target may contain when its baseline is created.
type targetKind int

const (
	// containerStorage and agentVolume have no restriction.
	containerStorage targetKind = iota
	agentVolume
	// agentCopyVolume is created by onejob, so it is emptied.
	agentCopyVolume
	// workspaceVolume keeps its initial names out of scope.
	workspaceVolume
	// scratchVolume is a home or a temporary directory, and must be empty.
	scratchVolume
)

// target is a mount, or a directory on a volume, that has its own baseline.
type target struct {
	// path has no symlink in it.
	path string
	kind targetKind
	// storeDir holds the baseline's files, and each of markerDirs a marker.
	storeDir   string
	markerDirs []string
	// isMemoryBacked is true for a file system that does not outlive the container's processes.
	isMemoryBacked bool
	// isShared is true if other containers can write to it. isRemoveOnly is true if existing files are never reverted.
	isShared, isRemoveOnly bool
}

// listTargets returns the targets that the settings select.
func (c *Cleaner) listTargets() (targets []target) {
	if c.config.Settings.CleanMode == config.CleanNothing {
		return nil
	}
	if IsContainerEntrypoint() && c.layout.CanLayerBeReused() && !isReadOnlyMount("/") {
		isOffRoot := func(dir string) bool { return c.layout.Mounts.FindMountPoint(dir) != "/" }
		targets = append(targets, target{path: "/", storeDir: c.findStoreDir(), markerDirs: slices.DeleteFunc(c.listJobDirs(), isOffRoot)})
	}
	targets = append(targets, c.listMemoryTargets()...)
	if c.config.Settings.CleanMode == config.CleanAll {
		targets = append(targets, c.listVolumeTargets()...)
	}
	return slices.DeleteFunc(targets, func(t target) bool { return c.isKept(t.path) })
}

// listJobDirs returns the directories that every job writes to.
func (c *Cleaner) listJobDirs() (dirs []string) {
	for _, dir := range []string{c.layout.AgentDir, c.layout.WorkDir(), c.layout.ImageHomeDir(), c.layout.ImageTempDir()} {
		if c.isValidJobDir(dir) {
			dirs = append(dirs, fsutil.RealPath(dir))
		}
	}
	return dirs
}

// isValidJobDir rejects a system directory, and a path that a job could have redirected.
func (c *Cleaner) isValidJobDir(dir string) bool {
	isSystemDir := c.layout.IsSystemDir(dir) && fsutil.RealPath(dir) != "/root"
	return filepath.IsAbs(dir) && !isSystemDir && !c.layout.User.HasUntrustedSymlink(dir) && !c.isKept(fsutil.RealPath(dir))
}

func (c *Cleaner) isKept(path string) bool {
	return slices.ContainsFunc(c.config.Settings.CleanKeepPaths, func(kept string) bool { return fsutil.IsWithin(path, fsutil.RealPath(kept)) })
}

// findStoreDir returns the directory on the root file system that has a baseline, or else the first writable one, or "".
// It avoids /tmp and the home if it can, because jobs empty them.
func (c *Cleaner) findStoreDir() string {
	dirs := slices.DeleteFunc(append([]string{systemStoreDir, "/var/tmp"}, c.listJobDirs()...), func(dir string) bool {
		isWritable := unix.Access(dir, unix.W_OK) == nil || dir == systemStoreDir && unix.Access(filepath.Dir(dir), unix.W_OK) == nil
		return !isWritable && !fsutil.Exists(filepath.Join(dir, manifestName)) || c.layout.Mounts.FindMountPoint(dir) != "/" || c.isKept(dir)
	})
	index := slices.IndexFunc(dirs, func(dir string) bool { return fsutil.Exists(filepath.Join(dir, manifestName)) })
	return append(dirs, "")[max(index, 0)]
}

// listMemoryTargets returns the tmpfs and mqueue mounts that outlive a run. A pod's outlive its containers.
func (c *Cleaner) listMemoryTargets() (targets []target) {
	isContainerReused := c.config.Settings.Repeat || os.Getpid() != 1
	for _, path := range slices.Sorted(maps.Keys(c.layout.Mounts)) {
		mount := c.layout.Mounts[path]
		isOwn := listOwnTmpfsMounts()[path]
		isPodSharedMemory := path == sharedMemoryPath && mount.Source == "shm" && mount.Root == "/" && c.isInPod()
		isMessageQueue := path == messageQueuePath && mount.FSType == "mqueue"
		isShared := !isOwn && c.isInPod()
		if (isContainerReused || isShared) && (isOwn || (isPodSharedMemory || isMessageQueue) && c.hasPrivateIPC()) && !isReadOnlyMount(path) {
			targets = append(targets, target{path: path, storeDir: c.findStoreDir(), isMemoryBacked: true, isShared: isShared, isRemoveOnly: !isOwn})
		}
	}
	return targets
}

func (c *Cleaner) isInPod() bool { return c.config.Settings.Env.Get("KUBERNETES_SERVICE_HOST") != "" }

// hasPrivateIPC reports whether the IPC namespace belongs to this container or its pod. A runtime creates a container's
// /dev/shm together with that namespace.
func (c *Cleaner) hasPrivateIPC() bool {
	return IsContainerEntrypoint() && readNamespace("ipc") != hostIPCNamespace && (c.isInPod() || listOwnTmpfsMounts()[sharedMemoryPath])
}

// listVolumeTargets returns the directories that ONEJOB_CLEAN=true adds, each before those in it.
func (c *Cleaner) listVolumeTargets() (targets []target) {
	dirs, agentKind := c.layout, agentVolume
	if dirs.AgentDir != dirs.InstallDir {
		agentKind = agentCopyVolume
	}
	candidates := []target{
		{path: dirs.AgentDir, kind: agentKind}, {path: dirs.WorkDir(), kind: workspaceVolume},
		{path: dirs.ImageHomeDir(), kind: scratchVolume}, {path: dirs.ImageTempDir(), kind: scratchVolume},
	}
	candidates = slices.DeleteFunc(candidates, func(t target) bool {
		return !c.isValidJobDir(t.path) || IsContainerStorage(dirs.Mounts, t.path) || !isWritableVolumeDir(fsutil.RealPath(t.path))
	})
	slices.SortStableFunc(candidates, func(a, b target) int { return strings.Compare(fsutil.RealPath(a.path), fsutil.RealPath(b.path)) })
	for _, candidate := range candidates {
		inner := newVolumeTarget(fsutil.RealPath(candidate.path), candidate.kind)
		isCovered := slices.ContainsFunc(targets, func(outer target) bool {
			isInside := fsutil.IsWithin(inner.path, outer.path) && dirs.Mounts.FindMountPoint(inner.path) == dirs.Mounts.FindMountPoint(outer.path)
			return outer.path == inner.path || isInside && outer.kind == agentKind
		})
		if !isCovered {
			targets = append(targets, inner)
		}
	}
	return targets
}

// newVolumeTarget stores the baseline on the volume, which outlives the container.
func newVolumeTarget(path string, kind targetKind) target {
	return target{path: path, kind: kind, storeDir: path, markerDirs: []string{path}, isShared: kind == scratchVolume}
}

// isWritableVolumeDir accepts a directory of our user that a job has made read-only.
func isWritableVolumeDir(dir string) bool {
	stat, _ := statAt(unix.AT_FDCWD, dir) // Access fails too
	err := unix.Access(dir, unix.W_OK)
	isLockedByJob := errors.Is(err, unix.EACCES) && stat.uid == int64(os.Geteuid()) && fsutil.Exists(filepath.Join(dir, markerName))
	return stat.isDir() && (err == nil || isLockedByJob)
}

// findRoots returns the sorted paths in t that are rolled back. On the root file system, these are the outermost paths
// that the jobs' user can write to. Root can write everywhere, so it gets only the directories that jobs use.
func (c *Cleaner) findRoots(ctx context.Context, t target) ([]string, error) {
	if t.path != "/" {
		return []string{t.path}, nil
	}
	paths := c.listJobDirs()
	for _, dir := range []string{"/tmp", "/var/tmp", "/run/lock", c.layout.ToolCacheDir()} {
		if c.isValidJobDir(dir) {
			paths = append(paths, fsutil.RealPath(dir))
		}
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return c.layout.Mounts.FindMountPoint(path) != "/" })
	if c.layout.User.UID() != 0 && c.writablePaths == nil {
		writablePaths, err := c.findWritablePaths(ctx)
		if err != nil {
			return nil, err
		}
		c.writablePaths = writablePaths
	}
	paths = append(paths, c.writablePaths...)
	slices.Sort(paths)
	roots, isRoot := []string{}, map[string]bool{}
	for _, path := range paths {
		ancestor := path
		for !isRoot[ancestor] && ancestor != "/" {
			ancestor = filepath.Dir(ancestor)
		}
		if !isRoot[ancestor] {
			roots, isRoot[path] = append(roots, path), true
		}
	}
	return roots, nil
}

// findWritablePaths walks the root file system, and does not enter the directories that it returns.
func (c *Cleaner) findWritablePaths(ctx context.Context) (paths []string, err error) {
	user := c.layout.User
	err = fsutil.Walk(ctx, "/", func(e *fsutil.Entry) bool {
		c.progress.Add(1)
		if e.IsMountPoint && e.Depth > 0 || e.Type&^fs.ModeDir != 0 {
			return false
		}
		stat, err := e.Stat()
		isWritable := err == nil && (stat.UID == user.UID() || stat.Mode&0o022 != 0 && user.CanWrite(e.BuildPath()))
		if isWritable {
			paths = append(paths, e.BuildPath())
		}
		return !isWritable
	}, nil)
	return paths, err
}

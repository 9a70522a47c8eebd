package layout

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

// The subdirectories of systemTrees are system directories too, and those of systemDirs are not.
var (
	systemTrees = strings.Fields("/etc /proc /sys /dev /boot /bin /sbin /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin")
	systemDirs  = strings.Fields("/ /root /run /lib /lib64 /usr /usr/lib /usr/lib64 /usr/local /usr/local/lib /usr/share /var /var/lib /var/log")
)

// IsOnWritableLayer reports whether path is in a container's writable layer, which no other container or user shares.
// It is false for a volume, and outside a container.
func (l *Layout) IsOnWritableLayer(path string) bool {
	const hostPIDNamespace = "pid:[4026531836]"
	namespace, _ := os.Readlink("/proc/self/ns/pid") // a sandboxed runtime may not provide it
	isEntrypoint := min(os.Getpid(), os.Getppid()) <= 1 && namespace != hostPIDNamespace
	return isEntrypoint && IsOnOverlay("/") && l.Mounts.FindMountPoint(path) == "/"
}

// CanLayerBeReused reports whether an earlier job can have run in the writable layer. Kubernetes creates a new layer
// for each restart.
func (l *Layout) CanLayerBeReused() bool {
	return l.settings.Repeat || os.Getpid() != 1 || l.settings.Env.Get("KUBERNETES_SERVICE_HOST") == ""
}

// IsOnOverlay reports whether path is on an overlay file system, as a container's root is.
func IsOnOverlay(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC
}

func hasMountFlag(flag int64, path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Flags&flag != 0
}

// IsSystemDir reports whether dir is a directory that the jobs' user must never own.
func (l *Layout) IsSystemDir(dir string) bool {
	dir = fsutil.RealPath(dir)
	if dir == "/home" || dir == "/opt" {
		return !l.Mounts.IsMountPoint(dir)
	}
	isInSystemTree := slices.ContainsFunc(systemTrees, func(tree string) bool { return fsutil.IsWithin(dir, tree) })
	return isInSystemTree && !fsutil.IsWithin(dir, "/dev/shm") || slices.Contains(systemDirs, dir)
}

// MeasureFreeBytes returns the lesser free space of the file systems of AgentDir and the workspace.
// A file system without free inodes counts as full.
func (l *Layout) MeasureFreeBytes() (minFreeBytes uint64, isKnown bool) {
	for _, dir := range []string{l.AgentDir, l.workspace.dir} {
		var stat unix.Statfs_t
		if unix.Statfs(findExistingAncestor(dir), &stat) != nil || stat.Blocks == 0 {
			continue
		}
		freeBytes := stat.Bavail * uint64(stat.Bsize)
		if stat.Files > 0 && stat.Ffree == 0 {
			freeBytes = 0
		}
		if !isKnown || freeBytes < minFreeBytes {
			minFreeBytes, isKnown = freeBytes, true
		}
	}
	return minFreeBytes, isKnown
}

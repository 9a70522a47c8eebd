package rollback

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
)

// The kernel gives the host's namespaces fixed inode numbers.
const (
	hostPIDNamespace = "pid:[4026531836]"
	hostIPCNamespace = "ipc:[4026531839]"
)

// IsContainerEntrypoint reports whether onejob is what its container was started for, so that the container's storage
// holds no person's work. That is not so on a host, or for a command that someone runs in a development container.
var IsContainerEntrypoint = sync.OnceValue(func() bool {
	isContainer := layout.IsOnOverlay("/") || isRegularFile("/.dockerenv") || isRegularFile("/run/.containerenv")
	sessionID, _ := unix.Getsid(0) // it cannot fail for the caller
	// An init such as dumb-init starts its child in a new session. An orphan that PID 1 has adopted leads none.
	// A systemd service is no entrypoint: people work in such a container, and a WSL image can have /.dockerenv.
	isChildOfInit := os.Getppid() == 1 && sessionID == os.Getpid() && !fsutil.Exists("/run/systemd/system")
	return isContainer && readNamespace("pid") != hostPIDNamespace && (os.Getpid() == 1 || sessionID == 1 || isChildOfInit)
})

// listOwnTmpfsMounts returns the tmpfs mounts that the runtime created for this start of the container. An older tmpfs
// is a volume, or belongs to the host or to another container. The result is cached, because before Linux 5.18 a tmpfs
// has no btime, and its ctime changes.
var listOwnTmpfsMounts = sync.OnceValue(func() map[string]bool {
	const clockResolution, maxSetupDuration = 20 * time.Millisecond, 5 * time.Second
	mounts, _ := fsutil.ReadMounts() // layout.Resolve reports a failure
	startedAt, _ := proc.GetStartTime(1)
	isOwn := map[string]bool{}
	for path, mount := range mounts {
		isKernelInterface := path == "/dev" || fsutil.IsWithin(path, "/proc") || fsutil.IsWithin(path, "/sys")
		if mount.FSType == "tmpfs" && mount.Root == "/" && path != "/" && !isKernelInterface && IsContainerEntrypoint() {
			stat, _ := fsutil.Stat(path) // a zero time is too old
			if age := stat.BirthTime.Sub(startedAt); -clockResolution <= age && age <= maxSetupDuration {
				isOwn[path] = true
			}
		}
	}
	return isOwn
})

// IsContainerStorage reports whether path is on the container's root file system or on a tmpfs of its own.
func IsContainerStorage(mounts fsutil.Mounts, path string) bool {
	mountPoint := mounts.FindMountPoint(path)
	return listOwnTmpfsMounts()[mountPoint] || IsContainerEntrypoint() && mountPoint == "/"
}

func readNamespace(name string) string {
	target, _ := os.Readlink("/proc/self/ns/" + name) // a sandbox may hide it
	return target
}

func isRegularFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func isReadOnlyMount(path string) bool {
	var volume unix.Statfs_t
	return unix.Statfs(path, &volume) == nil && volume.Flags&unix.ST_RDONLY != 0
}

// isOnLocalFileSystem reports whether path is on a file system that no other machine can mount at the same time.
func isOnLocalFileSystem(path string) bool {
	var volume unix.Statfs_t
	localTypes := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}
	return unix.Statfs(path, &volume) == nil && slices.Contains(localTypes, uint32(volume.Type))
}

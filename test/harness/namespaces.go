package harness

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// UID is the user ID and group ID of a container that does not run as root.
const UID = 1001

// RootHostID is the host ID to which root maps in a non-root container, if [CanSwitchUser] is true.
const RootHostID = 65533

// ErrNoNamespaces means that the system does not permit new namespaces, as in a default Docker container.
var ErrNoNamespaces = errors.New("user, PID and mount namespaces are not available")

// Mount is a mount to create in a container before the entrypoint starts.
type Mount string

// Tmpfs mounts an empty tmpfs of size bytes at target. Its files are visible only in the container.
func Tmpfs(target string, size int) Mount { return Mount("tmpfs:" + strconv.Itoa(size) + ":" + target) }

// Bind mounts source at target, which must exist.
func Bind(source, target string) Mount { return Mount("bind:" + source + ":" + target) }

// ReadOnly remounts target read-only.
func ReadOnly(target string) Mount { return Mount("ro::" + target) }

// CheckNamespaces returns nil if a container can run as PID 1 here. An error other than [ErrNoNamespaces] is a build failure.
func CheckNamespaces() error { return probeNamespaces() }

var probeNamespaces = sync.OnceValue(func() error {
	if _, err := buildEnterOnce(); err != nil {
		return err
	}
	probe := exec.Command("/bin/sh", "-c", ":")
	if err := startAsPID1(probe, Spec{}); err != nil {
		return fmt.Errorf("%w: %w", ErrNoNamespaces, err)
	}
	return probe.Wait()
})

func startAsPID1(cmd *exec.Cmd, spec Spec) error {
	cmd.SysProcAttr = newUserNamespaceAttr(spec.AsRoot)
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC
	cmd.SysProcAttr.Setsid = true
	options, mounts := []string{"-proc", "-confine"}, spec.Mounts
	if spec.OverlayDir != "" {
		// An overlay accesses its layers with the credentials of the process that mounted it.
		cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, unix.CAP_DAC_OVERRIDE, unix.CAP_CHOWN, unix.CAP_FOWNER)
		cmd.Dir, options = "", append(options, "-layer", spec.OverlayDir, "-dir", cmp.Or(spec.Dir, "/"))
	} else {
		mounts = append(listHostRootProtections(), mounts...)
	}
	afterDev := slices.Index(mounts, Bind("/dev", "/dev")) + 1
	mounts = slices.Concat(mounts[:afterDev], listHostIPCMasks(), mounts[afterDev:])
	if spec.AsRoot && CanSwitchUser() {
		covers, err := getRootlessToolMasks()
		if err != nil {
			return err
		}
		afterUsr := slices.IndexFunc(mounts, func(m Mount) bool { return strings.HasSuffix(string(m), ":/usr") }) + 1
		mounts = slices.Concat(mounts[:afterUsr], covers, mounts[afterUsr:])
	}
	for _, mount := range mounts {
		options = append(options, "-mount", string(mount))
	}
	return startThroughEnter(cmd, options...)
}

// listHostRootProtections returns the mounts that keep the host's files out of rollback's scope, in a container that shares the
// host's root. The host can itself be a container, or have a container's marker file, and onejob is PID 1 here.
func listHostRootProtections() (mounts []Mount) {
	var root unix.Statfs_t
	if unix.Statfs("/", &root) != nil || root.Type == unix.OVERLAYFS_SUPER_MAGIC {
		// An overlay cannot be hidden. So every directory becomes a volume, and the rest is read-only.
		entries, _ := os.ReadDir("/") // the root is read-only in any case
		for _, entry := range entries {
			if path := "/" + entry.Name(); entry.IsDir() && path != "/proc" && path != "/sys" {
				mounts = append(mounts, Bind(path, path))
			}
		}
		mounts = append(mounts, ReadOnly("/"))
	}
	for _, marker := range []string{"/.dockerenv", "/run/.containerenv"} {
		if _, err := os.Lstat(marker); err == nil {
			mounts = append(mounts, Bind(os.DevNull, marker))
		}
	}
	return mounts
}

// listHostIPCMasks returns the mounts that hide the host's shared memory and message queues, as a container runtime does.
func listHostIPCMasks() []Mount {
	mounts := []Mount{Tmpfs("/dev/shm", 64<<20)}
	if _, err := os.Stat("/dev/mqueue"); err == nil {
		mounts = append(mounts, Tmpfs("/dev/mqueue", 1<<20))
	}
	return mounts
}

// getRootlessToolMasks returns mounts that mask the host's rootless container tools, which would make onejob disable the sandbox.
// onejob considers only root-owned files.
var getRootlessToolMasks = sync.OnceValues(func() (mounts []Mount, err error) {
	dir, err := getTempDir()
	if err != nil {
		return nil, err
	}
	cover := filepath.Join(dir, "cover")
	for tool := range strings.FieldsSeq("apptainer buildah buildkitd bwrap newuidmap podman rootlesskit") {
		for _, path := range []string{"/usr/bin/" + tool, "/usr/local/bin/" + tool} {
			if _, err := os.Stat(path); err == nil {
				mounts = append(mounts, Bind(cover, path))
			}
		}
	}
	return mounts, errors.Join(os.WriteFile(cover, nil, 0o644), os.Chown(cover, RootHostID, RootHostID))
})

// newUserNamespaceAttr maps the caller to the container's user, so that both can access the same files.
func newUserNamespaceAttr(asRoot bool) *syscall.SysProcAttr {
	inside := UID
	if asRoot {
		inside = 0
	}
	mapping := func(outside int) []syscall.SysProcIDMap {
		self := syscall.SysProcIDMap{ContainerID: inside, HostID: outside, Size: 1}
		switch {
		case !CanSwitchUser():
			return []syscall.SysProcIDMap{self}
		case asRoot:
			return []syscall.SysProcIDMap{{Size: 65536}}
		}
		// The /proc files of a non-dumpable process belong to the namespace's root, so root must map to a different host user.
		return []syscall.SysProcIDMap{self, {ContainerID: 0, HostID: RootHostID, Size: 1}}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: mapping(os.Getuid()), GidMappings: mapping(os.Getgid()), GidMappingsEnableSetgroups: CanSwitchUser(),
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP},
	}
}

// CanSwitchUser reports whether a container with AsRoot has more than one user. Only the host's root can map a range of IDs.
func CanSwitchUser() bool { return os.Getuid() == 0 && os.Getgid() == 0 }

// startThroughEnter starts cmd through the enter command with options, and returns after the exec of cmd.
func startThroughEnter(cmd *exec.Cmd, options ...string) error {
	shim, err := buildEnterOnce()
	if err != nil {
		return err
	}
	status, statusWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = status.Close() }()
	cmd.Args = append(append(append([]string{shim}, options...), "--", cmd.Path), cmd.Args[1:]...)
	cmd.Path, cmd.ExtraFiles = shim, []*os.File{statusWriter}
	if err := errors.Join(cmd.Start(), statusWriter.Close()); err != nil {
		return err
	}
	if failure, _ := io.ReadAll(status); len(failure) > 0 {
		_ = cmd.Wait() // the status pipe has the error
		return errors.New(string(failure))
	}
	return nil
}

const isolatedVariable = "TEST_LOOPBACK_ONLY"

// IsIsolated reports whether [RunIsolated] started this process.
func IsIsolated() bool { return os.Getenv(isolatedVariable) == "1" }

// RunIsolated re-executes this process in a network namespace with only loopback, and returns its exit code. A real runner
// requires that, because it connects to GitHub's hosts after some errors.
func RunIsolated() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	// As root, tests can create mounts, which must not propagate to the host.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	if err := startThroughEnter(cmd, "-loopback"); err != nil {
		return 0, fmt.Errorf("entering a network namespace: %w", err)
	}
	_ = cmd.Wait() // ProcessState has the result
	return getExitCode(cmd.ProcessState), nil
}

// IsolateNetwork calls [RunIsolated] and exits with its code, so it returns nil only in the isolated process. Commands use it
// because they open thousands of ports.
func IsolateNetwork() error {
	if IsIsolated() {
		return nil
	}
	// Build before isolating, because the build may download modules.
	binary, err := BuildOnejob()
	if err := errors.Join(err, CheckNamespaces(), os.Setenv(BinaryVariable, binary)); err != nil {
		return err
	}
	code, err := RunIsolated()
	if err == nil {
		Cleanup()
		os.Exit(code)
	}
	return err
}

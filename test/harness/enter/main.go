// Command enter is the first process in the harness's new namespaces. It sets them up, drops the capabilities that
// the setup required, and executes the entrypoint.
//
//	enter [-loopback] [-proc] [-confine] [-layer DIR -dir DIR] [-mount KIND:ARGUMENT:TARGET]... PROGRAM [ARGUMENT]...
//
// A failure is written to descriptor 3, which a successful exec closes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const statusPipe = 3

// dockerCapabilities are those that root has in a default container.
var dockerCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_SETPCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT, unix.CAP_MKNOD, unix.CAP_AUDIT_WRITE, unix.CAP_SETFCAP,
}

// Capabilities and the parent-death signal belong to a thread, and exec keeps those of its caller.
func init() { runtime.LockOSThread() }

func main() {
	unix.CloseOnExec(statusPipe)
	err := enter()
	_, _ = fmt.Fprint(os.NewFile(statusPipe, "status"), err)
	os.Exit(1)
}

// enter returns only on failure.
func enter() error {
	var mounts []string
	loopback := flag.Bool("loopback", false, "bring up the loopback interface")
	proc := flag.Bool("proc", false, "mount a new /proc")
	confine := flag.Bool("confine", false, "keep root to Docker's default capabilities")
	layer := flag.String("layer", "", "take the root from an overlay of DIR/upper on DIR/image")
	dir := flag.String("dir", "/", "the working directory in that root")
	flag.Func("mount", "tmpfs:SIZE:TARGET, bind:SOURCE:TARGET or ro::TARGET", func(spec string) error {
		mounts = append(mounts, spec)
		return nil
	})
	flag.Parse()

	// Kill all processes in the namespace if the test process exits.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return fmt.Errorf("parent-death signal: %w", err)
	}
	if *loopback {
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("loopback: %w", err)
		}
	}
	root := ""
	if *layer != "" {
		root = *layer + "/root"
		options := fmt.Sprintf("lowerdir=%s/image,upperdir=%[1]s/upper,workdir=%[1]s/work,userxattr", *layer)
		err := unix.Mount("overlay", root, "overlay", 0, options)
		if errors.Is(err, unix.ENOENT) { // without DIR/upper, the image itself is the root, as with Docker's btrfs driver
			err = unix.Mount(*layer+"/image", root, "", unix.MS_BIND, "")
		}
		if err != nil {
			return fmt.Errorf("mounting the layer: %w", err)
		}
	}
	if *proc {
		if err := unix.Mount("proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("mounting /proc: %w", err)
		}
	}
	for _, spec := range mounts {
		if err := mount(root, spec); err != nil {
			return fmt.Errorf("mounting %s: %w", spec, err)
		}
	}
	if root != "" {
		if err := errors.Join(unix.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir(*dir)); err != nil {
			return fmt.Errorf("entering the layer: %w", err)
		}
	} else if dir, err := unix.Getwd(); err == nil && len(mounts) > 0 {
		// The working directory may now be under a mount.
		if err := unix.Chdir(dir); err != nil {
			return err
		}
	}
	if err := dropCapabilities(*confine); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return fmt.Errorf("running %s: %w", flag.Arg(0), unix.Exec(flag.Arg(0), flag.Args(), os.Environ()))
}

func mount(root, spec string) error {
	kind, rest, _ := strings.Cut(spec, ":")
	argument, target, _ := strings.Cut(rest, ":")
	switch target = root + target; kind {
	case "tmpfs":
		if err := os.MkdirAll(target, 0o777); err != nil {
			return err
		}
		source := "tmpfs"
		if target == root+"/dev/shm" {
			source = "shm" // the source that Docker uses
		}
		return unix.Mount(source, target, "tmpfs", 0, "mode=1777,size="+argument)
	case "bind":
		if _, err := os.Stat(target); err != nil && root != "" {
			_ = os.MkdirAll(target, 0o755) // as Docker does; Mount reports a failure
		}
		return unix.Mount(argument, target, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if target != "/" { // a mount on top of the root would be invisible
		if err := unix.Mount(target, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// dropCapabilities leaves a non-root program none, and root those of its bounding set.
func dropCapabilities(confine bool) error {
	for capability := 0; confine && capability <= unix.CAP_LAST_CAP; capability++ {
		if slices.Contains(dockerCapabilities, capability) {
			continue
		}
		// EINVAL means that the kernel does not have this capability.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil && err != unix.EINVAL {
			return err
		}
	}
	// Clearing the inheritable set also clears the ambient set.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
)

// mountingTools mount in a user namespace, which a domain that restricts files forbids.
var mountingTools = []string{"bwrap", "podman", "buildah", "buildkitd", "rootlesskit", "apptainer"}

// chooseDomain returns a domain that hides secretFiles and breaks nothing that the image offers to jobs.
// If there is none, the error gives the reason, as a clause that follows "because".
func (s *Sandbox) chooseDomain(secretFiles []string) (*landlockDomain, error) {
	if s.sudo != nil {
		return nil, errors.New("jobs have sudo, which Landlock would disable")
	}
	abiVersion := queryLandlockABI()
	if abiVersion < minABIForRename {
		return nil, errors.New("this kernel has no Landlock, or a version older than that of Linux 5.19")
	}
	var isPrivileged, canMount bool
	s.Layout.User.ImpersonateUnchecked(func() {
		isPrivileged = hasMountCapability()
		canMount = canMountInUserNamespace()
	})
	if isPrivileged {
		return nil, errors.New("jobs are privileged (CAP_SYS_ADMIN), and Landlock would prevent their mounts")
	}
	if helper := findSetuidHelper(canMount); helper != "" {
		return nil, fmt.Errorf("jobs can use the setuid executable %s, which Landlock would disable", helper)
	}
	// Restricting only signals keeps mounts working, but a job may need to signal a daemon that the before hook started.
	canRestrictSignals := abiVersion >= minABIForSignalScope && s.Reaper.IsChildless()
	if canMount && len(secretFiles) == 0 && canRestrictSignals {
		return &landlockDomain{isSignalScopeOnly: true}, nil
	}
	if tool := s.findMountingTool(); canMount && tool != "" {
		return nil, fmt.Errorf("jobs can use %s, whose mounts Landlock would prevent", tool)
	}
	return &landlockDomain{hiddenFiles: secretFiles}, s.checkHidable(secretFiles)
}

// findMountingTool returns the path of one of mountingTools that the image provides, or "".
func (s *Sandbox) findMountingTool() string {
	for _, name := range mountingTools {
		if path, err := s.Layout.User.FindTrustedExecutable(name); err == nil {
			return path
		}
	}
	return ""
}

// checkHidable rejects a file with a hard link, whose other paths are unknown, and one below a directory that jobs use.
func (s *Sandbox) checkHidable(secretFiles []string) error {
	for _, path := range secretFiles {
		if stat, err := fsutil.Stat(path); err == nil && stat.LinkCount > 1 {
			return fmt.Errorf("%s has a hard link", path)
		}
	}
	env := s.Layout.LoadAgentEnv()
	unreadableDirs := s.listUnreadableDirs(secretFiles)
	if s.Layout.User.UID() == 0 && len(unreadableDirs) > 0 {
		return fmt.Errorf("jobs are root, and could not read what they create in %s (with ONEJOB_USER, the file can be hidden)", strings.Join(unreadableDirs, ", "))
	}
	for _, dir := range []string{
		s.Layout.WorkDir(), s.Layout.AgentDir, env.Get("HOME"), env.Get("TMPDIR"), s.Layout.ToolCacheDir(), "/tmp", "/var/tmp", "/dev/shm",
		"/etc", "/opt", "/usr", "/var", "/run", // where packages and services create directories
	} {
		if dir != "" && slices.Contains(unreadableDirs, fsutil.RealPath(dir)) {
			return fmt.Errorf("jobs create files in %s, and hiding a file below it would make those unreadable (mount the file in a directory of its own, such as /secrets)", dir)
		}
	}
	return nil
}

// listUnreadableDirs returns the directories in which a job could create a file but not read it, if secretFiles are hidden.
func (s *Sandbox) listUnreadableDirs(secretFiles []string) []string {
	return slices.DeleteFunc(listAncestorDirs(secretFiles), func(dir string) bool { return !s.Layout.User.CanWrite(dir) })
}

// findSetuidHelper returns a setuid executable that jobs can use in this container, or "".
// A domain requires no_new_privs, which disables the setuid bit.
func findSetuidHelper(canMount bool) string {
	if hasNoNewPrivs() {
		return ""
	}
	if path := privilege.FindLocalSetuidExecutable(); path != "" {
		return path
	}
	var helpers []string
	if canMount {
		helpers = append(helpers, "newuidmap")
	}
	sysAdminBit, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_ADMIN, 0, 0, 0)
	if _, err := os.Stat("/dev/fuse"); err == nil && sysAdminBit == 1 {
		helpers = append(helpers, "fusermount3", "fusermount")
	}
	return privilege.FindInstalledTool(helpers...)
}

// hasNoNewPrivs reports whether the container itself disables setuid, as with Docker's no-new-privileges.
func hasNoNewPrivs() bool {
	noNewPrivs, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) // 0 on an error
	return noNewPrivs == 1
}

func hasMountCapability() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// canMountInUserNamespace forks a child, which remounts / in its new namespace before it fails to execute "" with ENOENT.
func canMountInUserNamespace() bool {
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, Unshareflags: unix.CLONE_NEWNS}})
	return errors.Is(err, unix.ENOENT)
}

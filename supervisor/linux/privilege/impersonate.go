package privilege

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"onejob/supervisor/hint"
)

// unchangedID is the argument with which setresuid(2) and setresgid(2) leave an ID as it is.
const unchangedID = ^uintptr(0)

// Impersonate calls fn with the user's IDs, so that the kernel grants fn only what it grants a job.
// Only the calling thread switches: fn must not start a goroutine or call Impersonate.
func (u *User) Impersonate(fn func() error) error {
	return runWithCredential(u.ResolveCredential(), uintptr(u.UID()), fn)
}

// ImpersonateUnchecked is Impersonate for an fn without an error. The switch itself was validated at startup.
func (u *User) ImpersonateUnchecked(fn func()) {
	_ = u.Impersonate(withNilError(fn))
}

// ImpersonateDuringJob is ImpersonateUnchecked for use while a job runs, as to open /proc/PID/fd without CAP_SYS_PTRACE.
// The real uid stays root, so the job cannot signal the thread, and access(2) gives root's result.
// It omits the group of DockerSocket, so that it reads no path, which could block on an unresponsive volume.
func (u *User) ImpersonateDuringJob(fn func()) {
	_ = runWithCredential(u.credential, unchangedID, withNilError(fn))
}

func withNilError(fn func()) func() error {
	return func() error {
		fn()
		return nil
	}
}

// CanAccess reports whether access(2) grants mode on path to the user.
func (u *User) CanAccess(path string, mode uint32) bool {
	return u.Impersonate(func() error { return syscall.Access(path, mode) }) == nil
}

// CanWrite reports whether the user can write to path.
func (u *User) CanWrite(path string) bool { return u.CanAccess(path, unix.W_OK) }

// OpenFile is os.OpenFile with mode 0644. If path has an untrusted symlink, it has only the user's permissions.
func (u *User) OpenFile(path string, flags int) (file *os.File, err error) {
	if !u.HasUntrustedSymlink(path) {
		return os.OpenFile(path, flags, 0o644)
	}
	err = u.Impersonate(func() error {
		file, err = os.OpenFile(path, flags, 0o644)
		return err
	})
	return file, err
}

// runWithCredential calls fn on a thread that has credential as its effective IDs. A nil credential changes no ID.
func runWithCredential(credential *syscall.Credential, realUID uintptr, fn func() error) error {
	if credential == nil {
		return fn()
	}
	var groups []int
	for _, gid := range credential.Groups {
		groups = append(groups, int(gid))
	}
	originalGroups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	originalGID := uintptr(os.Getgid())

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func() {
		// The saved uid is still 0, so a call fails only if its ID was never changed.
		_ = setThreadIDs(unix.SYS_SETRESUID, 0, 0)
		_ = setThreadIDs(unix.SYS_SETRESGID, originalGID, originalGID)
		_ = unix.Setgroups(originalGroups)
	}()
	gid := uintptr(credential.Gid)
	// The uid is last, since changing it drops the capability to change the groups.
	err = errors.Join(unix.Setgroups(groups), setThreadIDs(unix.SYS_SETRESGID, gid, gid), setThreadIDs(unix.SYS_SETRESUID, realUID, uintptr(credential.Uid)))
	if err != nil {
		return hint.Wrap(fmt.Errorf("the container may not change to uid %d", credential.Uid),
			"give it the capabilities SETUID and SETGID, or start it as that user")
	}
	return fn()
}

// setThreadIDs calls setresuid(2) or setresgid(2) directly, because Go's wrappers apply to every thread.
func setThreadIDs(syscallNumber, realID, effectiveID uintptr) error {
	if _, _, errno := unix.RawSyscall(syscallNumber, realID, effectiveID, unchangedID); errno != 0 {
		return errno
	}
	return nil
}

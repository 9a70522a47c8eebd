package privilege

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
)

const maxOutputBytes = 8 << 20

// ExitError reports a command that exited with a non-zero code or was killed by a signal.
type ExitError struct {
	executable string
	status     proc.ExitStatus
	stderr     []byte
}

// Error includes the last line of the command's stderr, which usually gives the cause.
func (e *ExitError) Error() string {
	stderr := bytes.TrimSpace(e.stderr)
	lastLine := stderr[bytes.LastIndexByte(stderr, '\n')+1:]
	return strings.TrimSuffix(fmt.Sprintf("%s failed with %s: %.300s", e.executable, e.status, lastLine), ": ")
}

// RunAsRoot runs an executable that the user cannot modify as root, and returns its stdout. Unless onejob is root, it
// uses sudo, which must need no password.
// The error wraps ErrNotTrusted, an *ExitError, or the error of ctx, whose cancellation kills the command.
func (u *User) RunAsRoot(ctx context.Context, reaper *proc.Reaper, name string, args ...string) ([]byte, error) {
	if os.Geteuid() == 0 {
		return u.runTrusted(ctx, reaper, nil, name, args...)
	}
	path, err := u.FindTrustedExecutable(name)
	if err != nil {
		return nil, err
	}
	return u.runTrusted(ctx, reaper, nil, "sudo", slices.Concat([]string{"-n", path}, args)...)
}

// runTrusted runs an executable that the user cannot modify. A nil credential is onejob's own.
// The environment has only a PATH of trusted directories, so scripts are safe too, and messages are in English.
func (u *User) runTrusted(ctx context.Context, reaper *proc.Reaper, credential *syscall.Credential, name string, args ...string) ([]byte, error) {
	path, err := u.FindTrustedExecutable(name)
	if err != nil {
		return nil, err
	}
	return captureOutput(ctx, reaper, proc.Command{
		Args:      slices.Concat([]string{path}, args),
		Env:       []string{"PATH=" + strings.Join(u.listTrustedDirs(), ":")},
		Dir:       "/",
		User:      credential,
		Sandboxed: u.UID() == 0,
	})
}

// RunJobTool runs one of the jobs' own tools as a job would: found in PATH, with env, as the user, and sandboxed.
// A job can have replaced that executable, so the caller must not trust its output.
func (u *User) RunJobTool(ctx context.Context, reaper *proc.Reaper, env []string, name string, args ...string) ([]byte, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return nil, err
	}
	_, _ = fsutil.ReadFile(path, 0) // an unresponsive volume must block here: inside the fork it would block the reaper
	return captureOutput(ctx, reaper, proc.Command{Args: slices.Concat([]string{path}, args), Env: env, User: u.ResolveCredential(), Sandboxed: true})
}

// captureOutput collects stdout and stderr in memory files. Unlike a pipe, such a file needs no concurrent
// reader, and a daemon that inherits it cannot delay the return.
func captureOutput(ctx context.Context, reaper *proc.Reaper, command proc.Command) ([]byte, error) {
	executable := filepath.Base(command.Args[0])
	for _, stream := range []**os.File{&command.Stdout, &command.Stderr} {
		fd, err := unix.MemfdCreate(executable, unix.MFD_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("cannot create a buffer for the output of %s: %w", executable, err)
		}
		*stream = os.NewFile(uintptr(fd), executable)
		defer func() { _ = (*stream).Close() }()
	}
	process, err := reaper.Start(command)
	if err != nil {
		return nil, err
	}
	select {
	case <-process.Done():
	case <-ctx.Done():
		process.KillGroup() // the exit is not awaited, since the signal may not reach a child of sudo
		return nil, fmt.Errorf("%s did not exit in time: %w", executable, ctx.Err())
	}
	stdout, err := io.ReadAll(io.NewSectionReader(command.Stdout, 0, maxOutputBytes))
	if status := process.Wait(); status != (proc.ExitStatus{}) {
		stderr, _ := io.ReadAll(io.NewSectionReader(command.Stderr, 0, maxOutputBytes)) // only adds detail to the error
		return stdout, &ExitError{executable: executable, status: status, stderr: stderr}
	}
	return stdout, err
}

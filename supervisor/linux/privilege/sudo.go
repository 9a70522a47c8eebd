package privilege

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
)

const sudoProbeTimeout, sudoReadTimeout = 3 * time.Second, 15 * time.Second

var errPasswordRequired = errors.New("sudo requires a password")

// Sudo is a sudo or doas that grants some command to the agent's user.
type Sudo struct {
	isPasswordless bool
	executable     string
	user           *User
	reaper         *proc.Reaper
}

// DetectSudo returns nil if the user is root or has neither sudo nor doas. It runs the executables, because an image
// can have one that grants the user nothing, or that no_new_privs disables.
func (u *User) DetectSudo(reaper *proc.Reaper) *Sudo {
	if u.UID() == 0 {
		return nil
	}
	for _, probe := range [][2]string{{"sudo", "-l"}, {"sudo", "-v"}, {"doas", "true"}} {
		sudo := &Sudo{executable: probe[0], user: u, reaper: reaper}
		_, err := sudo.runCommand(sudoProbeTimeout, probe[1])
		// One that is installed but cannot be run safely may grant jobs anything, or nothing.
		isUnverifiable := errors.Is(err, ErrNotTrusted) && FindInstalledTool(probe[0]) != ""
		// A timeout counts as success: sudo can block on a name server, and is rarely installed without a rule.
		sudo.isPasswordless = err == nil || errors.Is(err, context.DeadlineExceeded)
		// "sudo -l" requires a password even from a user who has no rule.
		needsPassword := errors.Is(err, errPasswordRequired) && probe[1] != "-l"
		if sudo.isPasswordless || needsPassword || isUnverifiable {
			return sudo
		}
	}
	return nil
}

// CanBecomeRoot reports whether the user is root, or has sudo or doas without a password.
func (u *User) CanBecomeRoot(reaper *proc.Reaper) bool {
	sudo := u.DetectSudo(reaper)
	return u.UID() == 0 || sudo != nil && sudo.isPasswordless
}

// ReadFile returns what a job gets by reading path as the file's owner, which is nothing if sudo denies that.
// An error means that the result is unknown.
func (s *Sudo) ReadFile(path string) ([]byte, error) {
	args := []string{"cat", path}
	if stat, _ := fsutil.Stat(path); stat.UID != 0 { // cat reports a missing file
		uidPrefix := map[string]string{"sudo": "#"}[s.executable]
		args = slices.Insert(args, 0, "-u", fmt.Sprint(uidPrefix, stat.UID))
	}
	content, err := s.runCommand(sudoReadTimeout, args...)
	if _, isDenied := errors.AsType[*ExitError](err); isDenied {
		return nil, nil
	}
	return content, err
}

func (s *Sudo) runCommand(timeout time.Duration, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	output, err := s.user.runTrusted(ctx, s.reaper, s.user.ResolveCredential(), s.executable, slices.Concat([]string{"-n"}, args)...)
	// The exit code is 1 for every failure. sudo prints "a password is required", and doas "Authentication required".
	if exitErr, ok := errors.AsType[*ExitError](err); ok && bytes.Contains(exitErr.stderr, []byte(" required")) {
		return nil, errPasswordRequired
	}
	return output, err
}

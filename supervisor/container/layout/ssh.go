package layout

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/moby/sys/user"

	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

// CheckSSHConfig returns an error if OpenSSH would ignore a job's ~/.ssh. OpenSSH reads the home in /etc/passwd and
// not HOME, and the two differ if jobs get a fallback home.
func (l *Layout) CheckSSHConfig() error {
	if _, err := exec.LookPath("ssh"); err != nil || l.fallbackHome.targetDir == "" {
		return nil //nolint:nilerr // no job can run OpenSSH
	}
	account, err := user.LookupUid(int(l.User.UID()))
	if err != nil {
		return hint.Wrap(fmt.Errorf("OpenSSH does not run for uid %d, which is not in /etc/passwd", l.User.UID()), "if jobs use SSH, run the agent as a user of the image")
	}
	sshDir := filepath.Join(account.Home, ".ssh")
	isSameHome := fsutil.RealPath(l.fallbackHome.sourceDir) == fsutil.RealPath(account.Home)
	if isSameHome && l.canUserWriteDir(sshDir) {
		return nil // the fallback home has a symlink to each writable directory
	}
	fix := fmt.Sprintf("if jobs use SSH, mount a writable volume at %s (with Docker: --tmpfs %[1]s:uid=%d,mode=700)", sshDir, l.User.UID())
	if !isSameHome {
		fix += ", and set HOME=" + account.Home
	}
	return hint.Wrap(fmt.Errorf("OpenSSH reads %s, and ignores a job's ~/.ssh, because HOME is %s", sshDir, l.fallbackHome.targetDir), "%s", fix)
}

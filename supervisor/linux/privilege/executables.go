package privilege

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"onejob/supervisor/linux/fsutil"
)

// ErrNotTrusted means that an executable is not installed, or that a job could replace it.
var ErrNotTrusted = errors.New("not installed, or jobs can modify it or a directory above it")

var systemDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// FindTrustedExecutable returns the path of name, which is an absolute path or a file name to search for in the system
// directories and then in PATH. It accepts only a file that the user cannot modify or replace.
func (u *User) FindTrustedExecutable(name string) (string, error) {
	dirs := ListSearchDirs()
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && u.isTrustedPath(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", name, ErrNotTrusted)
}

// ListSearchDirs returns the system directories, and then the absolute directories in PATH.
func ListSearchDirs() []string {
	dirs := slices.Concat(systemDirs, filepath.SplitList(os.Getenv("PATH")))
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}

func (u *User) listTrustedDirs() []string {
	return slices.DeleteFunc(ListSearchDirs(), func(dir string) bool { return !u.isTrustedPath(dir) })
}

// isTrustedPath accepts every path if the user is root, who can modify them all. runTrusted uses the sandbox instead.
func (u *User) isTrustedPath(path string) bool {
	return u.UID() == 0 || !u.CanModify(path)
}

// FindInstalledTool returns the path of the first of names that root owns in a system directory, or "".
// It detects what the image offers to jobs. To run an executable, use FindTrustedExecutable.
func FindInstalledTool(names ...string) string {
	for _, name := range names {
		for _, dir := range []string{"/usr/local/bin", "/usr/bin", "/bin"} {
			path := filepath.Join(dir, name)
			if stat, err := fsutil.Stat(path); err == nil && stat.UID == 0 {
				return path
			}
		}
	}
	return ""
}

// FindLocalSetuidExecutable returns the path of a setuid-root executable in /usr/local, or "".
// The distribution's own, such as su and mount, do not count: they need a password or a capability.
func FindLocalSetuidExecutable() string {
	paths, _ := filepath.Glob("/usr/local/*bin/*") // the pattern is valid
	for _, path := range paths {
		if stat, err := fsutil.Stat(path); err == nil && stat.UID == 0 && stat.Mode&syscall.S_ISUID != 0 {
			return path
		}
	}
	return ""
}

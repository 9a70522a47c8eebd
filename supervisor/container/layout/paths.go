package layout

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// accessWriteAndSearch is the mode of access(2) that creating a file in a directory needs.
const accessWriteAndSearch = unix.W_OK | unix.X_OK

// isWritableDir tests dir with the IDs of the calling thread.
func isWritableDir(dir string) bool { return syscall.Access(dir, accessWriteAndSearch) == nil }

func (l *Layout) canUserWriteDir(dir string) bool { return l.User.CanAccess(dir, accessWriteAndSearch) }

// needsChown reports whether onejob runs the agent as a separate user, and that user cannot write to dir.
func (l *Layout) needsChown(dir string) bool { return l.User.IsSeparate() && !l.canUserWriteDir(dir) }

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// findExistingAncestor returns path if it exists, and otherwise its nearest ancestor that does.
func findExistingAncestor(path string) string {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return path
	}
	return findExistingAncestor(filepath.Dir(path))
}

func makeAbsolute(path string) string {
	absolutePath, _ := filepath.Abs(path) // fails only without a working directory
	return cmp.Or(absolutePath, path)
}

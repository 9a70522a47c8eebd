package rollback

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// maxOpenLevels bounds a cursor's descriptors. A deeper directory is closed, and reopened through "..".
const maxOpenLevels = 16

var errDirectoryMoved = errors.New("the directory was moved during the traversal")

// cursor is a position in a directory tree. push and pop take constant time, and a directory is opened only when it is
// used, so a pass over a manifest touches only the directories that it needs. It never follows a symlink.
type cursor struct {
	// levels[0] is the parent of the roots, whose names are absolute paths.
	levels []cursorLevel
	// openCount is the number of leading levels that have been opened.
	openCount int
	// canChmod allows the cursor to enter a directory of our user that has no read or search permission.
	canChmod bool
	// err is set once the cursor could not return to a parent directory.
	err    error
	buffer []byte
}

type cursorLevel struct {
	name string
	fd   int
	// original is the directory's state when it was opened. pop reverts the changes that these two fields record.
	original                  fileStat
	isModeChanged, isModified bool
}

func newCursor(canChmod bool) *cursor {
	return &cursor{levels: []cursorLevel{{fd: unix.AT_FDCWD}}, openCount: 1, canChmod: canChmod, buffer: make([]byte, 32<<10)}
}

func (c *cursor) push(name string) { c.levels = append(c.levels, cursorLevel{name: name}) }

// pop returns to the parent directory, and reverts the mode and mtime changes that the cursor caused.
func (c *cursor) pop() {
	depth := len(c.levels) - 1
	level, parent := c.levels[depth], &c.levels[depth-1]
	c.levels = c.levels[:depth]
	if depth >= c.openCount {
		return
	}
	c.openCount = depth
	if depth-1 > maxOpenLevels {
		parent.fd, _ = unix.Openat(level.fd, "..", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) // statAt reports a failure
		if stat, err := statAt(parent.fd, ""); err != nil || stat.inode != parent.original.inode {
			c.err = errDirectoryMoved
		}
	}
	if level.isModeChanged {
		_ = unix.Fchmod(level.fd, level.original.permissions()) // the same call succeeded before
	}
	if level.isModified && c.err == nil {
		_ = setModTime(parent.fd, level.name, level.original.modTime) // only the owner may
	}
	_ = unix.Close(level.fd) // it was opened read-only
}

// open returns the descriptor of the current directory.
func (c *cursor) open() (int, error) {
	for c.err == nil && c.openCount < len(c.levels) {
		level, parent := &c.levels[c.openCount], &c.levels[c.openCount-1]
		if err := c.openLevel(parent.fd, level); err != nil {
			return -1, err
		}
		if c.openCount-1 > maxOpenLevels {
			_ = unix.Close(parent.fd) // it was opened read-only
		}
		c.openCount++
	}
	return c.levels[len(c.levels)-1].fd, c.err
}

func (c *cursor) openLevel(parentFD int, level *cursorLevel) (err error) {
	level.original, err = statAt(parentFD, level.name)
	if err != nil {
		return err
	}
	if c.canChmod && level.original.isDir() && level.lacksOwnerPermissions(0o500) {
		level.isModeChanged = unix.Fchmodat(parentFD, level.name, level.original.permissions()|0o700, 0) == nil
	}
	// Opening needs only read permission. Looking up "." tests the search permission, which every later use needs.
	level.fd, err = unix.Openat(parentFD, level.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil && level.original.mode&0o111 != 0o111 {
		if _, err = statAt(level.fd, "."); err != nil {
			_ = unix.Close(level.fd) // it was opened read-only
		}
	}
	return err
}

func (l *cursorLevel) lacksOwnerPermissions(bits int64) bool {
	return l.original.mode&bits != bits && l.original.uid == int64(os.Geteuid())
}

// openWritable is open for a caller that creates or removes entries.
func (c *cursor) openWritable() (int, error) {
	fd, err := c.open()
	if level := &c.levels[len(c.levels)-1]; err == nil && fd != unix.AT_FDCWD {
		level.isModified = true
		if !level.isModeChanged && level.lacksOwnerPermissions(0o700) {
			level.isModeChanged = unix.Fchmod(fd, level.original.permissions()|0o700) == nil
		}
	}
	return fd, err
}

// listNames returns the sorted names in the current directory. Call it at most once for each push.
func (c *cursor) listNames() (names []string, err error) {
	fd, err := c.open()
	for err == nil {
		var size int
		size, err = unix.ReadDirent(fd, c.buffer)
		if size <= 0 {
			break
		}
		_, _, names = unix.ParseDirent(c.buffer[:size], -1, names)
	}
	slices.Sort(names)
	return names, err
}

func (c *cursor) stat(name string) (fileStat, error) {
	fd, err := c.open()
	if err != nil {
		return fileStat{}, err
	}
	return statAt(fd, name)
}

func (c *cursor) readSymlink(name string) (string, error) {
	fd, err := c.open()
	if err != nil {
		return "", err
	}
	size, err := unix.Readlinkat(fd, name, c.buffer)
	return string(c.buffer[:max(size, 0)]), err
}

// openFile does not block on a FIFO that has replaced the file.
func (c *cursor) openFile(name string, flags int) (*os.File, error) {
	fd, err := c.open()
	if err == nil {
		fd, err = unix.Openat(fd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// remove removes a file, or an empty directory if isDir is true.
func (c *cursor) remove(name string, isDir bool) error {
	fd, err := c.openWritable()
	if err != nil {
		return err
	}
	if isDir {
		return unix.Unlinkat(fd, name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(fd, name, 0)
}

// buildPath returns the absolute path of name. It takes time linear in the depth, so it is not for every entry.
func (c *cursor) buildPath(name string) string {
	var names []string
	for _, level := range c.levels {
		names = append(names, level.name)
	}
	return filepath.Join(append(names, name)...)
}

// wrapError adds the operation and the path of name to err, unless err is nil.
func (c *cursor) wrapError(operation, name string, err error) error {
	const maxPathLength = 300
	if err == nil {
		return nil
	}
	path := c.buildPath(name)
	return &fs.PathError{Op: operation, Path: path[:min(len(path), maxPathLength)], Err: err}
}

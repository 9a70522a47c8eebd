package fsutil

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Entry is a file or directory that Walk visits. It is valid only during the callback that receives it.
type Entry struct {
	Name string
	Type fs.FileMode
	// Depth is 0 for the root of the walk.
	Depth int
	// IsMountPoint is true if a file system is mounted here. Walk enters no mount point other than its root.
	IsMountPoint bool

	parentFD int
	// path shares the walker's buffer, so that creating an entry takes constant time at any depth.
	path []byte
}

// BuildPath returns the entry's absolute path, which contains no symlink and can be longer than PATH_MAX.
func (e *Entry) BuildPath() string { return string(e.path) }

// FileStat is the result of statx(2).
type FileStat struct {
	Mode, UID, GID, LinkCount uint32
	Size                      int64
	// A job can set ModTime, but not ChangeTime or BirthTime. BirthTime equals ChangeTime if the file system has no btime.
	ModTime, ChangeTime, BirthTime time.Time
}

// Stat returns the status of path without following a symlink.
func Stat(path string) (FileStat, error) {
	return (&Entry{path: []byte(path), Name: path, parentFD: unix.AT_FDCWD}).Stat()
}

// Stat returns the status of the entry without following a symlink.
func (e *Entry) Stat() (FileStat, error) {
	var statx unix.Statx_t
	err := unix.Statx(e.parentFD, e.Name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &statx)
	if statx.Mask&unix.STATX_BTIME == 0 || statx.Btime.Sec == 0 {
		statx.Btime = statx.Ctime
	}
	toTime := func(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }
	return FileStat{uint32(statx.Mode), statx.Uid, statx.Gid, statx.Nlink, int64(statx.Size), toTime(statx.Mtime), toTime(statx.Ctime), toTime(statx.Btime)}, e.wrapError("read", err)
}

// Open opens the entry for reading.
func (e *Entry) Open() (*os.File, error) {
	fd, err := unix.Openat(e.parentFD, e.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, e.wrapError("open", err)
	}
	return os.NewFile(uintptr(fd), e.Name), nil
}

// HasChild reports whether the entry is a directory that contains name.
func (e *Entry) HasChild(name string) bool {
	return e.Type.IsDir() && unix.Fstatat(e.parentFD, e.Name+"/"+name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil
}

// MakeWritable adds u+rwx to a directory that this process owns. Go's module cache, for example, is read-only.
func (e *Entry) MakeWritable() {
	if s, err := e.Stat(); err == nil && e.Type.IsDir() && int(s.UID) == os.Geteuid() && s.Mode&0o700 != 0o700 {
		_ = unix.Fchmodat(e.parentFD, e.Name, s.Mode&0o7777|0o700, 0) // on failure, the caller's next operation returns the error
	}
}

func (e *Entry) wrapError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: string(e.path[:min(len(e.path), 300)]), Err: err}
}

// stackFrame is an ancestor of the current entry. Only the deepest one is open.
type stackFrame struct {
	name        string
	fileID      [2]uint64
	pendingDirs []string // subdirectories that have not been visited
}

type walker struct {
	ctx    context.Context
	mounts Mounts
	visit  func(*Entry) bool
	dir    *os.File
	// path is that of dir, with no trailing slash. maxMountLength is the length of the longest key in mounts.
	path           []byte
	maxMountLength int
	stack          []stackFrame
}

// Walk calls visit for root and its descendants; in each directory, files come before subdirectories. If visit returns
// true for a directory, Walk enters it, and afterwards calls leave (unless nil) with any error from opening it.
// A missing root is not an error.
func Walk(ctx context.Context, root string, visit func(*Entry) bool, leave func(*Entry, error)) error {
	info, err := os.Lstat(root)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	parent := RealPath(filepath.Dir(root))
	w := walker{ctx: ctx, visit: visit, path: []byte(strings.TrimSuffix(parent, "/"))}
	if w.mounts, err = ReadMounts(); err != nil {
		return err
	}
	for mountPoint := range w.mounts {
		w.maxMountLength = max(w.maxMountLength, len(mountPoint))
	}
	id, err := w.openDir(unix.AT_FDCWD, parent, unix.O_PATH)
	if err != nil {
		return &fs.PathError{Op: "open", Path: parent, Err: err}
	}
	defer func() { _ = w.dir.Close() }()
	w.stack = []stackFrame{{fileID: id}}
	w.visitOrQueue(filepath.Base(root), info.Mode().Type())

	for ctx.Err() == nil {
		frame := &w.stack[len(w.stack)-1]
		var name string
		var enterErr error
		if len(frame.pendingDirs) > 0 {
			name, frame.pendingDirs = frame.pendingDirs[0], frame.pendingDirs[1:]
			e := w.newEntry(name, fs.ModeDir)
			if !visit(e) || e.IsMountPoint && e.Depth > 0 {
				continue
			}
			depth := len(w.stack)
			enterErr = w.enterDir(e)
			if enterErr == nil {
				continue
			}
			if len(w.stack) > depth {
				return enterErr // callers must not mistake a partial listing for a complete one
			}
		} else if len(w.stack) == 1 {
			return nil
		} else if name, err = w.leaveDir(); err != nil {
			return err
		}
		if leave != nil {
			leave(w.newEntry(name, fs.ModeDir), enterErr)
		}
	}
	return ctx.Err()
}

func (w *walker) newEntry(name string, kind fs.FileMode) *Entry {
	path := append(append(w.path, '/'), strings.TrimPrefix(name, "/")...) // the name of the root directory is "/"
	w.path = path[:len(w.path)]
	isMountPoint := len(path) <= w.maxMountLength && w.mounts[string(path)] != nil
	return &Entry{Name: name, Type: kind, Depth: len(w.stack) - 1, IsMountPoint: isMountPoint, parentFD: int(w.dir.Fd()), path: path}
}

func (w *walker) visitOrQueue(name string, kind fs.FileMode) {
	if frame := &w.stack[len(w.stack)-1]; kind.IsDir() {
		frame.pendingDirs = append(frame.pendingDirs, name)
	} else {
		w.visit(w.newEntry(name, kind))
	}
}

// openDir replaces w.dir with the directory name in parentFD. The lookup of "." verifies the search permission
// that leaveDir needs.
func (w *walker) openDir(parentFD int, name string, flags int) (id [2]uint64, err error) {
	fd, err := unix.Openat(parentFD, name, flags|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return id, err
	}
	var s unix.Stat_t
	if err := unix.Fstatat(fd, ".", &s, 0); err != nil {
		return id, errors.Join(err, unix.Close(fd))
	}
	_ = w.dir.Close() // it is read-only, or nil
	w.dir = os.NewFile(uintptr(fd), name)
	return [2]uint64{s.Dev, s.Ino}, nil
}

func (w *walker) enterDir(e *Entry) error {
	id, err := w.openDir(e.parentFD, e.Name, unix.O_RDONLY)
	if err != nil {
		return e.wrapError("list", err)
	}
	w.path = bytes.TrimSuffix(e.path, []byte("/"))
	w.stack = append(w.stack, stackFrame{name: e.Name, fileID: id})
	for w.ctx.Err() == nil {
		batch, err := w.dir.ReadDir(256)
		for _, child := range batch {
			w.visitOrQueue(child.Name(), child.Type())
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return e.wrapError("list", err)
		}
	}
	return nil
}

func (w *walker) leaveDir() (name string, err error) {
	name = w.stack[len(w.stack)-1].name
	w.stack = w.stack[:len(w.stack)-1]
	if id, err := w.openDir(int(w.dir.Fd()), "..", unix.O_PATH); err != nil || id != w.stack[len(w.stack)-1].fileID {
		return "", (&Entry{path: w.path}).wrapError("leave", errors.Join(errors.New("the directory was moved during the walk"), err))
	}
	w.path = w.path[:max(bytes.LastIndexByte(w.path, '/'), 0)]
	return name, nil
}

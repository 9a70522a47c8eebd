package fsutil

import (
	"cmp"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Remove removes a file or an empty directory. A missing entry is not an error.
func (e *Entry) Remove() error {
	flags := 0
	if e.Type.IsDir() {
		flags = unix.AT_REMOVEDIR
	}
	if err := unix.Unlinkat(e.parentFD, e.Name, flags); err != unix.ENOENT {
		return e.wrapError("cannot remove", err)
	}
	return nil
}

// RemoveTree removes path recursively, except mount points and their ancestors.
// It continues after an error, and returns the first one.
func RemoveTree(path string) (firstErr error) {
	removeEntry := func(entry *Entry, listErr error) {
		firstErr = cmp.Or(firstErr, listErr)
		if err := entry.Remove(); !errors.Is(err, unix.ENOTEMPTY) {
			firstErr = cmp.Or(firstErr, err)
		}
	}
	err := Walk(context.Background(), path, func(entry *Entry) bool {
		switch {
		case entry.IsMountPoint:
		case entry.Type.IsDir():
			entry.MakeWritable()
			return true
		default:
			removeEntry(entry, nil)
		}
		return false
	}, removeEntry)
	return cmp.Or(err, firstErr)
}

// ListUnremovable lists what RemoveTree would skip under path: mount points, and other users' inaccessible directories.
func ListUnremovable(path string) (paths []string, err error) {
	err = Walk(context.Background(), path, func(entry *Entry) bool {
		if entry.IsMountPoint || entry.isInaccessibleDir() {
			paths = append(paths, entry.BuildPath())
			return false
		}
		return true
	}, nil)
	return paths, err
}

// isInaccessibleDir reports whether the entry is a directory that this process can neither modify nor chmod.
func (e *Entry) isInaccessibleDir() bool {
	if !e.Type.IsDir() || unix.Faccessat(e.parentFD, e.Name, unix.R_OK|unix.W_OK|unix.X_OK, 0) == nil {
		return false
	}
	stat, err := e.Stat()
	return err != nil || int(stat.UID) != os.Geteuid()
}

// ChownTree is chown -R. It skips mount points, and files with several hard links, since a job can link any file into the tree.
func ChownTree(path string, uid, gid int) error {
	return Walk(context.Background(), path, func(entry *Entry) bool {
		stat, err := entry.Stat()
		isHardLinked := !entry.Type.IsDir() && stat.LinkCount != 1
		if err != nil || entry.IsMountPoint || isHardLinked {
			return false
		}
		return unix.Fchownat(entry.parentFD, entry.Name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) == nil
	}, nil)
}

package rollback

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// quarantinePrefix starts the new name of a job's directory that holds files which our user cannot remove.
const quarantinePrefix = ".onejob-left-"

// removalParent describes the directory of the entries that removeEntries visits.
type removalParent struct {
	// isCreated is true if a span created the directory, and isForeign if it also belongs to another user.
	isCreated, isForeign bool
}

// removeEntries removes the dirty paths at depth and below, except directories that the baseline has too. It comes
// before anything is written, because the job may have filled the disk. It continues after an error.
func (r *restorer) removeEntries(depth int64, parentRule rule, parent removalParent) (firstErr error) {
	for e := range r.reader.readSiblings(depth) {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		rule := parentRule.lookUp(e.name)
		switch {
		case rule.hasFlag(ruleExclude):
		case e.hasFlag(flagDirty):
			firstErr = cmp.Or(firstErr, r.removeDirtyEntry(e, rule, parent))
		case e.isDir():
			firstErr = cmp.Or(firstErr, r.removeChildren(e, rule, removalParent{}))
		}
	}
	return cmp.Or(firstErr, r.reader.err)
}

func (r *restorer) removeChildren(dir *entry, rule rule, state removalParent) error {
	r.cursor.push(dir.name)
	defer r.cursor.pop()
	return r.removeEntries(dir.depth+1, rule, state)
}

func (r *restorer) removeDirtyEntry(e *entry, rule rule, parent removalParent) error {
	current, err := r.cursor.stat(e.name)
	switch {
	case isNotExist(err):
		return nil
	case err != nil:
		return r.cursor.wrapError("stat", e.name, err)
	case e.isDir() && current.isDir():
		if current.uid != e.uid && os.Geteuid() != 0 { // a job with sudo changed the owner
			_ = r.runAsRoot(r.ctx, "chown", "-h", fmt.Sprint(e.uid, ":", e.gid), r.cursor.buildPath(e.name)) // what depends on it fails later
		}
		return r.removeChildren(e, rule, removalParent{})
	case e.isRegular() && current.isRegular():
		if r.content.hasCopy(e) && current.size > e.size {
			_ = r.cursor.remove(e.name, false) // this only frees space: restoreFile replaces the file anyway
		}
		return nil
	}

	err = r.removeCreatedPath(e, current, rule)
	// sudo and the quarantine act on a whole subtree, so no mount or excluded path may be in it.
	if errors.Is(err, fs.ErrPermission) && rule.node == nil && !parent.isForeign {
		if r.runAsRoot(r.ctx, "rm", "-rf", "--", r.cursor.buildPath(e.name)) == nil || !parent.isCreated && r.quarantine(e.name, current) {
			err = nil
		}
	}
	if err == nil && !parent.isCreated && e.hasFlag(flagAbsent) {
		r.recordPath(e, rule)
	}
	return err
}

// removeCreatedPath removes a path that the baseline lacks, or has with another type.
func (r *restorer) removeCreatedPath(e *entry, current fileStat, rule rule) error {
	r.progress.Add(1)
	if current.isDir() {
		if err := r.removeChildren(e, rule, removalParent{isCreated: true, isForeign: current.uid != int64(os.Geteuid())}); err != nil {
			return err
		}
	}
	err := r.cursor.remove(e.name, current.isDir())
	switch {
	case err == nil:
		r.removedCount++
	case errors.Is(err, unix.ENOTEMPTY) && e.hasFlag(flagUnlisted):
		err = unix.EACCES
	case errors.Is(err, unix.ENOTEMPTY) && e.hasFlag(flagAbsent), isNotExist(err):
		return nil // it holds an excluded path, or a file that someone added after the span
	}
	return r.cursor.wrapError("remove", e.name, err)
}

// quarantine renames a directory of our user and removes all its permissions, so that the next job cannot read it.
func (r *restorer) quarantine(name string, current fileStat) (ok bool) {
	newName := filepath.Join(filepath.Dir(name), fmt.Sprint(quarantinePrefix, time.Now().UnixNano()))
	dirFD, err := r.cursor.openWritable()
	if err != nil || !current.isDir() || unix.Fchmodat(dirFD, name, 0, 0) != nil || unix.Renameat(dirFD, name, dirFD, newName) != nil {
		return false
	}
	r.quarantinedPaths = append(r.quarantinedPaths, r.cursor.buildPath(newName))
	return true
}

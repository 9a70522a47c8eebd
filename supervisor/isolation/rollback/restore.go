package rollback

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// tempName holds a file's content until it is complete.
	tempName = ".onejob-restoring"
	// maxLoggedPaths is the number of paths that one log line names.
	maxLoggedPaths = 10
)

var (
	errUnlisted  = errors.New("our user cannot list this directory")
	errUntrusted = errors.New("other users can write to the baseline, so root does not apply it")
)

// restoreResult describes a restore.
type restoreResult struct {
	removedCount, restoredCount int
	// paths has the first maxLoggedPaths paths that were reverted. quarantinedPaths has those that could not be removed.
	paths, quarantinedPaths []string
	// packageErr names a dirty file of the agent's package that has no copy. It stays dirty until a reinstall.
	packageErr error
}

func (r *restoreResult) add(other restoreResult) {
	r.removedCount += other.removedCount
	r.restoredCount += other.restoredCount
	r.paths = append(r.paths, other.paths...)
	r.quarantinedPaths = append(r.quarantinedPaths, other.quarantinedPaths...)
	r.packageErr = cmp.Or(r.packageErr, other.packageErr)
}

func (r *restoreResult) log(log *slog.Logger) {
	if len(r.paths) > 0 {
		log.Info("rolled back the last job", "removed", r.removedCount, "restored", r.restoredCount, "paths", r.paths,
			"hint", "to keep a path, such as a cache, list it in ONEJOB_CLEAN_KEEP")
	}
	if len(r.quarantinedPaths) > 0 {
		log.Warn("an earlier job left files that this user cannot remove; they are now unreadable", "paths", r.quarantinedPaths,
			"hint", "delete them as root, and start the container as root with ONEJOB_USER")
	}
}

// restorer reverts the dirty entries of a manifest in three passes: verifyEntries, removeEntries and restoreEntries.
// Each can be interrupted and repeated, because the entries stay dirty until the last has completed.
type restorer struct {
	ctx context.Context
	*baseline
	restoreResult
	cursor *cursor
	reader *entryReader
	writer entryWriter
	// dirtyCount and liveBytes are the totals of verifyEntries.
	dirtyCount, liveBytes int64
}

// verifyCopies changes nothing. It fails if a dirty path outside the agent's package cannot be restored.
func (b *baseline) verifyCopies(ctx context.Context) (*restorer, rule, error) {
	b.stopCopy()
	r := &restorer{ctx: ctx, baseline: b, cursor: newCursor(true), reader: b.current.readEntries()}
	rules, err := b.buildRules(b)
	if err == nil {
		err = r.verifyEntries(0, rules)
	}
	return r, rules, err
}

// restore reverts every dirty path. If a copy is missing, it fails before it changes anything.
func (b *baseline) restore(ctx context.Context) (restoreResult, error) {
	r, rules, err := b.verifyCopies(ctx)
	if err == nil && r.dirtyCount > 0 {
		r.reader = b.current.readEntries()
		err = r.removeEntries(0, rules, removalParent{})
	}
	if err == nil && r.dirtyCount > 0 {
		r.reader = b.current.readEntries()
		err = b.replaceManifest(func(writer entryWriter, _ *header) error {
			r.writer = writer
			if err := r.restoreEntries(0, rules); err != nil {
				return err
			}
			r.flushRestoredFiles()
			return nil
		})
	}
	if err == nil && r.packageErr == nil {
		b.discardStaleContent(r.liveBytes)
	}
	return r.restoreResult, err
}

// restoreStartupFiles reverts the dirty files whose baseline was written since the container started. An entrypoint
// script may edit them again before the next restore, which would then adopt the job's change along with the script's.
// The entries stay dirty, so that restore retries after a failure.
func (b *baseline) restoreStartupFiles() {
	b.stopCopy()
	r := &restorer{baseline: b, cursor: newCursor(true), reader: b.current.readEntries()}
	r.restoreStartupEntries(0)
}

func (r *restorer) restoreStartupEntries(depth int64) {
	for e := range r.reader.readSiblings(depth) {
		if e.hasFlag(flagDirty) && e.isRegular() && e.modTime >= r.containerStartedAt && r.verifyEntry(e) == nil {
			_ = r.replaceFile(e) // the next start retries
		}
		r.cursor.push(e.name)
		r.restoreStartupEntries(depth + 1)
		r.cursor.pop()
	}
}

// flushRestoredFiles must precede the manifest that lists them as clean. Otherwise, a crash of the host could truncate
// them, and the next scan would adopt that as an operator's change.
func (r *restorer) flushRestoredFiles() {
	if r.restoredCount > 0 && !r.isTemporary {
		_ = unix.Syncfs(int(r.current.file.Fd())) // it also reports the errors of unrelated files
	}
}

func (r *restorer) verifyEntries(depth int64, parentRule rule) error {
	for e := range r.reader.readSiblings(depth) {
		rule := parentRule.lookUp(e.name)
		if rule.hasFlag(ruleExclude) {
			continue
		}
		r.liveBytes += e.size
		if e.hasFlag(flagDirty | flagModTimeDirty) {
			r.dirtyCount++
		}
		err := r.cursor.wrapError("restore", e.name, r.verifyEntry(e))
		if err != nil && rule.hasFlag(rulePackage) {
			r.packageErr, err = cmp.Or(r.packageErr, err), nil
		}
		r.cursor.push(e.name)
		err = cmp.Or(err, r.ctx.Err(), r.verifyEntries(depth+1, rule))
		r.cursor.pop()
		if err != nil {
			return err
		}
	}
	return r.reader.err
}

func (r *restorer) verifyEntry(e *entry) error {
	switch {
	case !e.hasFlag(flagDirty) || e.hasFlag(flagAbsent):
		return nil
	case r.isUntrusted:
		return errUntrusted
	case e.hasFlag(flagUnlisted):
		return errUnlisted
	case e.needsContent():
		r.progress.Add(1)
		return r.content.verifyCopy(e)
	}
	return nil
}

// restoreEntries recreates the dirty entries at depth, and writes them to the next manifest as clean.
func (r *restorer) restoreEntries(depth int64, parentRule rule) (err error) {
	for e := range r.reader.readSiblings(depth) {
		switch rule := parentRule.lookUp(e.name); {
		case rule.hasFlag(ruleExclude):
			r.writer.writeEntry(&entry{name: e.name, depth: depth, flags: flagExcluded | e.flags&flagPreexisting})
		case e.hasFlag(flagAbsent) && depth == 0:
			r.writer.writeEntry(&entry{name: e.name, flags: flagAbsent})
		case e.hasFlag(flagAbsent):
		case rule.hasFlag(rulePackage) && r.packageErr != nil && r.verifyEntry(e) != nil:
			r.writer.writeEntry(e)
		case e.isDir():
			err = r.restoreDirectory(e, rule)
		case e.hasFlag(flagDirty):
			err = r.cursor.wrapError("restore", e.name, r.restoreFile(e, rule))
		default:
			r.writer.writeEntry(e)
		}
		err = cmp.Or(err, r.ctx.Err())
		if err != nil {
			return err
		}
	}
	return r.reader.err
}

func (r *restorer) restoreDirectory(e *entry, rule rule) (err error) {
	needsAttributes := e.hasFlag(flagDirty|flagModTimeDirty) && !r.isUntrusted
	if e.hasFlag(flagDirty) {
		err = r.createDirectory(e, rule)
	}
	if err != nil {
		return r.cursor.wrapError("restore", e.name, err)
	}
	e.flags &^= flagDirty | flagModTimeDirty
	r.writer.writeEntry(e)
	r.cursor.push(e.name)
	err = r.restoreEntries(e.depth+1, rule)
	r.cursor.pop()
	if err != nil || !needsAttributes {
		return err
	}
	// The attributes come last, because the mode may forbid the changes above.
	return r.cursor.wrapError("restore", e.name, r.applyAttributes(e.name, e))
}

func (r *restorer) createDirectory(e *entry, rule rule) error {
	if current, err := r.cursor.stat(e.name); err == nil && current.isDir() {
		return nil
	}
	r.recordRestored(e, rule)
	dirFD, err := r.cursor.openWritable()
	if err != nil {
		return err
	}
	return unix.Mkdirat(dirFD, e.name, 0o700)
}

// restoreFile restores anything but a directory.
func (r *restorer) restoreFile(e *entry, rule rule) error {
	r.recordRestored(e, rule)
	err := r.replaceFile(e)
	if errors.Is(err, fs.ErrPermission) && e.isRegular() {
		// A job can write to a file in a directory that it cannot change.
		_ = r.applyAttributes(e.name, e) // the job may have made the file read-only
		err = cmp.Or(r.writeContent(e.name, unix.O_TRUNC, e), r.applyAttributes(e.name, e))
	}
	if err != nil {
		return err
	}
	restored, err := r.cursor.stat(e.name)
	e.flags, e.attributes = 0, restored.attributes
	r.writer.writeEntry(e)
	return err
}

// replaceFile creates the file under a temporary name, so that a crash leaves no partial file under its own.
func (r *restorer) replaceFile(e *entry) error {
	dirFD, err := r.cursor.openWritable()
	if err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(e.name), tempName)
	_ = unix.Unlinkat(dirFD, temp, 0) // an interrupted restore leaves it
	switch {
	case e.isRegular():
		err = r.writeContent(temp, unix.O_CREAT|unix.O_EXCL, e)
	case e.isSymlink():
		err = unix.Symlinkat(e.symlinkTarget, dirFD, temp)
	default:
		err = unix.Mknodat(dirFD, temp, uint32(e.fileType()), 0)
	}
	if err == nil {
		err = r.applyAttributes(temp, e)
	}
	if err == nil {
		err = unix.Renameat(dirFD, temp, dirFD, e.name)
	}
	if err != nil {
		_ = unix.Unlinkat(dirFD, temp, 0) // it may not exist
	}
	return err
}

func (r *restorer) writeContent(name string, flags int, e *entry) error {
	file, err := r.cursor.openFile(name, unix.O_WRONLY|flags)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.NewOffsetWriter(file, 0), r.content.openCopy(e), r.content.buffer)
	return errors.Join(err, file.Close())
}

// applyAttributes gives name the owner, mode and mtime of e. Only root can set any owner, and only the owner an mtime.
func (r *restorer) applyAttributes(name string, e *entry) error {
	dirFD, err := r.cursor.open()
	current, statErr := statAt(dirFD, name)
	if err != nil || statErr != nil || current.fileType() != e.fileType() {
		return cmp.Or(err, statErr, errFileChanged)
	}
	permissions := e.permissions()
	if current.uid != e.uid || current.gid != e.gid {
		err = unix.Fchownat(dirFD, name, int(e.uid), int(e.gid), unix.AT_SYMLINK_NOFOLLOW)
	}
	if errors.Is(err, unix.EPERM) && os.Geteuid() == 0 {
		return err
	}
	if !e.isDir() && err != nil {
		permissions &^= unix.S_ISUID | unix.S_ISGID // they would grant another user's privileges
	}
	if !e.isSymlink() && current.permissions() != permissions {
		if err := unix.Fchmodat(dirFD, name, permissions, 0); err != nil {
			return err
		}
	}
	if err := setModTime(dirFD, name, e.modTime); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func (r *restorer) recordRestored(e *entry, rule rule) {
	r.restoredCount++
	r.recordPath(e, rule)
}

func (r *restorer) recordPath(e *entry, rule rule) {
	r.progress.Add(1)
	if len(r.paths) < maxLoggedPaths && !rule.hasFlag(ruleLog) {
		path := r.cursor.buildPath(e.name)
		r.paths = append(r.paths, path[:min(len(path), 200)])
	}
}

package rollback

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

// The names of a baseline's files.
const (
	manifestName = ".onejob-baseline"
	contentName  = ".onejob-baseline-content"
	// markerName shows that a span has run, so that a lost manifest is not mistaken for a first start.
	markerName = ".onejob-used"
)

var errNoStoreDir = errors.New("no directory on the root file system is writable")

// store holds a baseline's manifest and content file open, so that they outlive a job that deletes them.
type store struct {
	// dir is "" if the files can only be in memory.
	dir string
	// isTemporary is true for a baseline that ends with the process. Its files have no names.
	isTemporary bool
	// current is the latest manifest. saved is the latest one on disk, which is older if the disk was full, or nil.
	current, saved *manifest
	content        *contentFile
	// isUntrusted is true if onejob is root and other users could write to the files, as under a pod's fsGroup.
	isUntrusted bool
	// saveErr is the reason why current is not saved.
	saveErr error
}

// openOwnedFile opens only a regular file of our user, because root must not apply a file that a job wrote.
func openOwnedFile(path string) (file *os.File, isWritableByOthers bool, err error) {
	file, err = os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, false, err
	}
	stat, err := statAt(int(file.Fd()), "")
	if err != nil || !stat.isRegular() || stat.uid != int64(os.Geteuid()) {
		_ = file.Close() // nothing was written
		return nil, false, fmt.Errorf("%s is not a regular file of uid %d", path, os.Geteuid())
	}
	return file, os.Geteuid() == 0 && stat.mode&0o022 != 0, nil
}

// load opens the saved baseline. It returns fs.ErrNotExist if there is no manifest.
func (s *store) load() error {
	file, isUntrusted, err := openOwnedFile(filepath.Join(s.dir, manifestName))
	if err != nil {
		return err
	}
	s.saved, err = readManifest(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	s.current, s.isUntrusted = s.saved, isUntrusted
	// A missing content file is an empty one: restore fails if it needs a copy.
	if file, isUntrusted, err = openOwnedFile(filepath.Join(s.dir, contentName)); err != nil {
		return s.createContent()
	}
	s.content, s.isUntrusted = newContentFile(file), s.isUntrusted || isUntrusted
	if info, err := file.Stat(); err != nil || info.Size() <= s.saved.ContentSize {
		return err
	}
	return file.Truncate(s.saved.ContentSize) // these slots belong to a manifest that was not saved
}

// create starts an empty baseline, which the first call of replaceManifest saves.
func (s *store) create() (err error) {
	s.current = &manifest{Format: manifestFormat}
	s.current.file, _, err = s.createFile(manifestName)
	if err != nil {
		return err
	}
	s.current.CreatedAt = s.current.readClock()
	s.removeUnpublished(manifestName)
	return s.createContent()
}

func (s *store) createContent() error {
	file, _, err := s.createFile(contentName)
	s.content = newContentFile(file)
	_ = s.publish(contentName) // replaceManifest retries
	return err
}

// createFile creates the file that publish renames to name. If that fails, it creates one in memory.
func (s *store) createFile(name string) (file *os.File, isInMemory bool, err error) {
	s.saveErr = errNoStoreDir
	if s.dir != "" {
		s.removeUnpublished(name)
		_ = os.MkdirAll(s.dir, 0o700) // a job can have removed it
		file, s.saveErr = os.OpenFile(filepath.Join(s.dir, name+".new"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if s.saveErr != nil {
		file, err = createMemoryFile()
	}
	return file, s.saveErr != nil, err
}

func (s *store) removeUnpublished(name string) {
	if s.dir != "" {
		_ = fsutil.RemoveTree(filepath.Join(s.dir, name+".new")) // createFile reports a file that remains
	}
}

// publish gives the file from createFile its final name, or unlinks it if the baseline is temporary.
func (s *store) publish(name string) error {
	defer s.removeUnpublished(name)
	if s.isTemporary || s.dir == "" {
		return nil
	}
	path := filepath.Join(s.dir, name)
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		_ = fsutil.RemoveTree(path) // Rename reports a directory that remains
	}
	return os.Rename(path+".new", path)
}

// replaceManifest makes the manifest that fill writes the current one, and tries to save it. It fails only if fill
// does: a full disk must neither stop a job nor discard the baseline.
func (s *store) replaceManifest(fill func(entryWriter, *header) error) (err error) {
	defer s.removeUnpublished(manifestName)
	next := &manifest{header: s.current.header}
	next.file, next.isInMemory, err = s.createFile(manifestName)
	if err != nil {
		return err
	}
	if err := next.writeBody(func(writer entryWriter) error { return fill(writer, &next.header) }); err != nil {
		return errors.Join(err, next.file.Close())
	}
	if s.current != s.saved {
		_ = s.current.file.Close() // it has no name
	}
	s.current = next
	if !s.isTemporary {
		s.saveErr = s.save()
	}
	return nil
}

// save makes s.current durable, so that an open span is known after a crash of the host.
func (s *store) save() error {
	if s.current.isInMemory {
		return cmp.Or(s.saveErr, error(unix.ENOSPC))
	}
	if err := s.relinkContent(); err != nil {
		return err
	}
	if err := s.current.file.Sync(); err != nil {
		return err
	}
	if err := s.publish(manifestName); err != nil {
		return err
	}
	if s.saved != nil {
		_ = s.saved.file.Close() // it has been replaced
	}
	s.saved = s.current
	if dir, err := os.Open(s.dir); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close()) // not every file system syncs directories
	}
	return nil
}

// relinkContent writes the content file again if a job has deleted it.
func (s *store) relinkContent() error {
	if s.isLinked(s.content.File, contentName) {
		return nil
	}
	defer s.removeUnpublished(contentName)
	file, isInMemory, err := s.createFile(contentName)
	if err == nil && !isInMemory {
		err = copySparseFile(file, s.content.File)
	}
	if err == nil {
		err = s.publish(contentName)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	_ = s.content.Close() // it has no name
	s.content.File = file
	return nil
}

func (s *store) isLinked(file *os.File, name string) bool {
	held, _ := file.Stat()                            // nil is the same as no other file
	linked, _ := os.Lstat(filepath.Join(s.dir, name)) // nil is the same as no other file
	return os.SameFile(held, linked)
}

// updateHeader calls update with the header of each manifest and the time of the file system, and writes the result.
func (s *store) updateHeader(update func(h *header, now int64)) {
	now := cmp.Or(s.saved, s.current).readClock()
	update(&s.current.header, now)
	if s.saved == nil {
		return
	}
	if s.saved != s.current {
		update(&s.saved.header, now)
	}
	_ = s.saved.writeHeader() // a full disk must not stop the job
}

func (s *store) closeFiles() {
	for _, m := range []*manifest{s.current, s.saved} {
		if m != nil {
			_ = m.file.Close() // checksums detect a failed write
		}
	}
	if s.content != nil {
		_ = s.content.Close() // checksums detect a failed write
	}
}

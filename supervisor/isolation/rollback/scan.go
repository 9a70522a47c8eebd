package rollback

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"

	"golang.org/x/sys/unix"
)

// internalPrefix starts the name of every file that onejob itself keeps in a directory that is in scope.
const internalPrefix = ".onejob"

// scanner merges a manifest with the file system and writes the next manifest. It marks a span's changes as dirty, and
// adopts all other changes into the baseline. It reads files, and changes none.
type scanner struct {
	ctx context.Context
	*baseline
	attribution attribution
	cursor      *cursor
	reader      *entryReader
	writer      entryWriter
	// header belongs to the next manifest.
	header *header
	// isInitial is true for the scan that creates the baseline.
	isInitial bool
}

// scanRoots scans b.roots, or the roots in the manifest if that is nil.
func (s *scanner) scanRoots(rules rule) error {
	parent := parentState{isDeletionInSpan: s.attribution.exists() && s.attribution.IsCaptured}
	return s.scanEntries(0, s.roots, rules, parent)
}

// scanEntries merges the sorted names in the current directory with the manifest's entries at depth.
func (s *scanner) scanEntries(depth int64, names []string, parentRule rule, parent parentState) (err error) {
	for err == nil {
		next := &entry{depth: depth}
		old := s.reader.peek(depth)
		switch {
		case len(names) > 0 && (old == nil || names[0] < old.name):
			next.name, names, old = names[0], names[1:], nil
		case old == nil:
			return s.reader.err
		case len(names) > 0 && names[0] == old.name:
			next.name, names = s.reader.advance().name, names[1:]
		case depth == 0 && s.roots != nil:
			s.reader.advance() // this root is no longer in scope
			continue
		default:
			next.name = s.reader.advance().name
		}
		err = cmp.Or(s.ctx.Err(), s.scanEntry(next, old, parentRule.lookUp(next.name), parent))
	}
	return err
}

// scanEntry writes the entries for the path next.name and for everything under it. old is nil for a new path.
func (s *scanner) scanEntry(next, old *entry, rule rule, parent parentState) error {
	s.progress.Add(1)
	if next.depth == 0 && fsutil.RealPath(filepath.Dir(next.name)) != filepath.Dir(next.name) {
		return s.cursor.wrapError("stat", next.name, unix.ELOOP) // the cursor resolves a root's parent through symlinks
	}
	if next.depth == 0 {
		s.attribution.hasDaemon = s.current.HasDaemon && old != nil // every file in a new root would count as the daemon's
	}
	current, err := s.cursor.stat(next.name)
	exists := err == nil
	if !exists && !isNotExist(err) && !rule.hasFlag(ruleExclude) {
		return s.cursor.wrapError("stat", next.name, err)
	}
	next.flags = s.getExclusionFlags(next, old, rule, parent)
	if next.flags != 0 {
		s.writeIf(exists || next.depth == 0, next)
		return nil
	}
	if old != nil && (old.hasFlag(flagExcluded) || old.flags == flagAbsent) {
		old = nil
	}
	if !exists {
		return s.scanMissing(next, old, rule, parent)
	}

	if err := s.classify(next, old, current, rule, parent); err != nil {
		return err
	}
	if current.isDir() {
		return s.scanDirectory(next, old, current, rule, parent)
	}
	s.writer.writeEntry(next)
	return s.scanDeletedEntries(next, rule)
}

func (s *scanner) writeIf(condition bool, e *entry) {
	if condition {
		s.writer.writeEntry(e)
	}
}

// getExclusionFlags returns the flags of a path that is out of scope, and 0 for a path in scope.
func (s *scanner) getExclusionFlags(next, old *entry, rule rule, parent parentState) int64 {
	isInternal := strings.HasPrefix(filepath.Base(next.name), internalPrefix) && !parent.isCreated
	switch {
	case old != nil && old.hasFlag(flagPreexisting):
		return old.flags
	case rule.hasFlag(ruleExclude) || isInternal:
		return flagExcluded
	case s.isInitial && next.depth == 1 && s.isPreexisting(next.name) && rule.node == nil:
		return flagExcluded | flagPreexisting
	case old != nil && old.hasFlag(flagExcluded) && s.attribution.IsCaptured:
		return flagExcluded // the capture did not list its files, so all would count as created
	}
	return 0
}

func (s *scanner) scanMissing(next, old *entry, rule rule, parent parentState) error {
	// The listener's sockets and FIFOs exist at the capture, and are removed when it exits.
	isInBaseline := old != nil && !old.hasFlag(flagAbsent) && (!old.isSpecial() || old.modTime < s.header.CreatedAt)
	isDirty := isInBaseline && (old.hasFlag(flagDirty) || parent.isDeletionInSpan && !s.isRemoveOnly)
	if !isDirty || rule.hasFlag(ruleAdopt) {
		next.flags = flagAbsent
		s.writeIf(next.depth == 0, next) // a span can create this root
		return nil
	}
	old.flags |= flagDirty
	s.writer.writeEntry(old)
	return s.scanDeletedEntries(old, rule)
}

// scanDeletedEntries marks the entries under a dirty directory that no longer is one.
func (s *scanner) scanDeletedEntries(dir *entry, rule rule) error {
	if !dir.hasFlag(flagDirty) || !dir.isDir() {
		return nil
	}
	s.cursor.push(dir.name)
	defer s.cursor.pop()
	return s.scanEntries(dir.depth+1, nil, rule, parentState{isDeletionInSpan: true})
}

func (s *scanner) scanDirectory(next, old *entry, current fileStat, rule rule, parent parentState) error {
	s.cursor.push(next.name)
	defer s.cursor.pop()
	names, err := s.cursor.listNames()
	switch {
	case errors.Is(err, fs.ErrPermission):
		next.flags |= flagUnlisted
		s.writer.writeEntry(next)
		return nil
	case err != nil && !isNotExist(err):
		return s.cursor.wrapError("list", "", err)
	case next.depth > 0 && s.isUsedByOthers(names, next):
		s.writer.writeEntry(&entry{name: next.name, depth: next.depth, flags: flagExcluded})
		return nil
	case next.hasFlag(flagUnlisted) && next.hasFlag(flagDirty) && !next.hasFlag(flagAbsent):
		s.writer.writeEntry(next) // its entries in the baseline are unknown
		return nil
	}
	next.flags &^= flagUnlisted
	s.writer.writeEntry(next)
	state := s.attribution.describeDirectory(old, current, parent)
	state.isCreated = next.hasFlag(flagDirty) && !next.isDir()
	return s.scanEntries(next.depth+1, names, rule, state)
}

// isUsedByOthers reports whether the current directory holds a Docker daemon's data, or another onejob has locked it.
func (s *scanner) isUsedByOthers(names []string, dir *entry) bool {
	if _, hasMarker := slices.BinarySearch(names, layout.DockerMarkerFile); hasMarker && !dir.hasFlag(flagAbsent) {
		return true
	}
	_, hasLock := slices.BinarySearch(names, fsutil.LockFileName)
	return hasLock && s.isLockedByOthers(s.cursor.buildPath(""))
}

package rollback

// classify fills in next for a path that exists. A dirty entry keeps the attributes of old, and a clean one gets those
// of current. old is nil if the manifest does not list the path.
func (s *scanner) classify(next, old *entry, current fileStat, rule rule, parent parentState) error {
	isNew := old == nil || old.hasFlag(flagAbsent)
	switch {
	case isNew && rule.hasFlag(ruleLog) && current.birthTime >= s.header.CreatedAt:
		next.flags = flagDirty | flagAbsent
	case rule.hasFlag(ruleAdopt) && (isNew || old.hasFlag(flagDirty) || !s.isUnchanged(old, current)):
		return s.adopt(next, current)
	case old == nil:
		return s.classifyNew(next, current, rule, parent)
	case old.hasFlag(flagDirty) && s.isOverwrittenByOthers(old, current, parent):
		return s.adopt(next, current)
	case old.hasFlag(flagDirty):
		*next = *old
	case old.isDir() && current.isDir():
		s.classifyDirectory(next, old, current, parent)
	case s.isUnchanged(old, current):
		*next = *old
		next.attributes = current.attributes
	case s.attribution.isModification(old.attributes, current, parent) && !s.isRemoveOnly:
		*next = *old
		next.flags |= flagDirty
	default:
		return s.adopt(next, current)
	}
	return nil
}

func (s *scanner) classifyNew(next *entry, current fileStat, rule rule, parent parentState) error {
	a := s.attribution
	if a.isCreation(current, parent) || a.isDaemonFile(current) && !rule.hasFlag(rulePackage) {
		next.flags = flagDirty | flagAbsent
		return nil
	}
	// The capture failed, and the span changed a file that someone added before it. No copy of that file exists.
	if a.mode == byTimestamp && !a.IsCaptured && current.isRegular() && a.isModification(current.attributes, current, parent) && !s.isRemoveOnly {
		next.flags = flagDirty
	}
	return s.adopt(next, current)
}

// classifyDirectory handles a clean directory that still is one. A span changes the mtime of many directories, which
// must not revert a later change of their mode or owner.
func (s *scanner) classifyDirectory(next, old *entry, current fileStat, parent parentState) {
	*next = *old
	next.attributes = current.attributes
	isInSpan := s.attribution.isModification(old.attributes, current, parent) && !s.isRemoveOnly
	isModTimeChanged := old.modTime != current.modTime
	switch {
	case isInSpan && (!old.hasSameAccess(current.attributes) || isModTimeChanged && old.hasFlag(flagUnlisted)):
		next.flags |= flagDirty
		next.attributes = old.attributes
	case isInSpan && isModTimeChanged || old.hasFlag(flagModTimeDirty):
		next.flags |= flagModTimeDirty
		next.modTime = old.modTime
	}
}

// isOverwrittenByOthers reports whether someone wrote to a dirty path after the run had finished, as "docker cp" does.
func (s *scanner) isOverwrittenByOthers(old *entry, current fileStat, parent parentState) bool {
	if s.attribution.isDaemonFile(current) || s.attribution.isModification(old.attributes, current, parent) {
		return false
	}
	return isWrittenAfter(current, s.current.FinishedAt)
}

// isUnchanged reports whether a file still equals its entry. A new hard link, or a copy-up by overlayfs, changes the
// ctime or the inode and nothing else, so in that case it compares the content.
func (s *scanner) isUnchanged(old *entry, current fileStat) bool {
	switch {
	case !old.hasSameAccess(current.attributes):
		return false
	case old.isSpecial() || old.isDir():
		return old.isSpecial()
	case old.size != current.size || old.modTime != current.modTime:
		return false
	case old.changeTime == current.changeTime && old.inode == current.inode:
		return true
	case old.isSymlink():
		target, err := s.cursor.readSymlink(old.name)
		return err == nil && target == old.symlinkTarget
	case old.needsContent() && !s.content.hasCopy(old):
		return old.changeTime == current.changeTime // some file systems assign new inode numbers at each mount
	}
	return !old.needsContent() || s.content.isEqualToFile(old, s.cursor)
}

// adopt makes current the baseline of next. A regular file gets a new, empty slot in the content file.
func (s *scanner) adopt(next *entry, current fileStat) (err error) {
	next.attributes = current.attributes
	if next.needsContent() {
		next.contentOffset = s.header.ContentSize
		s.header.ContentSize += slotHeaderSize + next.size
	}
	if next.isSymlink() {
		next.symlinkTarget, err = s.cursor.readSymlink(next.name)
	}
	if isNotExist(err) {
		return nil // the next scan sees the deletion
	}
	return s.cursor.wrapError("read", next.name, err)
}

package rollback

import (
	"math"
	"os"
	"time"
)

// workerStartupTime is how long a worker takes before its first step. It is usually suspended much earlier.
const workerStartupTime = 500 * time.Millisecond

// span is the time during which a job or the before hook runs. It is stored in a manifest's header until a scan has
// marked its changes as dirty. Times are in nanoseconds, by the clock of the baseline's file system.
type span struct {
	// StartedAt is 0 if there is no such span. While IsOpen is true, EndedAt is the time of the last heartbeat.
	StartedAt, EndedAt int64
	// UID is the span's user. Unless CanChangeUser is true, the files of other users are not the span's.
	UID           int64
	CanChangeUser bool
	IsOpen        bool
	// IsCaptured is true if the manifest describes the files as they were at StartedAt.
	IsCaptured bool
}

func (s span) exists() bool { return s.StartedAt != 0 }

// scanMode selects how a scan tells a span's changes from those of others.
type scanMode int

const (
	// byTimestamp compares file times with the span. It is for a span whose end was not followed by a scan.
	byTimestamp scanMode = iota
	// atSpanStart is byTimestamp for a worker that ran for a moment before it was suspended.
	atSpanStart
	// atSpanEnd attributes every change since the capture to the span, and so does not depend on any clock.
	atSpanEnd
)

// attribution decides which changes belong to a span. With a zero span, none does.
type attribution struct {
	span
	mode scanMode
	// restartedAt is when the container started, if that was after the span. Otherwise it is 0.
	restartedAt int64
	// hasDaemon is true while a process of the before hook runs, whose new files are removed like the hook's.
	hasDaemon bool
	// isShared is true for a directory that sidecars write to. Files of other users are never the span's there.
	isShared bool
	isVolume bool
	// keepsMovedFiles is true where a file that is older than the span can be a person's only copy.
	keepsMovedFiles bool
}

// parentState is what attribution needs to know about an entry's directory.
type parentState struct {
	// isCreated is true if a span created the directory.
	isCreated bool
	// isMoved is true if the span may have moved the directory here, which does not change the ctime of its files.
	isMoved bool
	// isDeletionInSpan is true if an entry that is missing from the directory counts as deleted by the span.
	isDeletionInSpan bool
}

func (a attribution) includesTime(timestamp int64) bool {
	endedAt := a.EndedAt
	if a.mode != byTimestamp {
		endedAt = math.MaxInt64
	}
	return a.exists() && (a.mode == atSpanEnd || a.StartedAt <= timestamp && timestamp <= endedAt)
}

func (a attribution) canOwn(current fileStat) bool {
	return current.uid == a.UID || a.CanChangeUser && !a.isShared
}

// canWrite reports whether the span's user could have changed a file or directory in place.
func (a attribution) canWrite(current fileStat) bool {
	return a.canOwn(current) || !current.isSymlink() && current.mode&0o022 != 0
}

// isCreation reports whether the span created a file that the manifest does not list.
func (a attribution) isCreation(current fileStat, parent parentState) bool {
	switch {
	case !a.canOwn(current) && (a.isShared || !parent.isCreated):
		return false
	case current.birthTime < a.StartedAt && (a.keepsMovedFiles || !a.IsCaptured):
		return false
	case a.restartedAt != 0 && current.birthTime >= a.restartedAt:
		return false // an entrypoint script created it
	case a.mode == byTimestamp && isWrittenAfter(current, a.EndedAt):
		return false
	}
	return a.includesTime(current.birthTime) || a.isTouched(current, parent)
}

// isTouched reports whether the last change to a file, or the move of its directory, happened during the span.
func (a attribution) isTouched(current fileStat, parent parentState) bool {
	// A new entry in a directory, or the removal of a hard link, overwrites the ctime that the span caused. Outside a
	// volume, nothing else changes an existing file's ctime after a kill without writing to it.
	isCtimeOverwritten := !a.isVolume && a.isChangedSinceStart(current) && current.birthTime <= a.EndedAt && !isWrittenAfter(current, a.EndedAt)
	return a.includesTime(current.changeTime) || isCtimeOverwritten || parent.isMoved && current.changeTime < a.StartedAt
}

// isModification reports whether the span caused the difference between old and current.
func (a attribution) isModification(old attributes, current fileStat, parent parentState) bool {
	isInPlace := current.uid == old.uid && a.canWrite(current) && (current.isDir() || !a.isShared)
	if !a.canOwn(current) && !isInPlace {
		return false
	}
	// A later change to a directory's entries overwrites its ctime, so the end of the span does not apply.
	return a.isTouched(current, parent) || old.isDir() && current.isDir() && a.isChangedSinceStart(current)
}

func (a attribution) isChangedSinceStart(current fileStat) bool {
	return a.exists() && (a.mode == atSpanEnd || current.changeTime >= a.StartedAt)
}

// isDaemonFile reports whether a new file counts as created by the before hook's daemon, such as its PID file.
func (a attribution) isDaemonFile(current fileStat) bool {
	return a.hasDaemon && (current.uid == int64(os.Geteuid()) || os.Geteuid() == 0 && !a.isShared)
}

// describeDirectory returns the state for the entries of the directory current. old is nil if it is new.
func (a attribution) describeDirectory(old *entry, current fileStat, parent parentState) parentState {
	isReplaced := old == nil || old.inode != current.inode
	isMoved := a.IsCaptured && a.isTouched(current, parent) && (isReplaced || parent.isMoved)
	// A deletion has no time of its own, and both the starting worker and onejob change the ctime of some directories.
	isBeforeFirstStep := a.mode == atSpanStart && a.EndedAt-a.StartedAt < int64(workerStartupTime)
	isDeletionInSpan := !isBeforeFirstStep && a.canWrite(current) && (isMoved || a.isChangedSinceStart(current))
	return parentState{isMoved: isMoved, isDeletionInSpan: isDeletionInSpan}
}

// isWrittenAfter reports whether a file other than a directory was created or written after timestamp. A change of only
// its mode, owner or link count does not qualify.
func isWrittenAfter(current fileStat, timestamp int64) bool {
	return !current.isDir() && current.changeTime > timestamp && max(current.birthTime, current.modTime) > timestamp
}

package rollback

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// maxBackgroundBytes bounds the disk space that a container pays for a restart that may never happen.
	maxBackgroundBytes = 1 << 30
	// A span waits for this much of a background copy, which takes some tens of milliseconds.
	maxForegroundFiles, maxForegroundBytes = 1000, 16 << 20
	// largeBaselineBytes is the size from which the log names the largest directories.
	largeBaselineBytes = 1 << 30
)

var errCopyLimit = errors.New("the copy would exceed its share of the disk")

// copier fills the slots of a baseline's content file, smallest files first.
type copier struct {
	ctx context.Context
	*baseline
	rules rule
	// canJobRun is true for a copy in the background.
	canJobRun bool
	// Slots before minOffset are skipped.
	minOffset                      int64
	remainingFiles, remainingBytes int64

	cursor *cursor
	reader *entryReader
	// Each pass copies the files with minSize < size <= maxSize. hasLargerFiles is true if another pass is needed.
	minSize, maxSize int64
	hasLargerFiles   bool
}

// copyContent fills the empty slots. The slots from firstNewOffset on have just been assigned, and come first.
// A file without a copy is not an error until a span changes it.
func (b *baseline) copyContent(ctx context.Context, firstNewOffset int64) error {
	b.stopCopy()
	if b.isRemoveOnly || b.attemptedSize == b.current.ContentSize {
		return nil
	}
	rules, err := b.buildRules(b)
	if err != nil {
		return err
	}
	if !b.isBackgroundCopy {
		b.copyRemainingFiles(ctx, rules)
		return ctx.Err()
	}
	foreground := &copier{ctx: ctx, baseline: b, rules: rules, minOffset: firstNewOffset, remainingFiles: maxForegroundFiles}
	foreground.remainingBytes = min(b.measureCopyBudget(), maxForegroundBytes)
	_ = foreground.copyFiles() // the background copy continues
	b.stopCopy = runInBackground(func(ctx context.Context) { b.copyRemainingFiles(ctx, rules) })
	return ctx.Err()
}

func (b *baseline) copyRemainingFiles(ctx context.Context, rules rule) {
	c := &copier{ctx: ctx, baseline: b, rules: rules, minOffset: b.attemptedSize, remainingFiles: math.MaxInt64, remainingBytes: b.measureCopyBudget()}
	c.canJobRun = b.isBackgroundCopy
	err := c.copyFiles()
	if ctx.Err() != nil {
		return
	}
	b.attemptedSize = b.current.ContentSize
	if err != nil {
		b.log.Warn("the rollback baseline has no copy of its largest files; if a job changes one, the next start exits with 64",
			"path", b.path, "larger_than_bytes", c.minSize, "error", err, "hint", "list large caches in ONEJOB_CLEAN_KEEP, or provide more disk space")
	}
}

// measureCopyBudget returns how many more bytes the content file may take. At least half of the space stays for jobs.
func (b *baseline) measureCopyBudget() int64 {
	usedBytes, freeBytes := b.content.measureSpace()
	limit := (usedBytes + freeBytes) / 2
	if b.isBackgroundCopy {
		limit = min(limit, maxBackgroundBytes)
	}
	return limit - usedBytes
}

// copyFiles makes one pass over the manifest for each size class, which needs no sorted list in memory.
func (c *copier) copyFiles() error {
	c.cursor = newCursor(false) // a job may be running, so modes must not change
	for c.maxSize = 4 << 10; ; c.maxSize *= 16 {
		c.reader, c.hasLargerFiles = c.current.readEntries(), false
		if err := c.copyEntries(0, c.rules); err != nil || !c.hasLargerFiles {
			return err
		}
		c.minSize = c.maxSize
	}
}

func (c *copier) copyEntries(depth int64, parentRule rule) (err error) {
	for e := range c.reader.readSiblings(depth) {
		rule := parentRule.lookUp(e.name)
		switch {
		case rule.hasFlag(ruleDownloadable) && c.isBackgroundCopy:
		case e.isDir():
			c.cursor.push(e.name)
			err = c.copyEntries(depth+1, rule)
			c.cursor.pop()
		case !e.needsContent() || e.hasFlag(flagDirty) || e.contentOffset < c.minOffset || e.size <= c.minSize:
		case e.size > c.maxSize:
			c.hasLargerFiles = true
		case !c.content.hasCopy(e):
			err = c.copyFile(e)
		}
		err = cmp.Or(err, c.ctx.Err())
		if err != nil {
			return err
		}
	}
	return c.reader.err
}

func (c *copier) copyFile(e *entry) error {
	c.progress.Add(1)
	c.remainingFiles--
	c.remainingBytes -= e.size
	if c.remainingFiles < 0 || c.remainingBytes < 0 {
		return errCopyLimit
	}
	source, err := c.cursor.openFile(e.name, unix.O_RDONLY)
	if err != nil {
		return nil //nolint:nilerr // it was deleted, or our user cannot read it
	}
	defer func() { _ = source.Close() }()
	err = c.content.saveCopy(c.ctx, e, source, func(current fileStat) bool {
		// While no job runs, any content is valid for the baseline, such as the start of a log that a daemon is extending.
		return !c.canJobRun || current.size == e.size && current.modTime == e.modTime && current.changeTime == e.changeTime
	})
	if errors.Is(err, errFileChanged) {
		return nil // the next scan sees the change
	}
	return err
}

// discardStaleContent empties the content file if most of it belongs to replaced files, or if the host has restarted
// since it was written, because it is never synced, or if a job could have written it.
// No entry may be dirty. The next capture copies the files again.
func (b *baseline) discardStaleContent(liveBytes int64) {
	const minWasteBytes = 64 << 20
	usedBytes, _ := b.content.measureSpace()
	stat, _ := statAt(int(b.content.Fd()), "") // a zero time discards the content
	if usedBytes > 2*liveBytes+minWasteBytes || stat.changeTime < b.bootTime || b.isUntrusted {
		_ = b.content.Truncate(0)  // checksums protect what remains
		_ = b.content.Chmod(0o600) // otherwise the next start discards it again
		b.attemptedSize, b.isPrepared, b.isUntrusted = 0, false, false
	}
}

// logSize logs the size of the baseline, and its largest directories if it is large.
func (b *baseline) logSize() {
	var entryCount, totalBytes int64
	var root, dir string
	bytesByDir := map[string]int64{}
	for reader := b.current.readEntries(); reader.next != nil; entryCount++ {
		e := reader.advance()
		if e.depth == 0 {
			root = e.name
		}
		if e.depth <= 1 {
			dir = root
		}
		if e.depth == 1 && e.isDir() {
			dir = filepath.Join(root, e.name)
		}
		if e.isRegular() {
			totalBytes += e.size
			bytesByDir[dir] += e.size
		}
	}
	attrs := []any{"path", b.path, "file_count", entryCount, "size_mib", totalBytes >> 20}
	if totalBytes >= largeBaselineBytes {
		largestDirs := slices.SortedFunc(maps.Keys(bytesByDir), func(x, y string) int { return cmp.Compare(bytesByDir[y], bytesByDir[x]) })
		attrs = append(attrs, "largest_directories", largestDirs[:min(len(largestDirs), 5)], "hint", "a path in ONEJOB_CLEAN_KEEP is neither copied nor rolled back")
	}
	b.log.Info("recorded the rollback baseline", attrs...)
}

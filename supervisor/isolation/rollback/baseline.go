package rollback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/retry"
)

const (
	// heartbeatInterval is how often an open span's end is written, so that it is known after a kill.
	heartbeatInterval = 2 * time.Second
	// heartbeatGrace is how long after its last heartbeat a killed span may have changed files.
	heartbeatGrace = 10 * time.Second
	// maxWritebackDelay is how stale the last heartbeat on disk can be after a crash of the host.
	maxWritebackDelay = 5 * time.Minute
)

var errBaselineLost = errors.New("its baseline is missing or corrupt")

// environment is what a baseline needs from the container.
type environment struct {
	log *slog.Logger
	// buildRules is called before each pass, because mounts and the symlinks to secrets change.
	buildRules       func(*baseline) (rule, error)
	isLockedByOthers func(dir string) bool
	// runAsRoot runs a command through sudo.
	runAsRoot func(ctx context.Context, name string, args ...string) error
	// bootTime is when the host started. A span that is open and older ended in a crash or a kill.
	bootTime int64
	// containerStartedAt is when PID 1 started, rounded down to 10 ms.
	containerStartedAt int64
	// progress counts the entries that passes have visited.
	progress *atomic.Int64
}

// baseline is the state to which one mount, or one directory on a volume, is rolled back. Its methods must not be
// called concurrently.
type baseline struct {
	target
	store
	environment
	// roots are the sorted paths in scope. While it is nil, they are those of the manifest.
	roots []string
	// isPreexisting reports whether the initial scan takes a name in a root out of scope for ever.
	isPreexisting func(name string) bool
	// isBackgroundCopy is true at a container's first start, when a restart may never happen.
	isBackgroundCopy bool
	// isPrepared is true once this process has captured the baseline and copied its content.
	isPrepared bool
	// legacyRecordPaths are deleted once the baseline that replaces them is saved.
	legacyRecordPaths []string
	// attemptedSize is the offset below which this process has tried to fill every slot.
	attemptedSize           int64
	stopHeartbeat, stopCopy func()
}

func newBaseline(t target, env environment) *baseline {
	return &baseline{
		target: t, environment: env, store: store{dir: t.storeDir, isTemporary: t.isMemoryBacked},
		isPreexisting: func(string) bool { return false }, stopHeartbeat: func() {}, stopCopy: func() {},
	}
}

// open loads the saved baseline, or creates an empty one if no span has run yet.
func (b *baseline) open() error {
	if b.isTemporary || b.dir == "" {
		return b.create()
	}
	err := b.load()
	if err == nil {
		return nil
	}
	if slices.ContainsFunc(b.markerDirs, func(dir string) bool { return fsutil.Exists(filepath.Join(dir, markerName)) }) {
		return fmt.Errorf("%w: %w", errBaselineLost, err)
	}
	return b.create()
}

// isEmpty reports whether the initial scan has yet to complete.
func (b *baseline) isEmpty() bool { return !b.current.IsInitialized }

// scan replaces the manifest with one in which the changes that a selects are dirty, and all others are adopted.
// update edits the header of the new manifest.
func (b *baseline) scan(ctx context.Context, a attribution, update func(*header)) error {
	b.stopHeartbeat()
	b.stopCopy()
	rules, err := b.buildRules(b)
	if err != nil {
		return err
	}
	a.isShared = b.isShared
	a.isVolume = b.kind != containerStorage
	a.keepsMovedFiles = b.kind == workspaceVolume
	s := &scanner{ctx: ctx, baseline: b, attribution: a, cursor: newCursor(true), reader: b.current.readEntries(), isInitial: b.isEmpty()}
	return b.replaceManifest(func(writer entryWriter, next *header) error {
		s.writer, s.header = writer, next
		next.IsInitialized = true
		update(next)
		return s.scanRoots(rules)
	})
}

// capture adopts the changes that were made while no span was open, and copies their content.
func (b *baseline) capture(ctx context.Context) error {
	return b.scanAndCopy(ctx, attribution{}, func(*header) {})
}

func (b *baseline) scanAndCopy(ctx context.Context, a attribution, update func(*header)) error {
	firstNewOffset := b.current.ContentSize
	if err := b.scan(ctx, a, update); err != nil {
		return err
	}
	if b.saveErr != nil && !b.isTemporary {
		b.log.Warn("cannot save the rollback baseline", "path", b.dir, "error", b.saveErr, "hint", "free some disk space, or a restart may exit with 64")
	}
	for ; b.saveErr == nil && len(b.legacyRecordPaths) > 0; b.legacyRecordPaths = b.legacyRecordPaths[1:] {
		_ = os.Remove(b.legacyRecordPaths[0]) // the manifest takes precedence over a record that remains
	}
	return b.copyContent(ctx, firstNewOffset)
}

// openSpan records that s has run since startedAt. s.IsCaptured is true if capture has just been called. Otherwise,
// call captureSpan next.
func (b *baseline) openSpan(s span, startedAt time.Time) {
	b.writeMarkers()
	b.updateHeader(func(h *header, now int64) {
		opened := s
		opened.StartedAt = now - int64(time.Since(startedAt))
		opened.IsCaptured = s.IsCaptured && h == &b.current.header
		if earlier := h.Span; earlier.exists() { // its dirty paths could not be saved
			opened.StartedAt, opened.IsCaptured = earlier.StartedAt, earlier.IsCaptured
			opened.CanChangeUser = s.CanChangeUser || earlier.CanChangeUser || earlier.UID != s.UID
		}
		opened.EndedAt, opened.IsOpen = now, true
		h.Span = opened
	})
	if s.IsCaptured && b.saved != nil {
		_ = b.saved.file.Sync() // a full disk must not stop the hook
	}
}

// captureSpan is capture for a span that has just been opened, and whose process has already run for a moment.
// If it fails, markDirty falls back to timestamps.
func (b *baseline) captureSpan(ctx context.Context) error {
	a := attribution{span: b.current.Span, mode: atSpanStart}
	return b.scanAndCopy(ctx, a, func(h *header) { h.Span.IsCaptured = true })
}

// startHeartbeat extends the open span until closeSpan or the next scan.
func (b *baseline) startHeartbeat() {
	b.stopHeartbeat = runInBackground(func(ctx context.Context) {
		for retry.Sleep(ctx, heartbeatInterval) == nil {
			b.updateHeader(func(h *header, now int64) { h.Span.EndedAt = now })
		}
	})
}

// closeSpan records the end of the open span, which is enough for a later markDirty to go by timestamps.
func (b *baseline) closeSpan(hasDaemon bool) {
	b.stopHeartbeat()
	b.writeMarkers()
	b.updateHeader(func(h *header, now int64) {
		h.Span.EndedAt, h.Span.IsOpen = now, false
		h.FinishedAt, h.HasDaemon = now, h.HasDaemon || hasDaemon
	})
}

// markDirty marks the changes of the header's span, and clears it. isImmediate is true if the span has just been closed.
// Without a span, it only adopts changes.
func (b *baseline) markDirty(ctx context.Context, isImmediate, keepsDaemon bool) error {
	if b.isEmpty() {
		return errBaselineLost
	}
	a := attribution{span: b.current.Span}
	if b.kind == containerStorage && b.containerStartedAt > a.EndedAt {
		a.restartedAt = b.containerStartedAt
	}
	if a.IsOpen {
		a.EndedAt = max(a.EndedAt+int64(heartbeatGrace), min(b.bootTime, a.EndedAt+int64(maxWritebackDelay)))
	}
	if isImmediate && a.IsCaptured {
		a.mode = atSpanEnd
	}
	return b.scan(ctx, a, func(h *header) {
		h.Span, h.FinishedAt, h.HasDaemon = span{}, max(h.FinishedAt, a.EndedAt), h.HasDaemon && keepsDaemon
	})
}

// finishRun records the time after which a write to a dirty path is the operator's.
func (b *baseline) finishRun() {
	b.updateHeader(func(h *header, now int64) { h.FinishedAt = now })
}

// writeMarkers creates several markers, because a job can delete the manifest together with any one of them.
func (b *baseline) writeMarkers() {
	for _, dir := range b.markerDirs {
		createMarker(filepath.Join(dir, markerName))
	}
}

// createMarker creates an empty file, unless path exists or cannot be created.
func createMarker(path string) {
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_ = file.Close() // it is empty
	}
}

// isInUseElsewhere reports whether a job on another machine sends heartbeats, on a volume that does not share its locks.
func (b *baseline) isInUseElsewhere(ctx context.Context) bool {
	s := b.current.Span
	if !s.IsOpen || isOnLocalFileSystem(b.path) || time.Since(time.Unix(0, s.EndedAt)) > time.Minute || retry.Sleep(ctx, 2*heartbeatInterval) != nil {
		return false
	}
	file, _, err := openOwnedFile(filepath.Join(b.dir, manifestName)) // a network volume caches an open file
	defer func() { _ = file.Close() }()
	latest := manifest{file: file}
	return cmp.Or(err, latest.readHeader()) == nil && latest.header != b.current.header
}

func (b *baseline) close() {
	b.stopHeartbeat()
	b.stopCopy()
	b.closeFiles()
}

// runInBackground calls fn in a new goroutine. stop cancels its context, and waits until it has returned.
func runInBackground(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func getBootTime() int64 {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every supported kernel has this clock
	return time.Now().UnixNano() - uptime.Nano()
}

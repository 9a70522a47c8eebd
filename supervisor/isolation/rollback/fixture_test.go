package rollback

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

// fixture is a baseline of a temporary directory. No unit test creates a Cleaner, whose scope is the whole container.
type fixture struct {
	t *testing.T
	*baseline
	root, storeDir string
	kind           targetKind
	// keptPaths are excluded, as by ONEJOB_CLEAN_KEEP.
	keptPaths []string
	bootTime  int64
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFixture runs script in a new root under dir.
func newFixture(t *testing.T, dir, script string) *fixture {
	dir = fsutil.RealPath(dir)
	f := &fixture{t: t, root: dir + "/root", storeDir: dir + "/store"}
	must(t, errors.Join(os.Mkdir(f.root, 0o755), os.Mkdir(dir+"/markers", 0o755)))
	t.Cleanup(func() {
		if f.baseline != nil {
			f.close()
		}
		_ = fsutil.RemoveTree(f.root) // t.TempDir cannot remove a read-only directory
	})
	f.runScript(script)
	return f
}

func (f *fixture) runScript(script string) {
	f.t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = f.root
	if output, err := command.CombinedOutput(); err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// reopen replaces the baseline as a new process does.
func (f *fixture) reopen() error {
	if f.baseline != nil {
		f.close()
	}
	t := target{path: f.root, kind: f.kind, storeDir: f.storeDir, markerDirs: []string{filepath.Dir(f.root) + "/markers"}}
	f.baseline = newBaseline(t, environment{
		log:              slog.New(slog.DiscardHandler),
		buildRules:       f.buildTestRules,
		isLockedByOthers: fsutil.IsLocked,
		runAsRoot:        func(context.Context, string, ...string) error { return fs.ErrPermission },
		bootTime:         f.bootTime,
		progress:         new(atomic.Int64),
	})
	f.roots = []string{f.root}
	return f.open()
}

func (f *fixture) buildTestRules(*baseline) (rule, error) {
	mounts, err := fsutil.ReadMounts()
	rules := &ruleNode{}
	for _, path := range append(listMountExclusions(mounts, f.root), f.keptPaths...) {
		rules.add(path, ruleExclude)
	}
	return rule{node: rules}, err
}

// restart does what the start of a process does.
func (f *fixture) restart(ctx context.Context) error {
	if err := f.reopen(); err != nil {
		return err
	}
	if !f.isEmpty() {
		if err := f.markDirty(ctx, false, false); err != nil {
			return err
		}
		if _, err := f.restore(ctx); err != nil {
			return err
		}
	}
	return f.capture(ctx)
}

func (f *fixture) beginJob() {
	f.t.Helper()
	waitForClockTick()
	f.openSpan(span{UID: int64(os.Geteuid())}, time.Now())
	must(f.t, f.captureSpan(f.t.Context()))
	waitForClockTick()
}

func (f *fixture) endJob() {
	f.t.Helper()
	f.closeSpan(false)
	must(f.t, f.markDirty(f.t.Context(), true, false))
	f.finishRun()
	waitForClockTick()
}

// runJob starts a process, and runs script as its job.
func (f *fixture) runJob(script string) {
	f.t.Helper()
	must(f.t, f.restart(f.t.Context()))
	f.beginJob()
	f.runScript(script)
	f.endJob()
}

// waitForClockTick returns once the coarse clock, which file times can come from, has passed the current time.
func waitForClockTick() {
	deadline := time.Now().Add(time.Millisecond).UnixNano()
	for now := (unix.Timespec{}); now.Nano() <= deadline; time.Sleep(time.Millisecond) {
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every supported kernel has this clock
	}
}

// fileState is what the contract restores.
type fileState struct {
	mode    fs.FileMode
	content string
	modTime int64
}

// readState returns the attributes of path even if its content is unreadable.
func readState(path string) (fileState, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return fileState{}, err
	}
	state := fileState{mode: info.Mode(), modTime: info.ModTime().UnixNano()}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		state.content, err = os.Readlink(path)
	case 0:
		var data []byte
		data, err = os.ReadFile(path)
		state.content = fmt.Sprintf("%d bytes, CRC %x", len(data), crc32.ChecksumIEEE(data))
	}
	return state, err
}

// readTree maps each path under the root to its state. An unreadable file or directory has only its attributes.
func (f *fixture) readTree() map[string]fileState {
	tree := map[string]fileState{}
	_ = filepath.WalkDir(f.root, func(path string, _ fs.DirEntry, _ error) error {
		if state, _ := readState(path); state != (fileState{}) && !strings.HasPrefix(filepath.Base(path), internalPrefix) {
			tree[path] = state
		}
		return nil
	})
	return tree
}

func (f *fixture) assertTree(expected map[string]fileState) {
	f.t.Helper()
	actual := f.readTree()
	for path, state := range expected {
		if actual[path] != state {
			f.t.Errorf("%s: got %+v, want %+v", path, actual[path], state)
		}
		delete(actual, path)
	}
	for path := range actual {
		f.t.Errorf("%s should not exist", path)
	}
}

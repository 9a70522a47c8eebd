package rollback

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestContractHoldsForRandomHistories")
	seedCount = flag.Uint64("seeds", 60, "the number of seeds to run")
)

const namespaceVariable = "TEST_ROLLBACK_IN_NAMESPACE"

// runInNamespace runs the calling test again as an unprivileged user who can mount a tmpfs, and reports whether the
// caller is that second process.
func runInNamespace(t *testing.T) bool {
	if os.Getenv(namespaceVariable) != "" {
		return true
	}
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m", fmt.Sprint("-seed=", *firstSeed), fmt.Sprint("-seeds=", *seedCount))
	command.Env = append(os.Environ(), namespaceVariable+"=1")
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1001, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1001, HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
	}
	output, err := command.CombinedOutput()
	if _, hasRun := errors.AsType[*exec.ExitError](err); err != nil && !hasRun && os.Getenv("TEST_REQUIRE_ALL") != "1" {
		t.Skipf("user namespaces are not available: %v", err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

// simulation is one random history of a container, on its own small tmpfs.
type simulation struct {
	*fixture
	*rand.Rand
	// expected is the tree that the next job must find.
	expected map[string]fileState
	// isExternal has the paths that the operator wrote, or that are out of scope. A difference there breaks rule 3.
	isExternal map[string]bool
	// externalDirs are mounted or kept. Jobs write into them, but do not move them.
	externalDirs []string
	// isStoreDamaged stays true, because a corrupt copy matters only once a job changes its file.
	isStoreDamaged bool
	history        []string
}

func TestContractHoldsForRandomHistories(t *testing.T) {
	if !runInNamespace(t) {
		return
	}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, seed)
			for round := 0; round < 6 && s.runRound(); round++ {
			}
		})
	}
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	dir := t.TempDir()
	mountTmpfs(t, dir)
	s := &simulation{fixture: newFixture(t, dir, "mkdir -p a/mount b/kept"), Rand: rand.New(rand.NewPCG(seed, 0)), isExternal: map[string]bool{}}
	if s.IntN(2) == 0 {
		mountTmpfs(t, s.root+"/a/mount")
		s.externalDirs = append(s.externalDirs, s.root+"/a/mount")
	}
	if s.IntN(2) == 0 {
		s.keptPaths = []string{s.root + "/b/kept"}
		s.externalDirs = append(s.externalDirs, s.keptPaths...)
	}
	s.changeFiles("image", 40, false)
	must(t, s.restart(t.Context()))
	return s
}

func mountTmpfs(t *testing.T, dir string) {
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=8m,mode=755"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *simulation) record(format string, args ...any) {
	s.history = append(s.history, strings.ReplaceAll(fmt.Sprintf(format, args...), s.root, ""))
}

func (s *simulation) fail(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s\nhistory:\n%s", fmt.Sprintf(format, args...), strings.Join(s.history, "\n"))
}

// pickPaths returns an existing path that may be moved or deleted, and a name in an existing directory.
func (s *simulation) pickPaths() (existing, other string) {
	tree := s.readTree()
	paths := slices.Sorted(maps.Keys(tree))
	dirs := slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !tree[path].mode.IsDir() })
	other = filepath.Join(pick(s, dirs...), pick(s, "a", "b", "c", ".npmrc", "with space", "odd\n\xff", "z"))
	paths = slices.DeleteFunc(paths, s.leadsToExternalDir)
	return pick(s, append(paths, s.root+"/missing")...), other
}

func (s *simulation) leadsToExternalDir(path string) bool {
	return path == s.root || slices.ContainsFunc(s.externalDirs, func(dir string) bool { return fsutil.IsWithin(dir, path) })
}

func (s *simulation) isInExternalDir(path string) bool {
	return slices.ContainsFunc(s.externalDirs, func(dir string) bool { return fsutil.IsWithin(path, dir) })
}

func (s *simulation) makeContent(size int) []byte {
	content := make([]byte, size)
	for i := range content {
		content[i] = byte(s.Uint32())
	}
	return content
}

// changeFiles makes count random changes. Many fail, as for lack of permission, and then change nothing.
func (s *simulation) changeFiles(actor string, count int, isJob bool) {
	for range count {
		existing, other := s.pickPaths()
		state, _ := readState(existing)
		otherState, _ := readState(other)
		isSameScope := s.isInExternalDir(existing) == s.isInExternalDir(other) && !s.leadsToExternalDir(other)
		var err error
		operation := pick(s, "write", "write", "write", "mkdir", "mkdir", "symlink", "fifo", "append", "disguise", "chmod", "touch", "remove", "rename", "link")
		switch {
		case operation == "write" && otherState.mode.IsRegular():
			err = os.WriteFile(other, s.makeContent(pick(s, 0, 10, 10, 5000, 70000)), 0o644)
		case operation == "mkdir":
			err = os.Mkdir(other, 0o755)
		case operation == "symlink":
			err = os.Symlink(pick(s, existing, s.storeDir, s.root+"/a/mount", "dangling"), other)
		case operation == "fifo" && isJob:
			err = unix.Mkfifo(other, 0o644)
		case operation == "append" && state.mode.IsRegular():
			data, _ := os.ReadFile(existing)
			err = os.WriteFile(existing, append(data, s.makeContent(5)...), 0o644)
		case operation == "disguise" && state.mode.IsRegular(): // the size and the mtime stay the same
			data, _ := os.ReadFile(existing)
			err = errors.Join(os.WriteFile(existing, s.makeContent(len(data)), 0o644), setModTime(unix.AT_FDCWD, existing, state.modTime))
		case operation == "chmod" && state.mode.Type() != fs.ModeSymlink:
			mode := pick[fs.FileMode](s, 0o755, 0o555, 0o700, 0o777)
			if isJob && !s.isInExternalDir(existing) {
				mode = pick(s, mode, 0, 0o600)
			}
			err = os.Chmod(existing, mode)
		case operation == "touch":
			err = setModTime(unix.AT_FDCWD, existing, time.Now().AddDate(-1-s.IntN(20), 0, 0).UnixNano())
		case operation == "remove":
			err = fsutil.RemoveTree(existing)
		case operation == "rename" && isSameScope:
			err = unix.Rename(existing, other)
		case operation == "link" && isSameScope && isJob && !s.isInExternalDir(other):
			err = os.Link(existing, other)
		default:
			continue
		}
		s.record("%s: %s %q %q: %v", actor, operation, existing, other, err)
	}
}

// runRound runs one job and the rollback that follows it. It reports whether the container accepts another job.
func (s *simulation) runRound() bool {
	before := s.readTree()
	s.changeFiles("operator while idle", s.IntN(6), false)
	s.expected = s.readTree()
	for path, state := range s.expected {
		s.isExternal[path] = state != before[path] && !state.mode.IsDir()
	}
	s.beginJob()
	s.changeFiles("job", s.IntN(25), true)
	if s.IntN(5) == 0 {
		s.record("job: fills the disk")
		_ = os.WriteFile(s.root+"/filler", make([]byte, 8<<20), 0o644) // it fails with ENOSPC
	}
	isStoreDeleted := s.IntN(8) == 0
	if isStoreDeleted {
		s.record("job: deletes the baseline")
		must(s.t, os.RemoveAll(s.storeDir))
	}
	s.expectExternalDirsUnchanged()

	ending := pick(s, "repeat", "repeat", "exit", "exit", "kill", "kill before the scan", "host crash")
	s.record("the run ends: %s", ending)
	s.endRun(ending)
	canFail := isStoreDeleted && ending != "repeat" && !s.isLinked(s.current.file, manifestName)
	var err error
	beforeRestart := s.readTree()
	if ending == "repeat" {
		_, err = s.restore(s.t.Context())
	} else {
		if ending != "kill" { // for heartbeatGrace after a kill, the changes of the job's user count as the job's
			s.copyFilesIn()
		}
		s.damageStore()
		beforeRestart = s.readTree()
		if s.IntN(4) == 0 && !fsutil.Exists(s.root+"/filler") {
			s.record("the restart is interrupted")
			_ = s.restart(&expiringContext{Context: s.t.Context(), remainingChecks: s.IntN(400)})
		}
		err = s.restart(s.t.Context())
	}
	canFail = canFail || s.isStoreDamaged
	if err != nil && !canFail {
		s.fail("rule 1: the rollback failed with an intact baseline: %v", err)
	}
	if err != nil && !maps.Equal(s.readTree(), beforeRestart) {
		s.fail("rule 2: a rollback that failed with %q has changed files", err)
	}
	if err == nil {
		s.verifyTree(canFail)
	}
	return err == nil
}

func (s *simulation) expectExternalDirsUnchanged() {
	maps.DeleteFunc(s.expected, func(path string, _ fileState) bool { return s.isInExternalDir(path) })
	for path, state := range s.readTree() {
		if s.isInExternalDir(path) {
			s.expected[path], s.isExternal[path] = state, true
		}
	}
}

func (s *simulation) endRun(ending string) {
	switch ending {
	case "repeat", "exit":
		s.endJob()
	case "kill before the scan":
		s.closeSpan(false)
	case "host crash": // no heartbeat has reached the disk
		s.updateHeader(func(h *header, _ int64) { h.Span.EndedAt = h.Span.StartedAt - int64(heartbeatGrace) })
		s.writeMarkers()
		s.bootTime = time.Now().UnixNano()
	default:
		s.writeMarkers()
	}
	waitForClockTick()
}

// copyFilesIn writes files as "docker cp" does, also over the job's files and into the job's directories.
func (s *simulation) copyFilesIn() {
	for range s.IntN(4) {
		_, path := s.pickPaths()
		tree := s.readTree()
		changedPaths := slices.DeleteFunc(slices.Sorted(maps.Keys(tree)), func(path string) bool { return tree[path] == s.expected[path] || tree[path].mode.IsDir() })
		if len(changedPaths) > 0 && s.IntN(2) == 0 {
			path = pick(s, changedPaths...)
		}
		hasTypeConflict := s.expected[path].mode.IsDir()
		for dir := filepath.Dir(path); dir != s.root; dir = filepath.Dir(dir) {
			state, isInBaseline := s.expected[dir]
			actual, _ := readState(dir)
			hasTypeConflict = hasTypeConflict || isInBaseline && !state.mode.IsDir() || actual.mode.Perm()&0o500 != 0o500
		}
		if hasTypeConflict || os.WriteFile(s.root+"/.onejob-incoming", s.makeContent(20), 0o644) != nil || unix.Rename(s.root+"/.onejob-incoming", path) != nil {
			continue
		}
		s.record("operator while stopped: writes %q", path)
		s.expected[path], _ = readState(path)
		s.isExternal[path] = true
		for dir := filepath.Dir(path); fsutil.IsWithin(dir, s.root); dir = filepath.Dir(dir) {
			state, isInBaseline := s.expected[dir]
			if !isInBaseline {
				state, _ = readState(dir)
			}
			s.expected[dir] = fileState{mode: state.mode}
		}
	}
	s.expected[s.root] = fileState{mode: s.expected[s.root].mode}
}

// damageStore sometimes damages a file of the baseline.
func (s *simulation) damageStore() {
	path := filepath.Join(s.storeDir, pick(s, manifestName, contentName))
	data, err := os.ReadFile(path)
	if s.IntN(6) != 0 || err != nil || len(data) == 0 {
		return
	}
	s.isStoreDamaged = true
	damage := pick(s, "deleted", "truncated", "corrupt")
	s.record("%s is %s", filepath.Base(path), damage)
	switch damage {
	case "deleted":
		must(s.t, os.Remove(path))
	case "truncated":
		must(s.t, os.Truncate(path, s.Int64N(int64(len(data)))))
	default:
		for i := s.IntN(len(data)); i < len(data); i += 17 {
			data[i]++
		}
		_ = os.WriteFile(path, data, 0o600) // a full disk truncates it instead
	}
}

// verifyTree compares the tree that the next job finds with s.expected.
func (s *simulation) verifyTree(isBaselineDamaged bool) {
	s.t.Helper()
	actual := s.readTree()
	for _, path := range slices.Sorted(maps.Keys(actual)) {
		if _, isExpected := s.expected[path]; !isExpected {
			s.expected[path] = fileState{}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.expected)) {
		got, want := actual[path], s.expected[path]
		if want.mode.IsDir() && want.modTime == 0 { // the operator has changed it
			got.modTime = 0
		}
		switch {
		case got == want:
		case isBaselineDamaged:
			s.fail("rule 2: a job is accepted after an incomplete rollback: %q is %+v, want %+v", path, got, want)
		case s.isExternal[path]:
			s.fail("rule 3: a change that no job made is lost: %q is %+v, want %+v", path, got, want)
		default:
			s.fail("rule 1: the rollback is not exact: %q is %+v, want %+v", path, got, want)
		}
	}
}

// expiringContext is cancelled after a number of calls to Err, which interrupts a pass at a reproducible entry.
type expiringContext struct {
	context.Context
	remainingChecks int
}

func (c *expiringContext) Err() error {
	if c.remainingChecks--; c.remainingChecks < 0 {
		return context.Canceled
	}
	return nil
}

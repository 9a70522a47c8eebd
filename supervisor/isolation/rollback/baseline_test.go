package rollback

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"onejob/supervisor/linux/fsutil"
)

func TestRestoreRevertsEveryKindOfChange(t *testing.T) {
	const image = `mkdir -p dir/sub frozen; echo 1 | tee file dir/sub/file >frozen/file; ln -s file link; mkfifo fifo; chmod 555 frozen`
	for name, script := range map[string]string{
		"created":             "mkdir -p new/a; touch new/a/file dir/new; chmod 0 new/a",
		"deleted":             "chmod u+w frozen; rm -rf dir frozen file link fifo",
		"same size and mtime": "cp -p file old; echo 2 1<>file; touch -r old file; rm old",
		"modes":               "chmod 0 file dir/sub dir; chmod 777 frozen",
		"types":               "rm -r dir file; touch dir; mkdir -p file/sub; ln -sfn /nowhere link",
		"symlink to outside":  "rm -r dir; ln -s ../store dir",
		"renamed":             "mv dir/sub moved; mv dir moved/dir",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, t.TempDir(), image)
			waitForClockTick()
			expected := f.readTree()
			for range 2 {
				f.runJob(script)
				must(t, f.restart(t.Context()))
				f.assertTree(expected)
			}
		})
	}
}

func TestNewHardLinkIsNotAChangeOfTheOriginal(t *testing.T) {
	f := newFixture(t, t.TempDir(), "echo 1 >file")
	f.runJob("ln file link")
	result, err := f.restore(t.Context())
	if err != nil || result.removedCount != 1 || result.restoredCount != 0 {
		t.Errorf("got %+v and %v", result, err)
	}
}

func TestChangeBeforeTheWorkerIsSuspendedIsNotAdopted(t *testing.T) {
	f := newFixture(t, t.TempDir(), "echo 1 | tee changed >deleted")
	must(t, f.restart(t.Context()))
	expected := f.readTree()
	waitForClockTick()
	startedAt := time.Now()
	waitForClockTick()
	f.runScript("echo 2 | tee changed >created; rm deleted")
	f.openSpan(span{UID: int64(os.Geteuid())}, startedAt)
	f.current.Span.EndedAt += int64(workerStartupTime) // the worker was detected late
	must(t, f.captureSpan(t.Context()))
	f.endJob()
	must(t, f.restart(t.Context()))
	f.assertTree(expected)
}

func TestCancelledCaptureFallsBackToTimestamps(t *testing.T) {
	for script, expectedErr := range map[string]error{"touch created": nil, "echo job >>operator": errNoCopy} {
		f := newFixture(t, t.TempDir(), ":")
		must(t, f.restart(t.Context()))
		f.runScript("echo 1 >operator")
		waitForClockTick()
		f.openSpan(span{UID: int64(os.Geteuid())}, time.Now())
		if f.captureSpan(&expiringContext{Context: t.Context()}) == nil {
			t.Fatal("the capture was not cancelled")
		}
		waitForClockTick()
		f.runScript(script)
		f.endJob()
		if err := f.restart(t.Context()); !errors.Is(err, expectedErr) {
			t.Errorf("%s: got %v, want %v", script, err, expectedErr)
		}
		f.runScript("[ -e operator ]; [ ! -e created ]")
	}
}

func TestPathThatIsNoLongerKeptIsNotDeleted(t *testing.T) {
	f := newFixture(t, t.TempDir(), "mkdir cache")
	f.keptPaths = []string{f.root + "/cache"}
	must(t, f.restart(t.Context()))
	f.beginJob()
	f.runScript("touch cache/jar")
	f.keptPaths = nil
	must(t, f.restart(t.Context())) // after a kill
	f.runScript("[ -e cache/jar ]")
}

func TestDeepTreeIsRestored(t *testing.T) {
	const descend = `for _ in 1 2 3; do mkdir -p $d; cd -P $d; done; ` // the path is longer than PATH_MAX
	prefix := "d=" + strings.Repeat("dir/", 500) + "; "
	f := newFixture(t, t.TempDir(), prefix+descend+"echo 1 >file")
	f.runJob(prefix + "rm -r dir; mkdir new; cd new; " + descend)
	must(t, f.restart(t.Context()))
	f.runScript(`[ "$(ls)" = dir ]; [ "$(find . -name file -execdir cat {} +)" = 1 ]`)
}

func TestBackgroundCopyTakesTheSmallestFilesFirst(t *testing.T) {
	f := newFixture(t, t.TempDir(), "truncate -s 2G a-large; echo 1 >z-small")
	must(t, f.reopen())
	f.isBackgroundCopy = true
	must(t, f.capture(t.Context()))
	f.stopCopy()
	for reader := f.current.readEntries(); reader.next != nil; {
		if e := reader.advance(); e.isRegular() && f.content.hasCopy(e) != (e.name == "z-small") {
			t.Errorf("%s: hasCopy is %v", e.name, f.content.hasCopy(e))
		}
	}
}

func TestContentOfReplacedFilesIsDiscarded(t *testing.T) {
	f := newFixture(t, t.TempDir(), ":")
	for range 12 {
		f.runScript("head -c 10M /dev/zero >file")
		must(t, f.restart(t.Context()))
	}
	if usedBytes, _ := f.content.measureSpace(); usedBytes > 100<<20 {
		t.Errorf("the content file takes %d MiB", usedBytes>>20)
	}
}

func TestRuleAppliesToEverythingUnderItsPath(t *testing.T) {
	rules := &ruleNode{}
	rules.add("/home/cache", ruleExclude)
	rules.addPattern("/agent/bin.[0-9]*", ruleAdopt)
	rules.add("/agent/bin.1", rulePackage)
	for path, expected := range map[string]int{
		"/home": 0, "/home/cache": ruleExclude, "/home/cache/a/b": ruleExclude, "/home/cache2": 0,
		"/agent/bin": 0, "/agent/bin.2/file": ruleAdopt, "/agent/bin.1": rulePackage,
	} {
		if got := (rule{node: rules}).lookUp(path).flags; got != expected {
			t.Errorf("%s: got flags %b, want %b", path, got, expected)
		}
	}
}

func TestDirectoryThatIsMountedElsewhereIsExcluded(t *testing.T) {
	mounts := fsutil.Mounts{}
	for path, mount := range map[string]mountinfo.Info{
		"/":                    {Minor: 1, Root: "/"},
		"/test-agent":          {Minor: 2, Root: "/volumes/agent"},
		"/test-agent/mounted":  {Minor: 3, Root: "/"},
		"/test-home/.m2":       {Minor: 2, Root: "/volumes/agent/m2"},
		"/test-other":          {Minor: 2, Root: "/volumes/other"},
		"/test-another-device": {Minor: 4, Root: "/volumes/agent/bin"},
	} {
		mounts[path] = &mount
	}
	got := slices.Compact(slices.Sorted(slices.Values(listMountExclusions(mounts, "/test-agent"))))
	if want := "[/test-agent/m2 /test-agent/mounted]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFilesOfOtherUsersBelongToASpanOnlyIfItCanChangeUser(t *testing.T) {
	foreignFile := fileStat{uid: 0, birthTime: 20, changeTime: 20}
	for _, test := range []struct {
		canChangeUser, isShared, isInCreatedDir, expected bool
	}{
		{expected: false},
		{canChangeUser: true, expected: true},
		{isInCreatedDir: true, expected: true},
		{canChangeUser: true, isShared: true, isInCreatedDir: true, expected: false},
	} {
		a := attribution{StartedAt: 10, UID: 1001, IsCaptured: true, CanChangeUser: test.canChangeUser, mode: atSpanEnd, isShared: test.isShared}
		if got := a.isCreation(foreignFile, parentState{isCreated: test.isInCreatedDir}); got != test.expected {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

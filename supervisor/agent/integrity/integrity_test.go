package integrity

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTestChecker returns a checker, a directory with the file lib/listener, and a time after its creation.
func newTestChecker(t *testing.T) (checker *IntegrityChecker, binDir string, verifiedAt time.Time) {
	t.Helper()
	user, err := privilege.ResolveUser("")
	must(t, err)
	binDir = filepath.Join(fsutil.RealPath(t.TempDir()), "bin")
	must(t, os.MkdirAll(binDir+"/lib", 0o755))
	must(t, os.WriteFile(binDir+"/lib/listener", nil, 0o755))
	stat, err := fsutil.Stat(binDir + "/lib/listener")
	must(t, err)
	// File times come from a coarse clock, so wait for its next tick.
	for probe := stat; !probe.ChangeTime.After(stat.ChangeTime); {
		must(t, os.WriteFile(binDir+".probe", []byte("x"), 0o644))
		probe, err = fsutil.Stat(binDir + ".probe")
		must(t, err)
	}
	return New(Config{Layout: &layout.Layout{User: user}}), binDir, stat.ChangeTime
}

func TestFindModifiedFileDetectsChangeWithForgedModTime(t *testing.T) {
	checker, binDir, verifiedAt := newTestChecker(t)
	if path := checker.findModifiedFile(binDir, verifiedAt); path != "" {
		t.Fatalf("%s counts as modified before any change", path)
	}
	listener := binDir + "/lib/listener"
	must(t, os.WriteFile(listener, []byte("modified"), 0o755))
	must(t, os.Chtimes(listener, time.Time{}, verifiedAt.Add(-time.Hour)))
	if path := checker.findModifiedFile(binDir, verifiedAt); path != listener {
		t.Errorf("got %q, want %q", path, listener)
	}
}

func TestFindModifiedFileDetectsNewSymlinkToUnmodifiedFiles(t *testing.T) {
	checker, binDir, verifiedAt := newTestChecker(t)
	symlink := binDir + ".link"
	must(t, os.Symlink(binDir, symlink))
	if path := checker.findModifiedFile(symlink, verifiedAt); path != symlink {
		t.Errorf("got %q, want %q", path, symlink)
	}
}

func TestInheritStateTrustsInstalledAgentUntilItsJobStarts(t *testing.T) {
	previous, next := New(Config{}), New(Config{})
	jobStartedAt := time.Now()
	previous.RecordJobStart(jobStartedAt)
	next.InheritState(previous)
	if !next.verifiedAt.Equal(previous.verifiedAt) {
		t.Errorf("an agent that was never verified is trusted until %s", next.verifiedAt)
	}
	previous.installedAt.Store(new(jobStartedAt.Add(-time.Minute)))
	next.InheritState(previous)
	if !next.verifiedAt.Equal(jobStartedAt) {
		t.Errorf("verifiedAt = %s, want %s", next.verifiedAt, jobStartedAt)
	}
}

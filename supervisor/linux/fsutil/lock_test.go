package fsutil

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func mustLock(t *testing.T, dir string) Lock {
	t.Helper()
	lock, ok := TryLock(filepath.Join(dir, LockFileName))
	if !ok {
		t.Fatal("TryLock failed on an unlocked directory")
	}
	return lock
}

func TestTryLockIsExclusiveUntilRelease(t *testing.T) {
	dir := t.TempDir()
	if IsLocked(dir) {
		t.Error("a directory without a lock file is locked")
	}
	lock := mustLock(t, dir)
	if _, ok := TryLock(filepath.Join(dir, LockFileName)); ok || !IsLocked(dir) {
		t.Errorf("second TryLock = %t, IsLocked = %t", ok, IsLocked(dir))
	}
	lock.Release()
	mustLock(t, dir).Release()
}

func TestTryLockIgnoresConcurrentIsLocked(t *testing.T) {
	dir := t.TempDir()
	mustLock(t, dir).Release()
	done := make(chan struct{})
	var prober sync.WaitGroup
	defer prober.Wait()
	defer close(done)
	prober.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				IsLocked(dir)
			}
		}
	})
	for range 300 {
		mustLock(t, dir).Release()
	}
}

func TestTryLockSucceedsWhileJobLocksDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		defer lockProbeMutex(dir).Release()
		mustLock(t, dir).Release()
	})
}

func TestTryLockDoesNotFollowSymlink(t *testing.T) {
	dir, otherDir := t.TempDir(), t.TempDir()
	target := filepath.Join(otherDir, "target")
	must(t, os.Symlink(target, filepath.Join(dir, LockFileName)))
	mustLock(t, dir).Release()
	if Exists(target) {
		t.Error("TryLock created the symlink's target")
	}
}

func TestLockSharedAcquiresAfterExclusiveRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		exclusive := mustLock(t, dir)
		shared := LockShared(dir)
		defer shared.Release()
		exclusive.Release()
		time.Sleep(time.Second)
		if !IsLocked(dir) {
			t.Error("the shared lock was not acquired")
		}
	})
}

// synctest.Test fails if a goroutine outlives it.
func TestReleasedSharedLockLeavesNoGoroutine(t *testing.T) {
	dir := t.TempDir()
	exclusive := mustLock(t, dir)
	synctest.Test(t, func(*testing.T) {
		for range 50 {
			LockShared(dir).Release()
		}
		time.Sleep(time.Second)
	})
	exclusive.Release()
	if IsLocked(dir) {
		t.Error("a released shared lock was acquired")
	}
}

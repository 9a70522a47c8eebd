package fsutil

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// LockFileName is the file that a running onejob locks in each directory that it uses. On a network volume, other
// machines would not see a lock on the directory itself.
const LockFileName = ".onejob-lock"

// Lock is an flock(2) lock. It lasts until Release, or until the process exits. The zero value locks nothing.
type Lock struct{ file *os.File }

// TryLock creates path if necessary and locks it exclusively. It returns false only if another process has the lock:
// a full disk, or a file system without locks, must not prevent a start.
func TryLock(path string) (lock Lock, ok bool) {
	const worldWritable = 0o666 // NFS locks only files that are open for writing
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, worldWritable)
	if err == nil {
		_ = file.Chmod(worldWritable) // overrides the umask
	} else if file, err = openLockFile(path); err != nil {
		return Lock{}, true
	}
	defer lockProbeMutex(filepath.Dir(path)).Release()
	lock = Lock{file}
	if lock.wouldBlock(syscall.LOCK_EX) {
		lock.Release()
		return Lock{}, false
	}
	return lock, true
}

// IsLocked reports whether a running onejob has locked dir.
func IsLocked(dir string) bool {
	file, err := openLockFile(filepath.Join(dir, LockFileName))
	if err != nil {
		return false
	}
	defer lockProbeMutex(dir).Release()
	lock := Lock{file}
	defer lock.Release()
	return lock.wouldBlock(syscall.LOCK_EX)
}

// lockProbeMutex locks dir itself, so that TryLock and IsLocked never see the lock that another IsLocked takes in
// order to test it. The wait is bounded, because a job can lock any directory.
func lockProbeMutex(dir string) Lock {
	const maxAttempts = 1000
	file, _ := os.Open(dir) // a nil file locks nothing
	mutex := Lock{file}
	for attempt := 0; attempt < maxAttempts && mutex.wouldBlock(syscall.LOCK_EX); attempt++ {
		time.Sleep(time.Millisecond)
	}
	return mutex
}

// LockShared takes a shared lock on the lock file in dir, if there is one. While another process has the exclusive
// lock, it retries in the background until Release: a blocking flock would keep its thread after that.
func LockShared(dir string) Lock {
	const retryInterval = 20 * time.Millisecond
	file, _ := openLockFile(filepath.Join(dir, LockFileName)) // a nil file locks nothing
	lock := Lock{file}
	if lock.wouldBlock(syscall.LOCK_SH) {
		go func() {
			for lock.wouldBlock(syscall.LOCK_SH) {
				time.Sleep(retryInterval)
			}
		}()
	}
	return lock
}

// DowngradeToShared converts an exclusive lock to a shared one.
func (l Lock) DowngradeToShared() { _ = l.flock(syscall.LOCK_SH | syscall.LOCK_NB) }

// Release unlocks before it closes, because a child shares the descriptor between fork and exec.
func (l Lock) Release() { _ = errors.Join(l.flock(syscall.LOCK_UN), l.file.Close()) }

func openLockFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

// wouldBlock tries to take the lock in mode, and reports whether a conflicting lock prevented that.
func (l Lock) wouldBlock(mode int) bool {
	return errors.Is(l.flock(mode|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// flock is safe to call concurrently with Release.
func (l Lock) flock(operation int) error {
	conn, err := l.file.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := conn.Control(func(fd uintptr) { err = syscall.Flock(int(fd), operation) })
	return errors.Join(controlErr, err)
}

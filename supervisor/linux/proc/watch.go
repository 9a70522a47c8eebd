package proc

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// fallbackPollInterval applies where the kernel or a sandbox lacks pidfds or inotify.
const fallbackPollInterval = 2 * time.Second

// WaitForExit blocks until process pid has exited. It need not be a child.
func WaitForExit(pid int) {
	if !waitOnPidfd(pid) {
		for _, isRunning := readEntry(pid); isRunning; _, isRunning = readEntry(pid) {
			time.Sleep(fallbackPollInterval)
		}
	}
}

// WaitUntilReaped blocks until the exited process pid is no longer a zombie, or until timeout.
func WaitUntilReaped(pid int, timeout time.Duration) {
	for delay := 100 * time.Microsecond; timeout > 0 && unix.Kill(pid, 0) != unix.ESRCH; delay *= 2 {
		time.Sleep(min(delay, timeout))
		timeout -= delay
	}
}

func waitOnPidfd(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		if err != unix.EINTR {
			return err == nil
		}
	}
}

// WatchDir returns a loop that calls onChange whenever a file may have been created in dir, until stop is closed.
// The watch is active when WatchDir returns, before the loop runs.
func WatchDir(dir string, stop <-chan struct{}, onChange func()) (loop func()) {
	return watchPath(dir, unix.IN_CREATE|unix.IN_MOVED_TO, stop, onChange)
}

// WatchFile is WatchDir for writes to the file at path, and for its writer closing it.
func WatchFile(path string, stop <-chan struct{}, onChange func()) (loop func()) {
	return watchPath(path, unix.IN_MODIFY|unix.IN_CLOSE_WRITE, stop, onChange)
}

func watchPath(path string, mask uint32, stop <-chan struct{}, onChange func()) (loop func()) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return func() { pollUntilStopped(stop, onChange) }
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, mask); err != nil {
		_ = events.Close()
		return func() { pollUntilStopped(stop, onChange) }
	}
	go func() {
		<-stop
		_ = events.Close()
	}()
	return func() {
		buffer := make([]byte, 1024)
		for {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			onChange()
		}
	}
}

func pollUntilStopped(stop <-chan struct{}, onChange func()) {
	ticker := time.NewTicker(fallbackPollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			onChange()
		case <-stop:
			return
		}
	}
}

// CountUnreadBytes returns the number of bytes buffered in pipe.
func CountUnreadBytes(pipe *os.File) (count int) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { count, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return count
}

package proc

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// maxProcs is GOMAXPROCS. Each unit costs a thread, and a supervisor mostly waits.
const maxProcs = 2

// ReserveThreads creates, before any child runs, all the threads needed for blockingCalls concurrent blocking system calls.
// Threads count towards the container's pids limit, and Go crashes if it cannot create one, but it keeps idle threads.
func ReserveThreads(blockingCalls int) {
	runtime.GOMAXPROCS(maxProcs)
	var locked, unlocked sync.WaitGroup
	const forkThreadCount = 2 // one of them starts sandboxed commands
	locked.Add(maxProcs + forkThreadCount + blockingCalls)
	for range maxProcs + forkThreadCount + blockingCalls {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	unlocked.Wait()
}

// The kernel delivers a signal to one thread: SIGCHLD to the thread that forked, and others to the main thread. If that
// thread is blocked on an unresponsive volume, so is the signal. Therefore neither thread runs any other goroutine.
func init() { runtime.LockOSThread() }

// forkThread is a dedicated thread that starts children.
type forkThread chan func()

func startForkThread() forkThread {
	f := make(forkThread)
	go func() {
		runtime.LockOSThread()
		// A child inherits this thread's signal mask.
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil) // fails only for a bad argument
		for fn := range f {
			fn()
		}
	}()
	return f
}

func (f forkThread) run(fn func()) {
	done := make(chan struct{})
	f <- func() {
		fn()
		close(done)
	}
	<-done
}

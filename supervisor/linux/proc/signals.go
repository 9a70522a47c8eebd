package proc

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const firstRealTimeSignal, lastRealTimeSignal = 35, 64

var stopSignals = []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT}

// Signals buffers caught signals until Relay delivers them.
type Signals struct {
	channels [firstRealTimeSignal + 1]chan os.Signal
} // indexed by signal number; the real-time signals share the last channel

// CatchSignals must be the first call in main, because until then a signal can terminate the process.
// Children inherit an ignored signal, but not a handler.
func CatchSignals() *Signals {
	// The first Notify delivers everything that package early has queued, so it must list every stop signal.
	queued := make(chan os.Signal, len(stopSignals))
	signal.Notify(queued, stopSignals...)

	var s Signals
	for number := syscall.Signal(1); number < 32; number++ {
		switch number {
		case syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGCHLD, syscall.SIGURG, syscall.SIGPROF:
			// These cannot be caught, or are handled by the reaper or the Go runtime.
		case syscall.SIGTTIN, syscall.SIGTTOU:
			signal.Notify(make(chan os.Signal, 1), number) // caused by this process's terminal I/O, so never relayed
		default:
			// Each signal has its own channel, so that a burst of one cannot displace another.
			s.channels[number] = make(chan os.Signal, 2)
			signal.Notify(s.channels[number], number)
		}
	}
	s.channels[firstRealTimeSignal] = make(chan os.Signal, 32)
	for number := syscall.Signal(firstRealTimeSignal); number <= lastRealTimeSignal; number++ {
		signal.Notify(s.channels[firstRealTimeSignal], number)
	}

	signal.Stop(queued)
	for len(queued) > 0 {
		// A signal that has just arrived is in both channels, and must be delivered only once.
		if stop := (<-queued).(syscall.Signal); len(s.channels[stop]) == 0 {
			s.channels[stop] <- stop
		}
	}
	resetReservedSignals()
	awaitEarlySignals()
	return &s
}

// awaitEarlySignals never returns if a fatal signal arrived before the handlers. In PID 1, the receiving thread yields
// several times before it exits, and other threads could register an agent meanwhile. With cgo, this is a no-op.
func awaitEarlySignals() { _, _, _ = syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0) }

// resetReservedSignals restores the default action of the two signals that Go reserves for the C library.
// They can be inherited as ignored: glibc's posix_spawn does that to signal 32.
func resetReservedSignals() {
	const sigsetBytes = 8
	var defaultAction [4]uint64 // the kernel's struct sigaction
	for _, number := range []uintptr{32, 34} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&defaultAction)), 0, sigsetBytes, 0, 0)
	}
}

// Relay calls handle, from several goroutines, for each signal until stop is closed.
func (s *Signals) Relay(stop <-chan struct{}, handle func(syscall.Signal)) {
	for _, channel := range s.channels {
		go func() {
			for channel != nil {
				select {
				case received := <-channel:
					handle(received.(syscall.Signal))
				case <-stop:
					return
				}
			}
		}()
	}
	<-stop
}

// IsStopSignal reports whether signal requests termination.
func IsStopSignal(signal os.Signal) bool { return slices.Contains(stopSignals, signal) }

package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"onejob/test/fakeagent/behavior"
)

// subscribe gives this process the dispositions of a .NET program that handles the given signals.
func subscribe(handled ...os.Signal) <-chan os.Signal {
	restoreDefault(unix.SIGUSR1)
	restoreDefault(unix.SIGUSR2)
	// With Go's handler, the other threads keep running until the signalled one is scheduled, and can report a job.
	// With the default action, the kernel stops them all. PID 1 would ignore the signal instead.
	if !slices.Contains(handled, os.Signal(unix.SIGTERM)) && !signal.Ignored(unix.SIGTERM) && os.Getpid() != 1 {
		restoreDefault(unix.SIGTERM)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signals := make(chan os.Signal, 16)
	for _, s := range handled {
		// A signal that was ignored at exec stays so.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

func (p *process) handledSignals() []os.Signal {
	if p.isGitHub() {
		return []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}
	}
	return []os.Signal{unix.SIGINT, unix.SIGQUIT}
}

// watchSignals handles the listener's signals. Outside the run command there is nothing to wind down.
func (p *process) watchSignals(running bool) {
	signals := subscribe(p.handledSignals()...)
	interrupts := make(chan struct{}, cap(signals))
	go func() {
		for s := range signals {
			if s == unix.SIGTERM {
				p.terminate(running)
				continue
			}
			select {
			case interrupts <- struct{}{}:
			default:
			}
		}
	}()
	// Apart, because an interrupt prints first and so can block on a full pipe, while SIGTERM still works.
	go func() {
		if q := p.findBehavior(behavior.KindDropSIGINT); q != nil {
			for range q.Number {
				<-interrupts
			}
		}
		for range interrupts {
			p.say(lineExiting)
			if !running {
				os.Exit(exitTerminated)
			}
			p.stop()
		}
	}()
}

func (p *process) terminate(running bool) {
	if p.terminated.Swap(true) {
		return
	}
	// After a SIGINT it waits for nothing, and orphans its worker.
	if !running || p.stopping.Err() != nil {
		os.Exit(exitSIGTERM)
	}
	p.stop()
	time.AfterFunc(max(p.scaled(30*time.Second), 5*time.Second), func() { os.Exit(exitSIGTERM) })
}

func (p *process) exitCode(code int) int {
	if p.terminated.Load() {
		return exitSIGTERM
	}
	if p.stopping.Err() != nil && p.has(behavior.KindHangOnSIGINT) {
		sleep(context.Background(), math.MaxInt64)
	}
	return code
}

// abort ends as .NET does on an unhandled exception.
func abort(exception string) {
	fmt.Fprintln(os.Stderr, "Unhandled exception. "+exception)
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // at worst there is a core file
	restoreDefault(unix.SIGABRT)
	dieOf(unix.SIGABRT)
}

func dieOf(s unix.Signal) {
	if os.Getpid() == 1 {
		os.Exit(128 + int(s)) // PID 1 cannot signal itself
	}
	_ = unix.Kill(os.Getpid(), s)
	time.Sleep(math.MaxInt64)
}

// restoreDefault removes Go's own handler, which os/signal cannot do.
func restoreDefault(s unix.Signal) {
	var action [4]uint64 // all zero is SIG_DFL
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
}

// Package proc starts, signals and reaps processes. No other package may wait for a child,
// because a second waiter would consume exit statuses that the reaper needs.
package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"onejob/supervisor/hint"

	"golang.org/x/sys/unix"
)

// Reaper reaps every child and orphan of this process. A process must have only one.
type Reaper struct {
	// mu covers both starting and reaping, so that a child that exits immediately is already in watched.
	mu      sync.Mutex
	watched map[int]*Process
	// childless is closed, and replaced, each time the last child is reaped.
	childless       chan struct{}
	oomScore        oomScore
	forker          forkThread
	sandboxedForker forkThread // nil until EnableSandbox
}

// Process is a child, or a descendant that becomes a child if its parent exits.
type Process struct {
	Pid    int
	reaper *Reaper
	done   chan struct{}
	status ExitStatus
}

// ExitStatus is the result of wait4(2).
type ExitStatus struct {
	Code   int
	Signal syscall.Signal // 0 after a normal exit
}

// ShellCode returns the exit code, or 128 plus the signal's number.
func (s ExitStatus) ShellCode() int {
	if s.Signal != 0 {
		return 128 + int(s.Signal)
	}
	return s.Code
}

func (s ExitStatus) String() string {
	if s.Signal != 0 {
		return "signal " + unix.SignalName(s.Signal)
	}
	return fmt.Sprintf("exit code %d", s.Code)
}

// NewReaper makes this process a child subreaper, and starts reaping. Call it before HideSecrets.
func NewReaper() (*Reaper, error) {
	if os.Getpid() != 1 {
		if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
			return nil, hint.Wrap(fmt.Errorf("cannot become a child subreaper: %w", err), "run onejob as PID 1")
		}
	}
	r := &Reaper{
		watched:   map[int]*Process{},
		childless: make(chan struct{}),
		oomScore:  openOOMScore(),
		forker:    startForkThread(),
	}
	sigchld := make(chan os.Signal, 1)
	signal.Notify(sigchld, syscall.SIGCHLD)
	go func() {
		for {
			r.reapChildren() // the first call reaps children that exited before a script exec'd onejob
			<-sigchld
		}
	}()
	return r, nil
}

// reapChildren reaps all zombie children, and reports whether any child is still running.
func (r *Reaper) reapChildren() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			close(r.childless)
			r.childless = make(chan struct{})
			return false
		case pid == 0:
			return true
		}
		if p := r.watched[pid]; p != nil {
			delete(r.watched, pid)
			p.status = ExitStatus{Code: status.ExitStatus()}
			if status.Signaled() {
				p.status = ExitStatus{Signal: status.Signal()}
			}
			close(p.done)
		}
	}
}

// WaitChildless blocks until this process has no children, or returns the error of ctx.
func (r *Reaper) WaitChildless(ctx context.Context) error {
	r.mu.Lock()
	childless := r.childless
	r.mu.Unlock()
	if !r.reapChildren() {
		return nil
	}
	select {
	case <-childless:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// IsChildless reports whether this process has no children.
func (r *Reaper) IsChildless() bool { return !r.reapChildren() }

// WatchDescendant records the exit status of the descendant pid, if its parent exits and this process reaps it.
func (r *Reaper) WatchDescendant(pid int) *Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watchPID(pid)
}

// Unwatch ends WatchDescendant. Call it after the exit: if the parent reaped the process, its pid may be reused.
func (p *Process) Unwatch() {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.watched[p.Pid] == p {
		delete(p.reaper.watched, p.Pid)
	}
}

func (r *Reaper) watchPID(pid int) *Process {
	p := &Process{Pid: pid, reaper: r, done: make(chan struct{})}
	r.watched[pid] = p
	return p
}

// Done returns a channel that is closed when the process has been reaped.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process has been reaped, and returns its status.
func (p *Process) Wait() ExitStatus {
	<-p.done
	return p.status
}

// TryWait returns the status, without blocking, if the process has exited as a child of this one.
func (p *Process) TryWait() (ExitStatus, bool) {
	p.reaper.reapChildren()
	select {
	case <-p.done:
		return p.status, true
	default:
		return ExitStatus{}, false
	}
}

// Signal sends signal, unless the process has been reaped and its pid may have been reused.
func (p *Process) Signal(signal syscall.Signal) { p.kill(p.Pid, signal) }

// KillGroup sends SIGKILL to the process group.
func (p *Process) KillGroup() { p.kill(-p.Pid, syscall.SIGKILL) }

func (p *Process) kill(target int, signal syscall.Signal) {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.watched[p.Pid] == p {
		_ = unix.Kill(target, signal) // callers wait for the exit with a timeout
	}
}

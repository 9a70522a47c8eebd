package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"onejob/supervisor/retry"
	"onejob/test/harness"
)

func (r *run) logFolder() string { return filepath.Join(r.agent.Dir, "_diag") }

// smallDisk puts the logs, which the listener writes and onejob reads, on a volume that can be filled.
func (r *run) smallDisk() []harness.Mount {
	if r.shortage == nil || r.shortage.of != disk {
		return nil
	}
	return []harness.Mount{harness.Tmpfs(r.logFolder(), 256<<10)}
}

// exhaust takes a resource away for a time. Pids and memory would need a cgroup, and so have scenarios of their own.
func (r *run) exhaust(ctx context.Context, s shortage) {
	r.note("%s for %s", s.of, s.length)
	pid := r.container.PID()
	if s.of == disk {
		filler := fmt.Sprintf("/proc/%d/root%s/filler", pid, r.logFolder())
		r.note("filled: %v", os.WriteFile(filler, make([]byte, 512<<10), 0o644))
		_ = retry.Sleep(ctx, s.length) // the run may end first
		_ = os.Remove(filler)          // and its volume with it
		return
	}
	var usual unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual) != nil || unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil) != nil {
		return // it has just exited
	}
	r.noteSpan(&r.adminDown, s.length)
	if _ = retry.Sleep(ctx, s.length); r.container.IsRunning() {
		_ = unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil) // it may exit at any moment
	}
}

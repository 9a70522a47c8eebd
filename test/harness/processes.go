package harness

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Process is a process in a container.
type Process struct {
	PID      int    // in the caller's PID namespace
	Name     string // comm: the first 15 bytes
	IsZombie bool

	parentPID, sessionID int
	startTime            string
	isStopped            bool
}

// Signal sends signal to the process, unless it has exited and its PID may have been reused.
func (p Process) Signal(signal syscall.Signal) {
	if now, ok := readProcess(p.PID); ok && now.startTime == p.startTime {
		_ = syscall.Kill(p.PID, signal)
	}
}

// ListProcesses returns the entrypoint and its descendants. With NotPID1, it includes the orphaned processes in the session.
func (c *Container) ListProcesses() []Process {
	running := c.IsRunning()
	if !running && !c.Spec.NotPID1 {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	children := map[int][]Process{}
	var found []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		switch p, ok := readProcess(pid); {
		case !ok:
		case pid == c.PID() && !running:
			return nil // the PID was reused, so the session has no processes
		case p.sessionID == c.PID():
			found = append(found, p)
		default:
			children[p.parentPID] = append(children[p.parentPID], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// FindProcesses returns the processes with that name, except zombies.
func (c *Container) FindProcesses(name string) []Process {
	return slices.DeleteFunc(c.ListProcesses(), func(p Process) bool { return p.IsZombie || p.Name != name[:min(len(name), 15)] })
}

// WaitProcess waits for a process with that name. It polls, because the kernel has no such event for an unprivileged caller.
func (c *Container) WaitProcess(ctx context.Context, name string) (Process, error) {
	for tick := time.Tick(10 * time.Millisecond); ; {
		if found := c.FindProcesses(name); len(found) > 0 {
			return found[0], nil
		}
		select {
		case <-tick:
		case <-c.exited:
			return Process{}, ErrExited
		case <-ctx.Done():
			return Process{}, ctx.Err()
		}
	}
}

// WaitSignalHandler waits until the entrypoint has a handler for signal. Until then, the kernel drops the signal for PID 1.
func (c *Container) WaitSignalHandler(signal syscall.Signal) {
	for ; c.IsRunning(); time.Sleep(time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
		_, rest, _ := strings.Cut(string(status), "SigCgt:\t")
		mask, _, _ := strings.Cut(rest, "\n")
		if caught, _ := strconv.ParseUint(mask, 16, 64); caught&(1<<(signal-1)) != 0 {
			return
		}
	}
}

// IsStopped reports whether all threads of the process pid are stopped by a signal.
func IsStopped(pid int) bool {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return err == nil && !slices.ContainsFunc(threads, func(entry os.DirEntry) bool {
		id, _ := strconv.Atoi(entry.Name())
		thread, _ := readProcess(id)
		return !thread.isStopped
	})
}

func readProcess(pid int) (Process, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name is in parentheses, and may contain any character.
	text := string(stat)
	open, end := strings.Index(text, "("), strings.LastIndex(text, ")")
	if err != nil || open < 0 {
		return Process{}, false
	}
	const state, parent, session, startTime = 0, 1, 3, 19
	fields := strings.Fields(text[end+1:])
	p := Process{PID: pid, Name: text[open+1 : end], IsZombie: fields[state] == "Z", isStopped: fields[state] == "T", startTime: fields[startTime]}
	p.parentPID, _ = strconv.Atoi(fields[parent])
	p.sessionID, _ = strconv.Atoi(fields[session])
	return p, true
}

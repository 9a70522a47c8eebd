package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command describes a child process. The child gets its own process group, so that a terminal's Ctrl-C does not reach it directly.
type Command struct {
	// Args[0] is looked up in this process's PATH if it contains no slash.
	Args []string
	Env  []string
	Dir  string
	// These are files (nil for /dev/null) and not io.Writers: a daemon that inherits a pipe would block a copying goroutine.
	Stdin, Stdout, Stderr *os.File
	User                  *syscall.Credential
	// Foreground makes the child the foreground process group of the terminal on Stdin, if this process is that now.
	Foreground bool
	// Sandboxed starts the child in the sandbox, if EnableSandbox has been called.
	Sandboxed bool
}

// Start starts a child with a raised OOM score, and with no signal blocked or ignored.
// Signals that this process inherited as ignored are reset only after CatchSignals.
func (r *Reaper) Start(command Command) (*Process, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", command.Args[0], err)
	}
	defer func() { _ = null.Close() }()
	stdin := cmp.Or(command.Stdin, null)
	attributes := &syscall.ProcAttr{
		Dir:   command.Dir,
		Env:   command.Env,
		Files: []uintptr{stdin.Fd(), cmp.Or(command.Stdout, null).Fd(), cmp.Or(command.Stderr, null).Fd()},
		// A suspended listener must resume if this process is killed.
		Sys: &syscall.SysProcAttr{Setpgid: true, Credential: command.User, Pdeathsig: syscall.SIGCONT},
	}
	if command.Foreground && isInForeground(stdin) {
		attributes.Sys.Foreground, attributes.Sys.Ctty = true, int(stdin.Fd())
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.oomScore.raise()()
	thread := r.forker
	if command.Sandboxed && r.sandboxedForker != nil {
		thread = r.sandboxedForker
	}
	var pid int
	thread.run(func() { pid, err = execvp(command.Args, attributes) })
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", command.Args[0], err)
	}
	return r.watchPID(pid), nil
}

// EnableSandbox calls restrict on a new thread. If that succeeds, the thread from then on starts the Sandboxed commands,
// which inherit its restrictions. The rest of this process does not, because Go never clones a locked thread.
func (r *Reaper) EnableSandbox(restrict func() error) (err error) {
	thread := startForkThread()
	thread.run(func() { err = restrict() })
	if err != nil {
		close(thread)
		return err
	}
	r.replaceSandboxedForker(thread)
	return nil
}

// DisableSandbox reverts EnableSandbox.
func (r *Reaper) DisableSandbox() { r.replaceSandboxedForker(nil) }

// replaceSandboxedForker terminates the previous thread. Its children receive SIGCONT, and keep running.
func (r *Reaper) replaceSandboxedForker(thread forkThread) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sandboxedForker != nil {
		close(r.sandboxedForker)
	}
	r.sandboxedForker = thread
}

// execvp searches PATH like execvp(3), which distinguishes "not found" from "not executable".
func execvp(args []string, attributes *syscall.ProcAttr) (int, error) {
	candidates := []string{args[0]}
	if !strings.Contains(args[0], "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")) {
			path := cmp.Or(dir, ".") + "/" + args[0]
			if _, err := os.Stat(path); err == nil && args[0] != "" {
				candidates = append(candidates, path)
			}
		}
	}
	var lastErr error = syscall.ENOENT
	for _, path := range candidates {
		pid, err := syscall.ForkExec(path, args, attributes)
		if errors.Is(err, syscall.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attributes)
		}
		if !errors.Is(err, syscall.EACCES) {
			return pid, err
		}
		lastErr = err
	}
	return 0, lastErr
}

func isInForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// oomScore makes the OOM killer prefer a child to this process. The score is inherited through fork,
// because writing it afterwards would miss the child's first children.
type oomScore struct {
	file         *os.File // opened early, because a non-dumpable process cannot open it
	initialScore int
}

func openOOMScore() oomScore {
	const path = "/proc/self/oom_score_adj"
	text, _ := os.ReadFile(path)
	score, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return oomScore{}
	}
	file, _ := os.OpenFile(path, os.O_WRONLY, 0) // on failure, children keep this process's score
	return oomScore{file: file, initialScore: score}
}

func (s oomScore) raise() (restore func()) {
	// The vendors give a job's steps a score of 500, so that steps are killed before the agent.
	s.set(min(max(s.initialScore, 0)+250, 1000))
	return func() { s.set(s.initialScore) }
}

func (s oomScore) set(score int) {
	if s.file != nil {
		_, _ = s.file.WriteAt([]byte(strconv.Itoa(score)), 0)
	}
}

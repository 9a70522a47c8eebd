package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"onejob/test/sim"
)

// Spec describes a container. By default it is PID 1 of new user, PID and mount namespaces, with its own /proc,
// running as [UID] with no capabilities. It shares the caller's network and files.
type Spec struct {
	Command []string
	// Env is the complete environment. The last entry for a name takes precedence, and a name without "=" unsets it.
	Env []string
	Dir string
	// AsRoot runs Command as root of the user namespace, with Docker's default capabilities.
	AsRoot bool
	// NotPID1 runs Command as the caller's user in a new session, without namespaces.
	NotPID1 bool
	Mounts  []Mount
	// OverlayDir, if set, contains the "image" and "upper" directories of an overlay root file system.
	OverlayDir string
	// Stdout and Stderr, if set, receive that stream, which is then not captured.
	Stdin, Stdout, Stderr *os.File
	// OnLine is called for each captured line, on the goroutine that reads its stream.
	OnLine func(Line)
}

// WithArgs returns a copy of the Spec with args appended to Command.
func (s Spec) WithArgs(args ...string) Spec {
	s.Command = slices.Concat(s.Command, args)
	return s
}

// NewOnejobSpec returns a Spec that runs onejob for agent and service, with JSON logs and a report file. env overrides the
// defaults.
func NewOnejobSpec(service sim.Service, agent *Agent, env ...string) (Spec, error) {
	binary, err := BuildOnejob()
	own := []string{
		"ONEJOB_AGENT_DIR=" + agent.Dir, "ONEJOB_LOG_FORMAT=json", reportVariable + "=" + filepath.Join(agent.Home, "report.json"),
	}
	// With these variables the workspace would default to the host's /_work.
	if slices.ContainsFunc(env, regexp.MustCompile(`^(REPO_URL|ORG_NAME|ENTERPRISE_NAME)=`).MatchString) {
		own = append(own, "RUNNER_WORKDIR_ROOT="+filepath.Join(agent.Home, "work"))
	}
	// The host's root is never in rollback's scope, and onejob repeats without rollback only if that is explicit.
	if slices.Contains(env, "ONEJOB_REPEAT=true") {
		own = append(own, "ONEJOB_CLEAN=false")
	}
	return Spec{Command: []string{binary}, Env: slices.Concat(agent.Env(), service.Env(), own, env), Dir: agent.Dir}, err
}

// Container is a running or exited entrypoint process.
type Container struct {
	*outputCapture
	Spec Spec
	// StartedAt is the time of the entrypoint's exec, after the namespaces were set up.
	StartedAt time.Time

	process *os.Process
	exit    Exit
	exited  chan struct{}
}

// Exit is the result of an entrypoint process.
type Exit struct {
	Code int // 128+n after signal n
	Time time.Time
	// Usage covers the entrypoint and the processes that it reaped.
	Usage syscall.Rusage
}

// Start starts a container. To restart in the same directory, call it again with the same spec.
func Start(spec Spec) (*Container, error) {
	if !spec.NotPID1 {
		if err := CheckNamespaces(); err != nil {
			return nil, err
		}
	}
	resetIgnoredSignals()
	spec.Env = resolveEnv(spec.Env)
	c := &Container{outputCapture: newOutputCapture(spec.OnLine), Spec: spec, exited: make(chan struct{})}
	if path := c.getReportPath(); path != "" {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			_ = os.Truncate(path, 0) // discard the report of the previous container
		}
	}
	cmd := exec.Command(spec.Command[0], spec.Command[1:]...)
	cmd.Env, cmd.Dir = spec.Env, spec.Dir
	if spec.Stdin != nil {
		cmd.Stdin = spec.Stdin
	}
	stdout, stdoutErr := c.captureStream(spec.Stdout, false)
	stderr, stderrErr := c.captureStream(spec.Stderr, true)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err := errors.Join(stdoutErr, stderrErr)
	switch {
	case err != nil:
	case spec.NotPID1:
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		err = cmd.Start()
	default:
		err = startAsPID1(cmd, spec)
	}
	c.StartedAt = time.Now()
	c.closeWriters()
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", spec.Command[0], err)
	}
	c.process = cmd.Process
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		c.exit = Exit{Code: getExitCode(cmd.ProcessState), Time: time.Now(), Usage: *cmd.ProcessState.SysUsage().(*syscall.Rusage)}
		c.drainStreams()
		close(c.exited)
	}()
	return c, nil
}

// resetIgnoredSignals prevents a container from inheriting the signals that a shell's "&" or nohup made this process ignore: exec
// resets a handled signal, but not an ignored one.
var resetIgnoredSignals = sync.OnceFunc(func() {
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
})

func resolveEnv(entries []string) []string {
	env := []string{} // nil would inherit the caller's
	for _, entry := range entries {
		name, _, set := strings.Cut(entry, "=")
		env = slices.DeleteFunc(env, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") })
		if set {
			env = append(env, entry)
		}
	}
	return env
}

func getExitCode(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// PID returns the entrypoint's PID in the caller's namespace.
func (c *Container) PID() int { return c.process.Pid }

// Signal sends s to the entrypoint, unless it has exited. The kernel drops a signal for which PID 1 has no handler yet.
func (c *Container) Signal(s syscall.Signal) { _ = c.process.Signal(s) }

// Exited returns a channel that is closed once the entrypoint has exited and its output has been read.
func (c *Container) Exited() <-chan struct{} { return c.exited }

// IsRunning reports whether the Exited channel is still open.
func (c *Container) IsRunning() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// Wait waits until the entrypoint exits or ctx is done.
func (c *Container) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-c.exited:
		return c.exit, nil
	case <-ctx.Done():
		return Exit{}, ctx.Err()
	}
}

// Kill sends SIGKILL to all processes in the container, as "docker kill" does, and waits for the exit.
func (c *Container) Kill() {
	var others []Process
	if c.Spec.NotPID1 {
		others = c.ListProcesses()
	}
	c.Signal(syscall.SIGKILL)
	for _, p := range others {
		p.Signal(syscall.SIGKILL)
	}
	<-c.exited
}

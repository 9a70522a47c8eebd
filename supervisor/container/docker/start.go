package docker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/proc"
)

const (
	daemonExecutable = "dockerd"
	shimExecutable   = "containerd-shim"
	// systemPath contains dockerd, runc and iptables, and is often missing from a non-root user's PATH.
	systemPath = "/usr/local/sbin:/usr/sbin:/sbin"
)

// wrapperProcess is the child process that runs RunWrapper.
type wrapperProcess struct {
	*proc.Process
	// shutdownPipe is its stdin, and closing it stops the daemon. onejob may lack permission to signal root's process.
	shutdownPipe *os.File
	// lastErrorLine receives the result of logDaemonOutput.
	lastErrorLine chan string
}

// startIfConfigured starts a daemon if ONEJOB_DOCKER is "start" and none is running.
func (d *Daemon) startIfConfigured(ctx context.Context, cleanMode config.CleanMode) error {
	network, socket := dockerapi.ParseAddress(d.Layout.Env())
	if d.Settings.DockerMode != config.DockerStart || network != "unix" {
		return nil
	}
	pingCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := dockerapi.Ping(pingCtx, d.Layout.Env())
	isNotListening := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
	if !isNotListening || slices.ContainsFunc(proc.ListProcesses(), func(process proc.Entry) bool { return process.HasName(daemonExecutable) }) {
		return nil
	}

	executable, err := findDaemonExecutable()
	if err != nil {
		return err
	}
	onejobPath, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{onejobPath, WrapperCommand, executable, socket, strconv.Itoa(int(d.Layout.User.GID())), strconv.Itoa(int(cleanMode))}
	args = append(args, d.Settings.CleanKeepPaths...)
	if os.Geteuid() != 0 {
		if _, err := d.Layout.User.RunAsRoot(ctx, d.Reaper, "true"); err != nil {
			return hint.Wrap(fmt.Errorf("only root can start a Docker daemon, and sudo does not work: %w", err), "start the container as root with ONEJOB_USER")
		}
		sudo, _ := d.Layout.User.FindTrustedExecutable("sudo") // RunAsRoot has just found it
		args = append([]string{sudo, "-n", "-E"}, args...)
	}
	return d.startWrapper(args)
}

// findDaemonExecutable returns the path of dockerd. Its error lists every missing prerequisite for running it.
func findDaemonExecutable() (path string, _ error) {
	var problems []string
	if hasSysAdmin, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_ADMIN, 0, 0, 0); hasSysAdmin == 0 {
		problems = append(problems, "the container lacks the privilege to run a Docker daemon; run it with --privileged (Compose and Kubernetes: privileged: true)")
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":" + systemPath) {
		path, _ = exec.LookPath(dir + "/" + daemonExecutable)
		if path != "" {
			break
		}
	}
	if path == "" {
		problems = append(problems, "the image has no dockerd; install it, or build the image's full target")
	}
	if len(problems) > 0 {
		return "", errors.New(strings.Join(problems, ". Also, "))
	}
	return path, nil
}

func (d *Daemon) startWrapper(args []string) error {
	stdin, shutdownPipe, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = stdin.Close() }()
	output, stderr, err := os.Pipe()
	if err != nil {
		return errors.Join(err, shutdownPipe.Close())
	}
	defer func() { _ = stderr.Close() }()
	process, err := d.Reaper.Start(proc.Command{Args: args, Env: d.Layout.HookEnv(), Dir: "/", Stdin: stdin, Stdout: stderr, Stderr: stderr})
	if err != nil {
		return errors.Join(err, shutdownPipe.Close(), output.Close())
	}
	wrapper := &wrapperProcess{Process: process, shutdownPipe: shutdownPipe, lastErrorLine: make(chan string, 1)}
	d.wrapper.Store(wrapper)
	go func() { wrapper.lastErrorLine <- d.logDaemonOutput(output) }()
	go func() {
		// containerd can outlive the wrapper and keep the pipe open.
		<-wrapper.Done()
		_ = output.SetReadDeadline(time.Now().Add(time.Second)) // fails only if the pipe is already closed
	}()
	return nil
}

// logDaemonOutput logs the daemon's output at debug level, and the wrapper's warnings as warnings. It returns the last
// line that may describe an error.
func (d *Daemon) logDaemonOutput(output io.ReadCloser) (lastErrorLine string) {
	defer func() { _ = output.Close() }()
	reader := bufio.NewReader(output)
	for {
		text, err := reader.ReadSlice('\n')
		line := strings.TrimSpace(string(text))
		if warning, isWarning := strings.CutPrefix(line, warningPrefix); isWarning {
			d.Log.Warn(warningMessage, "detail", warning)
		} else if line != "" {
			d.Log.Debug("Docker daemon output", "line", line)
			if !isRoutineLine(line) {
				lastErrorLine = line
			}
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return lastErrorLine
		}
	}
}

func isRoutineLine(line string) bool {
	return strings.Contains(line, "level=info") || strings.Contains(line, "level=warn") || strings.HasPrefix(line, "(exit status")
}

func (w *wrapperProcess) hasExited() bool {
	_, hasExited := w.TryWait()
	return hasExited
}

// readExitError must be called at most once, after the process has exited.
func (w *wrapperProcess) readExitError() error {
	return fmt.Errorf("the Docker daemon exited during startup with %s: %.500q", w.Wait(), <-w.lastErrorLine)
}

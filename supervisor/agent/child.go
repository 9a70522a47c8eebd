package agent

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
)

// childProcess is a process whose stdout and stderr are relayed to onejob's.
type childProcess struct {
	*proc.Process
	pipes    []*outputPipe
	finished chan struct{} // closed when waitForExit returns
}

// startChild starts command, and calls onLine with each line of its output.
func (r *CommandRunner) startChild(command proc.Command, onLine func(line []byte, isStderr bool)) (*childProcess, error) {
	// Block here if the volume is unresponsive. Inside the fork it would block the reaper, and then the Go runtime.
	if path, err := exec.LookPath(command.Args[0]); err == nil {
		_, _ = fsutil.ReadFile(path, 0)
	}
	c := &childProcess{finished: make(chan struct{})}
	for _, stream := range []**os.File{&command.Stdout, &command.Stderr} {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, fmt.Errorf("cannot start %s: %w", command.Args[0], err)
		}
		defer func() { _ = writer.Close() }()
		if command.User != nil {
			_ = writer.Chown(int(command.User.Uid), int(command.User.Gid)) // lets the process open /dev/stdout
		}
		*stream = writer

		pipe := &outputPipe{file: reader, drained: make(chan struct{})}
		c.pipes = append(c.pipes, pipe)
		isStderr := stream == &command.Stderr
		queue := r.Stdout
		if isStderr {
			queue = r.Stderr
		}
		r.startGoroutine(func() { pipe.relayLines(queue, func(line []byte) { onLine(line, isStderr) }) })
	}
	var err error
	c.Process, err = r.Reaper.Start(command)
	return c, err
}

// waitForExit waits until the process has exited and its output is relayed. It does not wait for a daemon that has
// inherited a pipe.
func (c *childProcess) waitForExit() proc.ExitStatus {
	defer close(c.finished)
	status := c.Wait()
	for _, pipe := range c.pipes {
		_ = pipe.file.SetReadDeadline(time.Now()) // fails only if relayLines has returned
	}
	for _, pipe := range c.pipes {
		<-pipe.drained
	}
	return status
}

func (c *childProcess) hasFinished() bool {
	select {
	case <-c.finished:
		return true
	default:
		return false
	}
}

// runCommand runs command, calls onLine (if not nil) with each line of its output, and returns the last few KiB of it.
// If ctx is cancelled, it kills the process group.
func (r *CommandRunner) runCommand(ctx context.Context, command proc.Command, onLine func([]byte, bool)) (string, error) {
	const maxTailBytes = 4 << 10
	var mutex sync.Mutex
	var tail []byte
	var lastErrorSuffix string
	c, err := r.startChild(command, func(line []byte, isStderr bool) {
		mutex.Lock()
		defer mutex.Unlock()
		if onLine != nil {
			onLine(line, isStderr)
		}
		tail = fmt.Appendf(tail[max(len(tail)-maxTailBytes, 0):], "%s\n", line)
		if isStderr && len(bytes.TrimSpace(line)) > 0 {
			lastErrorSuffix = fmt.Sprintf(": %.300s", line)
		}
	})
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, c.KillGroup)()
	status := c.waitForExit()

	mutex.Lock()
	defer mutex.Unlock()
	name := strings.Join(append([]string{filepath.Base(command.Args[0])}, command.Args[1:min(len(command.Args), 2)]...), " ")
	switch {
	case status == proc.ExitStatus{}:
		return string(tail), nil
	case ctx.Err() != nil:
		return string(tail), fmt.Errorf("%s timed out: %w", name, ctx.Err())
	default:
		return string(tail), fmt.Errorf("%s failed with %s%s", name, status, lastErrorSuffix)
	}
}

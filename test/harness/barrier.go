package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// JobBarrier blocks a job's step or a hook at one line of its script until Release is called. It works with a real runner too.
type JobBarrier struct {
	arrivalFIFO, releaseFIFO *os.File
	reached                  chan struct{}
}

// NewJobBarrier creates a single-use barrier in Home. The caller must close it.
func (a *Agent) NewJobBarrier() (*JobBarrier, error) {
	dir, err := os.MkdirTemp(a.Home, "barrier-")
	if err != nil {
		return nil, err
	}
	// A FIFO that is open with O_RDWR never blocks open and never returns EOF.
	fifo := func(name string) (*os.File, error) {
		path := filepath.Join(dir, name)
		if err := errors.Join(unix.Mkfifo(path, 0o666), os.Chmod(path, 0o666)); err != nil {
			return nil, err
		}
		return os.OpenFile(path, os.O_RDWR, 0)
	}
	arrival, arrivalErr := fifo("arrival")
	release, releaseErr := fifo("release")
	l := &JobBarrier{arrivalFIFO: arrival, releaseFIFO: release, reached: make(chan struct{})}
	if err := errors.Join(arrivalErr, releaseErr, os.Chmod(dir, 0o755)); err != nil {
		l.Close()
		return nil, err
	}
	go func() {
		if _, err := arrival.Read(make([]byte, 1)); err == nil {
			close(l.reached)
		}
	}()
	return l, nil
}

// Script returns the shell command that blocks. It blocks in a child process, as a real build does, so a SIGINT to only the step's
// shell does not terminate it.
func (l *JobBarrier) Script() string {
	return fmt.Sprintf(`sh -c 'echo >"%s"; read -r _ <"%s"'`, l.arrivalFIFO.Name(), l.releaseFIFO.Name())
}

// Reached returns a channel that is closed once the script blocks.
func (l *JobBarrier) Reached() <-chan struct{} { return l.reached }

// Release unblocks the script. It may be called before the script reaches the barrier.
func (l *JobBarrier) Release() { _, _ = l.releaseFIFO.WriteString("\n") }

// Close closes the FIFOs.
func (l *JobBarrier) Close() {
	_ = l.arrivalFIFO.Close()
	_ = l.releaseFIFO.Close()
}

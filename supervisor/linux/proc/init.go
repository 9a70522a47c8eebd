package proc

import (
	"errors"
	"os"
	"syscall"
)

// RunAsInit runs args under a minimal init: it forwards signals, reaps orphans, and returns the exit code that a shell would.
func RunAsInit(args []string, signals *Signals) (int, error) {
	const exitCannotExecute, exitNotFound = 126, 127
	ReserveThreads(2) // one to reap, and one to forward signals
	reaper, err := NewReaper()
	if err != nil {
		return exitCannotExecute, err
	}
	child, err := reaper.Start(Command{
		Args: args, Env: os.Environ(),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Foreground: true,
	})
	if errors.Is(err, syscall.ENOENT) {
		return exitNotFound, err
	}
	if err != nil {
		return exitCannotExecute, err
	}
	signals.Relay(child.Done(), child.Signal)
	return child.Wait().ShellCode(), nil
}

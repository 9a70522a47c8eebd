package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/linux/proc"
)

// sudoTimeout limits a sudo that hangs, for example in a DNS lookup.
const sudoTimeout = 10 * time.Second

// SignalJob implements lifecycle.Runtime. It excludes the operator's daemons, because one may be a proxy to the service.
func (m *ProcessManager) SignalJob(signal syscall.Signal) {
	m.findWorker()
	isDaemon, isDocker := m.newDaemonMatcher(), m.NewDockerMatcher()
	m.signalProcesses(signal, slices.DeleteFunc(proc.ListProcesses(), func(process proc.Entry) bool {
		return isDaemon(process) || isDocker != nil && isDocker(process) || m.isAgentProcess(process)
	}))
}

// killUnsignalableSteps kills each child of the worker that the worker cannot signal, as after "exec sudo", and then calls
// cancelJob. The worker would crash on such a process. Its children keep the step's output open and get SIGTERM later.
func (m *ProcessManager) killUnsignalableSteps(cancelJob func()) {
	var steps []proc.Entry
	if worker := m.worker.process.Load(); worker != nil && m.Profile.MustSignalStep {
		steps = slices.DeleteFunc(proc.ListProcesses(), func(process proc.Entry) bool {
			return process.ParentPid != worker.Pid || !process.IsProtectedFrom(m.Layout.User.UID())
		})
	}
	if len(steps) == 0 {
		cancelJob()
		return
	}
	m.signalProcesses(syscall.SIGKILL, steps)
	m.startGoroutine(func() {
		for _, process := range steps {
			proc.WaitUntilReaped(process.Pid, processExitTimeout)
		}
		cancelJob()
	})
}

// newDaemonMatcher returns a predicate for the processes that started before the listener, and their descendants.
func (m *ProcessManager) newDaemonMatcher() func(proc.Entry) bool {
	l := m.listener.Load()
	return proc.MatchDescendants(func(process proc.Entry) bool {
		return slices.ContainsFunc(l.preexistingProcesses, func(preexisting proc.Entry) bool { return proc.CompareByStartTime(process, preexisting) == 0 })
	})
}

// signalProcesses sends signal to processes. It does not wait for the sudo that another user's process needs.
func (m *ProcessManager) signalProcesses(signal syscall.Signal, processes []proc.Entry) {
	denied := signalWithoutSudo(signal, processes)
	m.startGoroutine(func() { m.signalAsRoot(signal, denied) })
}

// signalWithoutSudo sends signal to processes, and returns those for which onejob lacks permission.
func signalWithoutSudo(signal syscall.Signal, processes []proc.Entry) []proc.Entry {
	var denied []proc.Entry
	for _, process := range processes {
		if err := syscall.Kill(process.Pid, signal); errors.Is(err, syscall.EPERM) {
			denied = append(denied, process)
		}
	}
	return denied
}

// signalAsRoot signals processes that a step started with sudo. The worker cannot terminate them, and would wait for
// them without reporting the job's result.
func (m *ProcessManager) signalAsRoot(signal syscall.Signal, processes []proc.Entry) {
	if len(processes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), sudoTimeout)
	defer cancel()
	// Slim images have kill only as a shell builtin. Its errors are ignored, because a process may have exited.
	args := []string{"-c", fmt.Sprintf(`kill -%d "$@" 2>/dev/null; true`, signal), "sh"}
	for _, process := range processes {
		args = append(args, strconv.Itoa(process.Pid))
	}
	_, err := m.Layout.User.RunAsRoot(ctx, m.Reaper, "/bin/sh", args...)
	if err != nil && !errors.Is(err, privilege.ErrNotTrusted) {
		m.Log.Warn("cannot signal the job's processes that run as another user", "error", err)
	}
}

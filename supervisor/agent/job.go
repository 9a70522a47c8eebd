package agent

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"onejob/supervisor/linux/proc"
)

// Job gives a monitor, such as the memory guard, access to the running job.
type Job struct {
	manager *ProcessManager
	// Done is closed when the worker has exited.
	Done <-chan struct{}
}

// suspension records whether the lifecycle has sent SIGSTOP to the listener, so that no other caller resumes it.
type suspension struct {
	sync.Mutex
	isSuspended bool
}

// Signal sends signal to the listener, and records whether the listener is suspended.
func (l *listener) Signal(signal syscall.Signal) {
	l.suspension.Lock()
	defer l.suspension.Unlock()
	if signal == syscall.SIGSTOP || signal == syscall.SIGCONT {
		l.suspension.isSuspended = signal == syscall.SIGSTOP
	}
	l.childProcess.Signal(signal)
}

// SuspendProcesses suspends every process except the worker, which must read the job's annotation.
func (j Job) SuspendProcesses() (resume func()) {
	proc.SignalAll(syscall.SIGSTOP)
	if worker := j.manager.worker.process.Load(); worker != nil {
		worker.Signal(syscall.SIGCONT)
	}
	return func() {
		l := j.manager.listener.Load()
		l.suspension.Lock()
		defer l.suspension.Unlock()
		if l.suspension.isSuspended {
			proc.SignalAllExcept(syscall.SIGCONT, func(process proc.Entry) bool { return process.Pid == l.Pid })
		} else {
			proc.SignalAll(syscall.SIGCONT)
		}
	}
}

// JobProcesses groups all processes except the listener, the worker and its logging plugin host.
type JobProcesses struct {
	// Steps has each running step's first process, followed by its descendants. Background steps run concurrently.
	Steps [][]proc.Entry
	// Detached has the job's processes that belong to no running step, such as a daemon of an earlier step.
	Detached []proc.Entry
	// External has the operator's daemons, and processes that the container runtime started, such as an exec probe.
	External []proc.Entry
}

// ListProcesses returns the running processes.
func (j Job) ListProcesses() (processes JobProcesses) {
	agentPIDs := map[int]bool{}
	stepIndexByPID := map[int]int{}
	var recentOrphans []proc.Entry
	isDaemon := j.manager.newDaemonMatcher()
	for _, process := range slices.SortedFunc(slices.Values(proc.ListProcesses()), proc.CompareByStartTime) {
		stepIndex, isInStep := stepIndexByPID[process.ParentPid]
		switch {
		case j.manager.isAgentProcess(process) && !j.manager.isBuiltinStep(process):
			agentPIDs[process.Pid] = true
		case process.ParentPid == 0 || isDaemon(process):
			processes.External = append(processes.External, process)
		case agentPIDs[process.ParentPid]:
			stepIndexByPID[process.Pid] = len(processes.Steps)
			processes.Steps = append(processes.Steps, []proc.Entry{process})
		case isInStep:
			stepIndexByPID[process.Pid] = stepIndex
			processes.Steps[stepIndex] = append(processes.Steps[stepIndex], process)
		case len(processes.Steps) > 0:
			recentOrphans = append(recentOrphans, process)
		default:
			processes.Detached = append(processes.Detached, process)
		}
	}
	// An orphan's start time identifies its step only if a single step is running.
	if len(processes.Steps) == 1 {
		processes.Steps[0] = append(processes.Steps[0], recentOrphans...)
	} else {
		processes.Detached = append(processes.Detached, recentOrphans...)
	}
	return processes
}

// isBuiltinStep reports whether process is a plugin host that runs a step, such as an artifact download. The other
// kind has the argument "log", and processes the job's log.
func (m *ProcessManager) isBuiltinStep(process proc.Entry) bool {
	if !process.HasName(m.Profile.PluginHostName) {
		return false
	}
	commandLine, _ := os.ReadFile(fmt.Sprint("/proc/", process.Pid, "/cmdline")) // it fails only if the process has exited
	_, arguments, _ := strings.Cut(string(commandLine), "\x00")
	return !strings.HasPrefix(arguments, "log\x00")
}

// KillProcesses sends SIGKILL to victims, through sudo if necessary.
func (j Job) KillProcesses(victims []proc.Entry) { j.manager.signalProcesses(syscall.SIGKILL, victims) }

// WriteAnnotation writes text as an error into the log of step, an element of JobProcesses.Steps, or of any step if it is
// empty. It retries for a second, because a suspended step's output pipe may be full until the worker has read it.
func (j Job) WriteAnnotation(step []proc.Entry, text string) {
	if len(step) == 0 {
		step = proc.ListProcesses()
	}
	for remainingAttempts := 50; remainingAttempts > 0 && !j.manager.tryWriteAnnotation(step, text); remainingAttempts-- {
		time.Sleep(20 * time.Millisecond)
	}
}

// isAgentProcess reports whether process is the listener, the worker or a plugin host of the worker.
func (m *ProcessManager) isAgentProcess(process proc.Entry) bool {
	l, worker := m.listener.Load(), m.worker.process.Load()
	isListener := l != nil && process.Pid == l.Pid
	isWorker := worker != nil && process.Pid == worker.Pid
	isPluginHost := worker != nil && process.ParentPid == worker.Pid && process.HasName(m.Profile.PluginHostName)
	return isListener || isWorker || isPluginHost
}

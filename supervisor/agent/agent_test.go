package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
)

// The tests share one reaper and look at all its descendants, so none runs in parallel.
var getSharedReaper = sync.OnceValues(proc.NewReaper)

var testProfile = driver.Profile{
	ListenerName: "Listener", WorkerName: "Worker", PluginHostName: "Helper", BinDir: "bin", WorkerLogGlob: "logs/Worker_*",
	ListenerLogGlob: "logs/Listener_*", LogTimeLayout: agentlog.LogTimeLayout, LogToStdoutVariable: "PRINT_LOG", ShutdownLogText: "heard",
	RedactLog:           func(text string) []string { return strings.Fields(text) },
	UpdateSucceededGlob: "logs/*.done", UpdateFailedGlob: "logs/*.failed",
	IsWorkerCompletionCode: agentlog.IsWorkerCompletionCode,
	ParseLine: func(line []byte, _ bool) provider.ListenerLine {
		hints := map[string]provider.LineKind{"ready": provider.LineListening, "start": provider.LineJobStarted, "end": provider.LineJobCompleted}
		return provider.ListenerLine{Kind: hints[string(line)]}
	},
}

var (
	listeningLine    = provider.ListenerLine{Kind: provider.LineListening}
	jobStartedLine   = provider.ListenerLine{Kind: provider.LineJobStarted}
	jobCompletedLine = provider.ListenerLine{Kind: provider.LineJobCompleted}
)

type noopSetup struct{}

func (noopSetup) Run(context.Context) error { return nil }
func (noopSetup) Stop(context.Context)      {}

// newTestManager has the script for a listener, and shells named ./Worker and ./Helper.
func newTestManager(t *testing.T, script string) *ProcessManager {
	t.Helper()
	dir := t.TempDir()
	reaper, err := getSharedReaper()
	if err := errors.Join(err,
		os.Mkdir(dir+"/bin", 0o755), os.Mkdir(dir+"/logs", 0o755), os.WriteFile(dir+"/bin/Listener", []byte("#!/bin/sh\n"+script), 0o755),
		os.Symlink("/bin/sh", dir+"/Worker"), os.Symlink("/bin/sh", dir+"/Helper"), syscall.Mkfifo(dir+"/never", 0o644),
	); err != nil {
		t.Fatal(err)
	}
	settings := &config.Settings{AgentDir: dir, WorkDir: "work"}
	programs := NewCommandRunner(Dependencies{
		Reaper: reaper, Profile: testProfile, Settings: settings, Log: slog.New(slog.DiscardHandler),
		Layout: layout.Resolve(settings, testProfile, nil, new(config.Diagnostics)),
		Stdout: logging.NewQueue(io.Discard), Stderr: logging.NewQueue(io.Discard),
	})
	m := NewProcessManager(programs, noopSetup{}, func() driver.ListenerCommand { return driver.ListenerCommand{Env: os.Environ()} })
	t.Cleanup(func() {
		m.KillAllProcesses()
		_ = reaper.WaitChildless(context.Background())
	})
	return m
}

func startTestListener(t *testing.T, script string) *ProcessManager {
	t.Helper()
	m := newTestManager(t, script)
	if err := m.StartListener(); err != nil {
		t.Fatal(err)
	}
	return m
}

// expectEvents takes the next events, which may come in any order.
func expectEvents(t *testing.T, m *ProcessManager, want ...lifecycle.Event) {
	t.Helper()
	missing := map[lifecycle.Event]bool{}
	for _, event := range want {
		missing[event] = true
	}
	for len(missing) > 0 {
		select {
		case event := <-m.Events():
			if !missing[event] {
				t.Fatalf("got %#v, want %#v", event, missing)
			}
			delete(missing, event)
		case <-time.After(time.Minute):
			t.Fatalf("still waiting for %#v", missing)
		}
	}
}

func newExitEvent(status string) lifecycle.Event { return lifecycle.ListenerExited{Status: status} }

func TestEveryLineComesBeforeTheExitThoughADaemonFloodsThePipe(t *testing.T) {
	m := startTestListener(t, "seq 100000; echo ready; yes & exit 3")
	expectEvents(t, m, listeningLine)
	expectEvents(t, m, newExitEvent("exit code 3"))
}

func TestTheEndOfALongLineIsNoLine(t *testing.T) {
	m := startTestListener(t, "echo "+strings.Repeat("x", maxLineBytes)+"start")
	expectEvents(t, m, newExitEvent("exit code 0"))
}

func TestAWorkerThatCannotCreateItsLogIsStillFound(t *testing.T) {
	m := startTestListener(t, `echo start; ./Worker -c 'read x <never'`)
	expectEvents(t, m, jobStartedLine, lifecycle.WorkerStarted{})
}

func TestARelaunchedListenersWorkerIsSoughtToo(t *testing.T) {
	m := startTestListener(t, `echo start; [ -e again ] || { : >again; exit 2; }; ./Worker -c 'read x <never'`)
	expectEvents(t, m, jobStartedLine, newExitEvent("exit code 2"))
	if err := m.StartListener(); err != nil {
		t.Fatal(err)
	}
	expectEvents(t, m, jobStartedLine, lifecycle.WorkerStarted{})
}

// unblockScript lets a script go on from "read x <never".
func unblockScript(t *testing.T, m *ProcessManager) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(m.Dir(), "never"), []byte("\n"), 0); err != nil {
		t.Fatal(err)
	}
}

func TestAWorkerThatCameAndWentUnseenIsKnownByItsLogAndItsResult(t *testing.T) {
	m := startTestListener(t, ": >logs/Worker_9; echo end; read x <never")
	expectEvents(t, m, jobCompletedLine, lifecycle.WorkerStarted{}, lifecycle.WorkerExited{})
}

func TestAnotherContainersLogIsNoJob(t *testing.T) {
	m := startTestListener(t, `: >logs/Worker_9; sh -c 'echo start; read x <never'; exit`)
	expectEvents(t, m, jobStartedLine)
	if m.HasWorker() {
		t.Fatal("a file and some child count as a worker")
	}
	unblockScript(t, m)
	expectEvents(t, m, newExitEvent("exit code 0"))
}

func TestAWorkerOfAnotherNameIsKnownByTheLogThatItHolds(t *testing.T) {
	m := startTestListener(t, `echo start; sh -c 'exec 3>logs/Worker_9; read x <never'; exit`)
	expectEvents(t, m, jobStartedLine, lifecycle.WorkerStarted{})
	unblockScript(t, m)
	expectEvents(t, m, lifecycle.WorkerExited{}, newExitEvent("exit code 0"))
}

func TestAWorkerThatLeftNoTraceIsKnownByItsResultOnceTheListenerHasEnded(t *testing.T) {
	m := startTestListener(t, "echo end; read x <never")
	expectEvents(t, m, jobCompletedLine)
	if m.HasWorker() {
		t.Fatal("a line alone counts as a worker")
	}
	m.SignalListener(syscall.SIGKILL)
	expectEvents(t, m, lifecycle.WorkerStarted{}, lifecycle.WorkerExited{}, newExitEvent("signal SIGKILL"))
}

func TestTheWorkersLogSaysWhenItHasHeardOfOurCancel(t *testing.T) {
	m := startTestListener(t, `trap : INT; ./Worker -c 'exec 3>logs/Worker_9; echo start; read x <never; echo heard >&3; exec sleep 600'`)
	expectEvents(t, m, jobStartedLine, lifecycle.WorkerStarted{})
	if err := os.WriteFile(filepath.Join(m.Dir(), "logs/Worker_99"), []byte("heard"), 0o644); err != nil {
		t.Fatal(err)
	}
	m.SignalListener(syscall.SIGINT)
	select {
	case event := <-m.Events():
		t.Fatalf("got %#v from another container's log", event)
	case <-time.After(100 * time.Millisecond):
	}
	unblockScript(t, m)
	expectEvents(t, m, lifecycle.WorkerCancelling{})
}

func TestAnUpdateEndsWithItsUpdaterAndNotWithAnothersMarker(t *testing.T) {
	m := startTestListener(t, `(read x <never; : >logs/ours.failed) & : >logs/theirs.done`)
	expectEvents(t, m, newExitEvent("exit code 0"))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := m.WaitForSelfUpdate(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v while the updater runs", err)
	}
	unblockScript(t, m)
	if err := m.WaitForSelfUpdate(t.Context()); err == nil || !strings.Contains(err.Error(), "ours.failed") {
		t.Errorf("got %v", err)
	}
}

func TestAnEarlierUpdatesMarkerSaysNothing(t *testing.T) {
	m := newTestManager(t, ": >logs/new.done")
	if err := errors.Join(os.WriteFile(filepath.Join(m.Dir(), "logs/old.failed"), nil, 0o644), m.StartListener()); err != nil {
		t.Fatal(err)
	}
	expectEvents(t, m, newExitEvent("exit code 0"))
	if err := m.WaitForSelfUpdate(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestAJobIsCompletedIfItsListenerLivedToReportIt(t *testing.T) {
	m := startTestListener(t, `./Worker -c ': >logs/Worker_9'; echo end; kill -KILL $$`)
	expectEvents(t, m, lifecycle.WorkerStarted{}, jobCompletedLine, lifecycle.WorkerExited{}, newExitEvent("signal SIGKILL"))
}

func TestAnOrphanedWorkerIsJudgedByItsExitCode(t *testing.T) {
	for code, died := range map[string]bool{"102": false, "1": true} {
		t.Run(code, func(t *testing.T) {
			m := startTestListener(t, `./Worker -c ': >logs/Worker_9; read x <never; exit `+code+`' & wait`)
			expectEvents(t, m, lifecycle.WorkerStarted{})
			m.SignalListener(syscall.SIGKILL)
			expectEvents(t, m, newExitEvent("signal SIGKILL"))
			unblockScript(t, m)
			expectEvents(t, m, lifecycle.WorkerExited{IsOrphaned: true, HasCrashed: died})
		})
	}
}

func TestSignalJobSparesTheListenerTheWorkerAndItsHelper(t *testing.T) {
	// The helper says when the step has died, which takes all three alive.
	m := startTestListener(t, `./Worker -c './Helper -c "sh -c \"echo ready; read x <never\"; echo end; read x <never"; exit'; exit`)
	expectEvents(t, m, listeningLine)
	m.SignalJob(syscall.SIGKILL)
	expectEvents(t, m, lifecycle.WorkerStarted{}, jobCompletedLine)
	if left := proc.ListProcesses(); len(left) != 3 {
		t.Errorf("left alive: %v", left)
	}
}

func TestAHelperIsAStepUnlessItReadsTheLog(t *testing.T) {
	m := startTestListener(t, `echo 'echo ready; read x <never' | tee log >task; ./Worker -c './Helper log & ./Helper task; exit'; exit`)
	expectEvents(t, m, listeningLine, listeningLine)
	m.findWorker()
	processes := Job{manager: m}.ListProcesses()
	if len(processes.Steps) != 1 || len(processes.Steps[0]) != 1 || !m.isBuiltinStep(processes.Steps[0][0]) || len(processes.Detached)+len(processes.External) > 0 {
		t.Errorf("got %+v, want only the plugin host of the step", processes)
	}
}

func TestReaperStopsWatchingAWorkerThatTheListenerReaped(t *testing.T) {
	m := startTestListener(t, `./Worker -c ': >logs/Worker_9; read x <never'; read x <never`)
	expectEvents(t, m, lifecycle.WorkerStarted{})
	worker := m.worker.process.Load()
	worker.Signal(syscall.SIGKILL)
	expectEvents(t, m, lifecycle.WorkerExited{})
	reaper := reflect.ValueOf(m.Reaper).Elem()
	mutex := (*sync.Mutex)(reaper.FieldByName("mu").Addr().UnsafePointer())
	mutex.Lock()
	defer mutex.Unlock()
	if reaper.FieldByName("watched").MapIndex(reflect.ValueOf(worker.Pid)).IsValid() {
		t.Errorf("the reaper still watches pid %d", worker.Pid)
	}
}

func TestClearAsksFirstAndThenKills(t *testing.T) {
	m := startTestListener(t, `sh -c 'trap ": >asked" TERM; echo ready; while :; do sleep 600 & wait; done' &`)
	for range 2 {
		<-m.Events() // the line and the exit, as the daemon may print after it
	}
	m.TerminateRemainingProcesses(t.Context())
	if _, err := os.Stat(filepath.Join(m.Dir(), "asked")); err != nil || !m.Reaper.IsChildless() {
		t.Errorf("no SIGTERM (%v), or processes are left: %v", err, proc.ListProcesses())
	}
}

func TestAFailedCommandIsExplainedByItsLastComplaint(t *testing.T) {
	m := newTestManager(t, "seq 100000; echo first >&2; echo last >&2; echo >&2; exit 1")
	tail, err := m.RunListener(t.Context(), driver.ListenerCommand{Args: []string{"configure", "--url"}, Env: os.Environ()})
	if err == nil || err.Error() != "Listener configure failed with exit code 1: last" {
		t.Errorf("got %v", err)
	}
	if len(tail) > 8<<10 || !strings.Contains(tail, "\n100000\n") {
		t.Errorf("kept %d bytes, want the last few thousand", len(tail))
	}
}

func TestACommandThatRunsOutOfTimeIsKilledWithItsChildren(t *testing.T) {
	m := newTestManager(t, "sleep 600 & wait")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := m.RunListener(ctx, m.getLaunch()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	patient, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if m.Reaper.WaitChildless(patient) != nil {
		t.Errorf("left alive: %v", proc.ListProcesses())
	}
}

func TestAPanicOverALineBecomesAnEvent(t *testing.T) {
	m := newTestManager(t, "echo line; read x <never")
	m.Profile.ParseLine = func([]byte, bool) provider.ListenerLine { panic("a bug") }
	if err := m.StartListener(); err != nil {
		t.Fatal(err)
	}
	if event, ok := (<-m.Events()).(lifecycle.Panicked); !ok || !strings.Contains(event.Err.Error(), "a bug") {
		t.Errorf("got %#v", event)
	}
}

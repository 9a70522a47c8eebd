package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/fakeagent/behavior"
)

type worker struct {
	*process
	assignment
	// canceled ends with either order; stopping only with a shutdown.
	canceled context.Context
	tracking string // the variable by which the job's leftovers are found

	failsOnShutdown atomic.Bool
}

// work runs one job. It carries on if its listener dies.
func work(p *process, v vendor) int {
	signals := subscribe(p.handledSignals()...)
	go func() {
		for s := range signals {
			if s == unix.SIGTERM {
				p.stop()
			}
		}
	}()
	p.openDiagnostics("Worker", "WORKER_DIAGLOGPATH")

	const listenerPipe = 3
	unix.CloseOnExec(listenerPipe)
	orders := json.NewDecoder(os.NewFile(listenerPipe, "listener"))
	w := &worker{process: p, tracking: "VSTS_PROCESS_LOOKUP_ID=vsts_" + rand.Text()}
	if p.isGitHub() {
		w.tracking = "RUNNER_TRACKING_ID=github_" + rand.Text()
	}
	if err := orders.Decode(&w.assignment); err != nil {
		return exitTerminated
	}
	p.selectBehaviors(w.Launch)
	defer w.Job.feed().attach()()
	var cancel context.CancelFunc
	w.canceled, cancel = context.WithCancel(p.stopping)
	defer cancel()
	go func() {
		for next := order(""); orders.Decode(&next) == nil; cancel() {
			if next != orderCancel {
				w.failsOnShutdown.Store(next == orderFail)
				p.trace("WORKER", "INFO", "HostContext", p.product+" will be shutdown for UserCancelled")
				p.stop()
			}
		}
	}()

	p.trace("WORKER", "INFO", "Worker", w.Job.logged())
	p.trace("WORKER", "INFO", "JobRunner", "Running job: "+w.Job.JobDisplayName)
	startupDelay, _ := time.ParseDuration(os.Getenv(behavior.WorkerStartupVariable)) // unset is no delay
	time.Sleep(startupDelay)
	p.at(w.canceled, behavior.WorkerStart)
	outcome := w.runSteps()
	w.killLeftovers()
	p.trace("WORKER", "INFO", "JobRunner", "Job result after all job steps finish: "+outcome.result.String())
	p.at(w.canceled, behavior.WorkerReporting)
	exitCode := w.reportOutcome(v, outcome)
	p.at(w.canceled, behavior.WorkerReported)
	return exitCode
}

// reportOutcome sends the job's result, and returns the worker's exit code. If that fails, GitHub's worker throws,
// and Azure's exits as if a step had failed.
func (w *worker) reportOutcome(v vendor, o outcome) (exitCode int) {
	w.trace("WORKER", "INFO", "JobRunner", "Raising job completed event")
	err := v.report(w.Job, o)
	switch {
	case w.isGitHub() && err != nil:
		w.trace("WORKER", "ERR ", "JobRunner", "Catch exception while attempting to complete job "+w.Job.JobID+", job request 0.")
		w.trace("WORKER", "ERR ", "Worker", "System.AggregateException: One or more errors occurred.")
		return exitTerminated
	case w.isGitHub():
		if w.canceled.Err() == nil {
			w.trace("WORKER", "INFO", "Worker", "Job completed.")
		}
	case err == nil:
		w.record("INFO", "JobRunner", "Timeline record updates completed - Job completed event raised successfully - Final result: "+o.result.String())
	case refusalOf(err).status == http.StatusNotFound:
		w.record("ERR ", "JobRunner", "TaskOrchestrationPlanNotFoundException received, while attempting to raise JobCompletedEvent for job "+w.Job.JobID+".")
		o.result = failed
	default:
		w.record("ERR ", "JobRunner", "Timeline record updates failed - All 5 retry attempts exhausted, throwing AggregateException")
		o.result = failed
	}
	return exitResultBase + int(o.result)
}

func (w *worker) runSteps() outcome {
	var hasFailed atomic.Bool
	var backgroundSteps sync.WaitGroup
	for i, s := range w.Job.Steps {
		ctx := w.canceled
		if s.Condition == "always()" {
			ctx = w.stopping
		} else if hasFailed.Load() {
			continue
		}
		if ctx.Err() != nil {
			continue
		}
		run := func() {
			if err := w.runStep(ctx, i, s); err != nil {
				_, _ = fmt.Fprintf(w.Job.feed(), "##[error]%v\n", err)
				hasFailed.Store(true)
			}
		}
		if s.Background {
			backgroundSteps.Go(run)
		} else {
			run()
		}
	}
	backgroundSteps.Wait()
	switch shutdown := w.stopping.Err() != nil; {
	case shutdown && (w.isGitHub() || w.failsOnShutdown.Load()):
		return outcome{result: failed, shutdown: true}
	case w.canceled.Err() != nil:
		return outcome{result: canceled, shutdown: shutdown}
	case hasFailed.Load():
		return outcome{result: failed}
	}
	return outcome{result: succeeded}
}

func (w *worker) runStep(ctx context.Context, index int, s step) error {
	workspace, temp := filepath.Join(w.WorkDir, "1", "s"), filepath.Join(w.WorkDir, "_temp")
	if w.isGitHub() {
		workspace = filepath.Join(w.WorkDir, "widgets", "widgets")
	}
	script := filepath.Join(temp, fmt.Sprintf("step-%d.sh", index))
	if err := errors.Join(os.MkdirAll(workspace, 0o777), os.MkdirAll(temp, 0o777), os.WriteFile(script, []byte(s.script()), 0o666)); err != nil {
		return err
	}
	shell, err := exec.LookPath("bash")
	if err != nil {
		shell = "/bin/sh"
	}
	cmd := exec.Command(shell, "-e", script)
	cmd.Dir, cmd.Env = workspace, append(os.Environ(), w.tracking)
	cmd.Stdout, cmd.Stderr = w.Job.feed(), w.Job.feed()
	if s.Background {
		// All steps share one feed, so a background step's output is sent as one block.
		var output bytes.Buffer
		cmd.Stdout, cmd.Stderr = &output, &output
		defer func() { _, _ = fmt.Fprintf(w.Job.feed(), "<step %d>%s</step %[1]d>\n", index, &output) }()
	}
	// A daemon may hold the pipe. The floor leaves time to pass on what the step itself printed.
	cmd.WaitDelay = max(w.scaled(5*time.Second), 250*time.Millisecond)
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", cmd.Process.Pid), []byte("500"), 0) // it may be over already
	w.Job.feed().stepStarted(index)

	running, ended := context.WithCancel(context.Background())
	defer ended()
	defer context.AfterFunc(ctx, func() { w.cancelStep(running, cmd.Process) })()
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}

// cancelStep signals the step's shell alone, never its children.
func (w *worker) cancelStep(running context.Context, shell *os.Process) {
	err := shell.Signal(unix.SIGINT)
	if errors.Is(err, unix.EPERM) && w.isGitHub() {
		os.Exit(134) // its kill then throws, and only Azure's worker catches that
	}
	if err == nil && w.wait(running, 7500*time.Millisecond) &&
		shell.Signal(unix.SIGTERM) == nil && w.wait(running, 2500*time.Millisecond) {
		_ = shell.Kill()
	}
}

// killLeftovers ends the job's processes that still carry its tracking variable.
func (w *worker) killLeftovers() {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ"); bytes.Contains(environ, []byte(w.tracking)) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

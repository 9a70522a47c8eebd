package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"onejob/test/fakeagent/behavior"
)

// assignment is the first thing that a listener sends its worker. Orders may follow.
type assignment struct {
	Job     *jobMessage
	WorkDir string
	Launch  int
}

type order string

const (
	orderCancel   order = "cancel"   // the service's: always() steps still run
	orderShutDown order = "shutdown" // the listener's own: nothing more runs
	orderFail     order = "fail"     // a shutdown that the service wants reported as a failure
)

// dispatch is the listener's side of one job.
type dispatch struct {
	*listener
	job      *jobMessage
	shut     context.CancelFunc
	canceled chan struct{}
	done     chan struct{}
	result   result // valid once done is closed
}

func (l *listener) dispatch(job *jobMessage) *dispatch {
	ctx, shut := context.WithCancel(context.Background())
	d := &dispatch{listener: l, job: job, shut: shut, canceled: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(d.done)
		defer shut()
		defer job.feed().attach()()
		d.run(ctx)
	}()
	return d
}

func (d *dispatch) cancel() {
	d.record("INFO", "JobDispatcher", "Job cancellation request "+d.job.JobID+" received, cancellation timeout 5 minutes.")
	select {
	case d.canceled <- struct{}{}:
	default:
	}
}

// shutDown waits for the worker with no deadline, as the real listeners do.
func (d *dispatch) shutDown() {
	d.shut()
	<-d.done
}

// run may end with a start line and no end line.
func (d *dispatch) run(ctx context.Context) {
	if !d.at(ctx, behavior.JobAcquired) {
		return
	}
	announce := func() { d.say(lineJobStart, d.job.JobDisplayName) }
	if late := d.findBehavior(behavior.KindLateStartLine); late != nil {
		time.AfterFunc(late.Duration, announce)
	} else {
		announce()
	}
	if !d.at(ctx, behavior.JobAnnounced) || !d.firstRenewal(ctx) || len(d.canceled) > 0 {
		return
	}
	d.broker.beforeWorker()
	d.result = d.superviseWorker(ctx)
	if !d.has(behavior.KindNoResultLine) {
		d.record("INFO", "JobDispatcher", "finish job request for job "+d.job.JobID+" with result: "+d.result.String())
		d.say(lineJobEnd, d.job.JobDisplayName, d.result)
	}
}

func (d *dispatch) firstRenewal(ctx context.Context) bool {
	for attempt := 1; ; attempt++ {
		err := d.broker.renew(ctx, d.job)
		if err == nil || refusalOf(err).status == http.StatusNotFound || attempt > 5 || !d.wait(ctx, seconds(1, 10)) {
			return err == nil
		}
	}
}

// keepLease closes lost when it gives the job up.
func (d *dispatch) keepLease(ctx context.Context, lost chan<- struct{}) {
	for d.wait(ctx, time.Minute) {
		if err := d.broker.renew(ctx, d.job); ctx.Err() == nil && d.losesLease(err) {
			close(lost)
			return
		}
	}
}

func (d *dispatch) superviseWorker(ctx context.Context) result {
	worker, pipe, err := d.startWorker()
	if err != nil {
		return d.reportCrash()
	}
	defer func() { _ = pipe.Close() }()
	// A worker that cannot be written to has died, which Wait reports.
	orders := json.NewEncoder(pipe)
	_ = orders.Encode(assignment{Job: d.job, WorkDir: d.workDir(d.broker.identity()), Launch: d.launch})
	exited, lost := make(chan struct{}), make(chan struct{})
	go func() {
		_ = worker.Wait() // the exit code says all
		close(exited)
	}()
	go d.keepLease(ctx, lost)
	d.at(ctx, behavior.WorkerSpawned)

	var overruled result
	var kill <-chan time.Time
	for shutdown := ctx.Done(); ; {
		select {
		case <-shutdown:
			shutdown, overruled = nil, canceled
			next := d.broker.beforeShutdown()
			if next == orderFail {
				overruled = failed
			}
			_ = orders.Encode(next)
		case <-d.canceled:
			// Not scaled: it bounds the job's always() steps, which a time scale does not shorten.
			overruled, kill = canceled, time.After(285*time.Second)
			_ = orders.Encode(orderCancel)
		case <-lost:
			lost, overruled = nil, abandoned
			_ = orders.Encode(orderCancel)
		case <-kill:
			_ = worker.Process.Kill()
		case <-exited:
			exitCode := worker.ProcessState.ExitCode()
			if d.isGitHub() {
				d.record("INFO", "ProcessInvokerWrapper", fmt.Sprintf("Finished process %d with exit code %d, and elapsed time 00:00:01.", worker.Process.Pid, exitCode))
			}
			// The worker's exit code is then ignored, even if the renewal failed only because the worker had just reported.
			if overruled != succeeded {
				return overruled
			}
			d.record("INFO", "JobDispatcher", fmt.Sprintf("Worker finished for job %s. Code: %d", d.job.JobID, exitCode))
			if r := result(exitCode - exitResultBase); r >= 0 && int(r) < len(resultNames) {
				return r
			}
			return d.reportCrash()
		}
	}
}

func (d *dispatch) startWorker() (*exec.Cmd, *os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = reader.Close() }()
	worker := exec.Command(filepath.Join(d.bin, d.product+".Worker"), "spawnclient", "3", "4")
	worker.Dir, worker.ExtraFiles, worker.Stdout = d.bin, []*os.File{reader}, relay{}
	if err := worker.Start(); err != nil {
		_ = writer.Close()
		return nil, nil, err
	}
	return worker, writer, nil
}

// relay is not a file, so the worker gets a pipe to the listener rather than the listener's own stdout.
type relay struct{}

func (relay) Write(text []byte) (int, error) {
	_, _ = os.Stdout.Write(text)
	return len(text), nil
}

func (d *dispatch) reportCrash() result {
	d.record("INFO", "JobDispatcher", "Return code 137 indicate worker encounter an unhandled exception or app crash.")
	if !d.broker.reportsCrash() {
		return failed
	}
	switch err := d.vendor.report(d.job, outcome{result: failed}); {
	case d.isGitHub() && err != nil:
		d.record("ERR ", "JobDispatcher", "Fail to raise job completion back to service.")
	case !d.isGitHub() && err == nil:
		d.record("INFO", "JobDispatcher", "Plan event reporting completed successfully [JobId:"+d.job.JobID+", Result:Failed]")
	}
	return failed
}

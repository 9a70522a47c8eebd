package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
	"onejob/test/soak/baseline"
)

// contender is what runs as PID 1. run.sh and the bare listener get a just-in-time configuration that is ready.
type contender string

const (
	onejob contender = "onejob"
	runSh  contender = "run.sh"
	shell  contender = "shell"
	bare   contender = "bare"
)

var entrypoints = []contender{onejob, runSh, shell}

// imageVariables are set in GitHub's own image. Without the second, run.sh ignores TERM.
var imageVariables = []string{"ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1", "RUNNER_MANUALLY_TRAP_SIG=1"}

// patience bounds a whole trial.
const patience = 15 * time.Minute

// trial is one container and its service.
type trial struct {
	*harness.Container
	who     contender
	service sim.Service
	agent   *harness.Agent
	spec    harness.Spec
	ctx     context.Context
	cleanUp []func()
}

// newTrial prepares a container with the fake agent.
func newTrial(who contender, platform string, options sim.Options, env ...string) *trial {
	service := must(sim.New(platform, options))
	return prepare(who, service, must(harness.NewFakeAgent(platform)), env).closing(service.Close)
}

// newRealTrial prepares a container with GitHub's runner and an empty home.
func newRealTrial(who contender, env ...string) *trial {
	service := must(sim.New(sim.PlatformGitHub, sim.Options{}))
	t := prepare(who, service, must(harness.NewAgent(sim.PlatformGitHub)), env).closing(service.Close)
	// With no $HOME/.config the runner keeps its cache in /usr/share. The user of GitHub's image may not write there,
	// but ours may if it is the machine's root.
	share := filepath.Join(filepath.Dir(t.agent.Home), "share")
	check(os.Mkdir(share, 0o555))
	t.spec.Mounts = []harness.Mount{harness.Bind(share, "/usr/share")}
	return t
}

func prepare(who contender, service sim.Service, agent *harness.Agent, env []string) *trial {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t := &trial{who: who, service: service, agent: agent, ctx: ctx}
	switch who {
	case onejob:
		t.spec = must(harness.NewOnejobSpec(service, agent))
	case shell:
		t.spec = baseline.Spec(service, agent, "bench", t.file("token", []byte(service.Token())))
	case runSh:
		t.spec = must(harness.NewBareListenerSpec(ctx, service, agent, "bench"))
		t.spec.Command = []string{filepath.Join(agent.Dir, "run.sh")}
	case bare:
		t.spec = must(harness.NewBareListenerSpec(ctx, service, agent, "bench"))
	}
	t.spec.Env = append(t.spec.Env, env...)
	return t.closing(cancel)
}

// closing adds to what close does.
func (t *trial) closing(undo func()) *trial {
	t.cleanUp = append(t.cleanUp, undo)
	return t
}

func (t *trial) file(name string, content []byte) string {
	path := filepath.Join(t.agent.Home, name)
	check(os.WriteFile(path, content, 0o644))
	return path
}

func (t *trial) start() { t.Container = must(harness.Start(t.spec)) }

func (t *trial) close() {
	t.Kill()
	for _, undo := range t.cleanUp {
		undo()
	}
	check(t.agent.Remove())
}

// expect ends the run, with the container's output, if the trial did not go as its figure assumes.
func (t *trial) expect(ok bool, what string) {
	if !ok {
		check(fmt.Errorf("%s on %s: expected %s\n%s", t.who, t.service.Platform(), what, t.FormatTail()))
	}
}

// untilPolling returns the time of the listener's first poll for a job after since.
func (t *trial) untilPolling(since time.Time) (at time.Time) {
	err := t.service.WaitUntil(t.ctx, func() bool {
		for _, call := range t.service.Calls() {
			if call.Op == sim.OpPoll && call.Time.After(since) {
				at = call.Time
				return true
			}
		}
		return false
	})
	t.expect(err == nil, "a poll")
	return at
}

func (t *trial) untilExit() harness.Exit {
	exit, err := t.Wait(t.ctx)
	t.expect(err == nil, "an exit")
	return exit
}

// untilRemoved is untilExit for a run that must leave nothing.
func (t *trial) untilRemoved() harness.Exit {
	exit := t.untilExit()
	t.expect(t.service.RecordCount() == 0, "an empty pool")
	return exit
}

func (t *trial) latch() *harness.JobBarrier {
	latch := must(t.agent.NewJobBarrier())
	t.closing(latch.Close)
	return latch
}

func (t *trial) untilReached(latch *harness.JobBarrier) {
	select {
	case <-latch.Reached():
		return
	case <-t.Exited():
	case <-t.ctx.Done():
	}
	t.expect(false, "a running job")
}

// startHeldJob starts the container on a job, and returns once the job waits at its first step. Any other steps follow.
func (t *trial) startHeldJob(steps ...string) (sim.JobID, *harness.JobBarrier) {
	latch := t.latch()
	id := t.service.QueueJob(sim.NewScriptJob(append([]string{latch.Script()}, steps...)...))
	t.start()
	t.untilReached(latch)
	return id, latch
}

package main

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"onejob/test/fakeagent/behavior"
)

// broker is a listener's conversation with its service.
type broker interface {
	identity() settings
	// greet prints that it is connecting, which proves nothing.
	greet()
	createSession(ctx context.Context) error
	deleteSession(ctx context.Context) error
	poll(ctx context.Context, busy bool) (*message, error)
	// The verdicts print why an error is fatal and give the exit code, or give carryOn. failures includes this one.
	sessionVerdict(err error) int
	pollVerdict(err error, failures int) int
	// acquire gives a job, or else carryOn or the exit code.
	acquire(ctx context.Context, offer *message) (*jobMessage, int)
	renew(ctx context.Context, job *jobMessage) error
	// These make the requests that come just before a step. beforeShutdown gives the order for the worker.
	beforeListening()
	beforeWorker()
	beforeShutdown() order
	// reportsCrash reports whether it tells the service of a worker that has died.
	reportsCrash() bool
	// finish tidies up after the one job, and gives the exit code.
	finish(result result) int
}

// carryOn is a verdict that is no exit code.
const carryOn = -1

type message struct {
	MessageID   int
	MessageType string
	Body        string
}

type listener struct {
	*process
	vendor vendor
	broker broker
	busy   atomic.Bool
}

// listen is the run command.
func listen(p *process, v vendor) (code int) {
	if !p.at(p.stopping, behavior.Start) {
		return exitOK
	}
	b, code := v.open()
	if b == nil {
		return code
	}
	l := &listener{process: p, vendor: v, broker: b}
	if code := l.connect(p.stopping); code != carryOn {
		return code
	}
	p.endSession = func() { _ = l.disconnect() }
	if p.isGitHub() {
		p.say("Current runner version: '%s'", p.version())
	}
	b.beforeListening()
	p.say(lineListening)
	if p.at(p.stopping, behavior.Listening) {
		code = l.serve()
	}
	// Azure lets this failure escape, even after a finished job.
	if err := l.disconnect(); err != nil && !p.isGitHub() && code == exitOK {
		p.complain(lineUnhandled, describe(err))
		return exitRetryable
	}
	return code
}

func (l *listener) disconnect() error {
	ctx, cancel := context.WithTimeout(context.Background(), max(l.scaled(30*time.Second), time.Second))
	defer cancel()
	return l.broker.deleteSession(ctx)
}

// connect creates a session. It retries most errors for ever, and mentions only the first.
func (l *listener) connect(ctx context.Context) int {
	const maxConflicts = 8
	conflicts := 0
	for attempt := 1; ; attempt++ {
		l.broker.greet()
		if !l.at(ctx, behavior.Connected) {
			return exitOK
		}
		err := l.broker.createSession(ctx)
		switch {
		case err == nil:
			if attempt > 1 {
				l.say(lineReconnected, l.product)
			}
			return carryOn
		case ctx.Err() != nil:
			return exitOK
		case refusalOf(err).status == http.StatusConflict:
			l.complain(lineConflict, strings.ToLower(l.product))
			if conflicts++; conflicts == maxConflicts {
				l.complain("Stop retry on SessionConflictException after retried for 240 seconds.")
				l.complain("Failed to create session. %s", describe(err))
				if l.isGitHub() {
					return exitConflict
				}
				return exitTerminated
			}
		default:
			if code := l.broker.sessionVerdict(err); code != carryOn {
				return code
			}
		}
		if attempt == 1 {
			l.connectError(describe(err))
		}
		if !l.wait(ctx, 30*time.Second) {
			return exitOK
		}
	}
}

// serve takes jobs. It keeps polling during one, and any way out cancels it.
func (l *listener) serve() int {
	ctx, stopPolling := context.WithCancel(l.stopping)
	messages, verdict := make(chan *message), make(chan int, 1)
	go func() { verdict <- l.receive(ctx, messages) }()
	var current *dispatch
	var finished <-chan struct{}
	defer func() {
		stopPolling()
		if current != nil {
			current.shutDown()
		}
	}()
	for {
		select {
		case code := <-verdict:
			return code
		case <-finished:
			if !l.at(ctx, behavior.JobDone) {
				return exitOK
			}
			if l.once {
				return l.broker.finish(current.result)
			}
			current, finished = nil, nil
			l.busy.Store(false)
		case m := <-messages:
			switch isCancel := m.MessageType == "JobCancellation"; {
			case isCancel && current != nil:
				current.cancel()
			case !isCancel && current == nil && l.at(ctx, behavior.JobOffered):
				job, code := l.broker.acquire(ctx, m)
				if code != carryOn {
					return code
				}
				if job != nil {
					l.busy.Store(true)
					current = l.dispatch(job)
					finished = current.done
				}
			}
		}
	}
}

// receive polls until the context ends or an error is fatal, and gives the exit code.
func (l *listener) receive(ctx context.Context, messages chan<- *message) int {
	for failures := 0; ctx.Err() == nil; {
		m, err := l.broker.poll(ctx, l.busy.Load())
		switch kind := refusalOf(err).kind; {
		case ctx.Err() != nil:
		case kind == "RunnerSessionInvalid" || kind == "TaskAgentSessionExpiredException":
			if code := l.connect(ctx); code != carryOn {
				return code
			}
		case err != nil:
			failures++
			if code := l.broker.pollVerdict(err, failures); code != carryOn {
				return code
			}
			if failures == 1 {
				l.connectError(describe(err))
			}
			if failures <= 5 {
				l.wait(ctx, seconds(15, 30))
			} else {
				l.wait(ctx, seconds(30, 60))
			}
		default:
			// GitHub says nothing when it recovers, and only a message resets its count.
			if failures > 0 && !l.isGitHub() {
				l.say(lineReconnected, l.product)
			}
			if m != nil || !l.isGitHub() {
				failures = 0
			}
			if m != nil {
				select {
				case messages <- m:
				case <-ctx.Done():
				}
			} else if !l.isGitHub() {
				l.wait(ctx, seconds(5, 15))
			}
		}
	}
	return exitOK
}

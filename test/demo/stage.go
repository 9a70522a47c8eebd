package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

// stage is one scene's service and container. After the first error its steps do nothing, so a scene reads as a script.
type stage struct {
	ctx       context.Context
	service   sim.Service
	agent     *harness.Agent
	latch     *harness.JobBarrier
	container *harness.Container
	notPID1   bool
	began     time.Time
	err       error

	mu      sync.Mutex
	printed int // how many of the container's lines
}

func perform(ctx context.Context, platform string, notPID1 bool, play func(*stage)) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	s := &stage{ctx: ctx, notPID1: notPID1, began: time.Now()}
	if s.service, err = sim.New(platform, sim.Options{}); err != nil {
		return err
	}
	defer s.service.Close()
	if s.agent, err = harness.NewAgent(platform); err != nil {
		return err
	}
	if s.latch, err = s.agent.NewJobBarrier(); err != nil {
		return err
	}
	defer s.latch.Close()

	s.showPool()
	play(s)
	s.showPool()
	if s.container != nil {
		s.container.Kill()
	}
	if s.err == nil && s.service.RecordCount() > 0 {
		s.err = errors.New("a registration was left behind")
	}
	if s.err != nil && s.container != nil {
		return fmt.Errorf("%w\n%s", s.err, s.container.FormatTail())
	}
	return s.err
}

func (s *stage) step(what string, do func() error) {
	if s.err != nil {
		return
	}
	if err := do(); err != nil {
		s.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (s *stage) start() {
	s.step("starting onejob", func() error {
		spec, err := harness.NewOnejobSpec(s.service, s.agent, "ONEJOB_NAME_PREFIX=demo", "ONEJOB_STOP_TIMEOUT=10s")
		if err != nil {
			return err
		}
		spec.NotPID1, spec.OnLine = s.notPID1, func(harness.Line) { s.catchUp() }
		if s.notPID1 {
			// The demo itself may be running as root.
			spec.Env = append(spec.Env, "RUNNER_ALLOW_RUNASROOT=1", "AGENT_ALLOW_RUNASROOT=1")
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.container, err = harness.Start(spec)
		return err
	})
}

func (s *stage) signal(signal syscall.Signal) {
	if s.err == nil {
		s.container.Signal(signal)
	}
}

func (s *stage) untilPhase(phase string) {
	s.step("waiting for phase "+phase, func() error {
		_, err := s.container.WaitPhase(s.ctx, phase, 1)
		return err
	})
}

func (s *stage) untilLine(text string) {
	s.step("waiting for "+text, func() error {
		_, err := s.container.WaitLine(s.ctx, harness.MatchSubstring(text))
		return err
	})
}

func (s *stage) untilWorking() {
	s.untilPhase("busy")
	s.step("waiting for the job's step", func() error {
		select {
		case <-s.latch.Reached():
			return nil
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	})
}

func (s *stage) untilExit(want int) {
	s.step("waiting for onejob to exit", func() error {
		exit, err := s.container.Wait(s.ctx)
		if err != nil {
			return err
		}
		report, err := s.container.ReadReport()
		if err != nil {
			return err
		}
		s.show("exit", fmt.Sprintf("code %d; outcome: %s; registration: %s", exit.Code, report.Outcome, report.Registration))
		if exit.Code != want {
			return fmt.Errorf("exit code %d, want %d", exit.Code, want)
		}
		return nil
	})
}

func (s *stage) narrate(event string) {
	if s.err == nil {
		s.show(">>", event)
	}
}

func (s *stage) showPool() {
	var agents []string
	for _, record := range s.service.Records() {
		state := "offline"
		if record.Busy {
			state = "busy"
		} else if record.Online {
			state = "online"
		}
		if !record.Enabled {
			state += ", disabled"
		}
		agents = append(agents, fmt.Sprintf("%s (%s)", record.Name, state))
	}
	s.show("POOL", cmp.Or(strings.Join(agents, ", "), "empty"))
}

func (s *stage) showJob(id sim.JobID) {
	job := s.service.Job(id)
	if job.Interrupted {
		job.Result += ", because its agent was stopped"
	}
	s.show("JOB", cmp.Or(job.Result, "not finished"))
}

// show prints after any output that came first.
func (s *stage) show(source, text string) {
	s.catchUp()
	s.print(time.Now(), source, text)
}

func (s *stage) print(at time.Time, source, text string) {
	fmt.Printf("%5.2fs  %-7s %s\n", at.Sub(s.began).Seconds(), source, text)
}

// catchUp prints onejob's phases and warnings, and the listener's timestamped lines.
func (s *stage) catchUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.container == nil {
		return
	}
	for _, line := range s.container.Lines()[s.printed:] {
		s.printed++
		log := line.ParseLog()
		_, said, stamped := strings.Cut(line.Text, "Z: ")
		switch {
		case line.Phase() != "":
			s.print(line.Time, "onejob", line.Phase()+": "+log.Text("reason"))
		case strings.EqualFold(log.Text("level"), "warn") || strings.EqualFold(log.Text("level"), "error"):
			s.print(line.Time, "onejob", log.Text("msg"))
		case log == nil && stamped:
			s.print(line.Time, "agent", fmt.Sprintf("%.90s", said))
		}
	}
}

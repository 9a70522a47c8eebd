package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"onejob/test/sim"
)

const help = `Commands:
  job SCRIPT     queue a job that runs this line of shell
  file PATH      queue a job that runs the script in this file
  cancel         cancel the unfinished jobs, as a user of the service would
  break [HOW]    break the broker: refuse (default), 503 or hang
  mend           mend the broker
  pool           list the agents and the jobs
  quit
`

// console is the user's view of a service. Only serve's goroutine uses it.
type console struct {
	service sim.Service
	out     io.Writer
	outage  *sim.Injection
	agents  []sim.Record // as last shown
	jobs    []sim.Job
}

func (c *console) print(format string, args ...any) { _, _ = fmt.Fprintf(c.out, format, args...) }

func (c *console) note(format string, args ...any) {
	c.print("%s %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// serve returns on quit, when the context ends, or when the input has ended and its jobs are over.
func (c *console) serve(ctx context.Context, in io.Reader) error {
	commands, changed := make(chan string), make(chan struct{}, 1)
	go func() {
		defer close(commands)
		for lines := bufio.NewScanner(in); lines.Scan(); {
			commands <- strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		}
	}()
	go func() {
		_ = c.service.WaitUntil(ctx, func() bool { // it ends with the context
			select {
			case changed <- struct{}{}:
			default:
			}
			return false
		})
	}()
	var done <-chan time.Time
	for input := commands; ; {
		select {
		case command, open := <-input:
			if !open {
				input = nil
			} else if command == "quit" {
				return nil
			}
			c.do(command)
		case <-changed:
		case <-done:
			return c.verdict()
		case <-ctx.Done():
			c.note("stopping")
			if input == nil {
				return c.verdict()
			}
			return nil
		}
		c.showChanges()
		if input == nil && done == nil && len(c.jobs) > 0 && len(c.agents) == 0 && !slices.ContainsFunc(c.jobs, unfinished) {
			done = time.After(lastCalls)
		}
	}
}

// lastCalls is how long onejob gets to confirm a removal that GitHub has made by itself.
const lastCalls = 5 * time.Second

func unfinished(job sim.Job) bool { return !job.Finished }

// verdict lets a script that pipes in its jobs go by the exit code.
func (c *console) verdict() error {
	for _, job := range c.jobs {
		if job.Result != sim.Succeeded {
			return fmt.Errorf("job %d: %s", job.ID, jobState(job))
		}
	}
	if len(c.agents) > 0 {
		return fmt.Errorf("agent %q is still registered", c.agents[0].Name)
	}
	return nil
}

func (c *console) do(command string) {
	verb, rest, _ := strings.Cut(command, " ")
	switch rest = strings.TrimSpace(rest); {
	case verb == "":
	case verb == "job" && rest != "":
		c.service.QueueJob(sim.NewScriptJob(rest))
	case verb == "file" && rest != "":
		script, err := os.ReadFile(rest)
		if err != nil {
			c.note("cannot queue it: %v", err)
			return
		}
		c.service.QueueJob(sim.NewScriptJob(strings.ReplaceAll(strings.TrimPrefix(string(script), "\ufeff"), "\r\n", "\n")))
	case command == "help":
		c.print("%s", help)
	case command == "cancel":
		for _, job := range c.jobs {
			c.service.CancelJob(job.ID)
		}
	case verb == "break" && slices.Contains([]string{"", "refuse", "503", "hang"}, rest):
		c.mend()
		if effect := map[string]sim.Effect{"503": sim.RespondStatus(503), "hang": sim.Hang()}[rest]; effect != nil {
			c.outage = c.service.InjectFault(sim.Fault{On: sim.AllBroker, Do: effect})
		} else {
			c.outage = c.service.RefuseConnections(sim.AllBroker)
		}
		c.note("the broker is broken (%s)", cmp.Or(rest, "refuse"))
	case command == "mend":
		c.mend()
		c.note("the broker works")
	case command == "pool":
		c.showChanges()
		c.note("agents: %d, jobs: %d", len(c.agents), len(c.jobs))
		for _, agent := range c.agents {
			c.print("  agent %q: %s\n", agent.Name, agentState(agent))
		}
		for _, job := range c.jobs {
			c.print("  job %d: %s\n", job.ID, jobState(job))
		}
	default:
		c.print("%q is not a command.\n%s", command, help)
	}
}

func (c *console) mend() {
	if c.outage != nil {
		c.outage.Clear()
	}
}

func (c *console) showChanges() {
	agents, jobs := c.service.Records(), c.service.Jobs()
	for _, agent := range agents {
		if i := indexOf(c.agents, agent); i < 0 || agentState(c.agents[i]) != agentState(agent) {
			c.note("agent %q: %s", agent.Name, agentState(agent))
		}
	}
	for i, job := range jobs {
		if i < len(c.jobs) && jobState(c.jobs[i]) == jobState(job) {
			continue
		}
		c.note("job %d: %s", job.ID, jobState(job))
		if job.Finished {
			for line := range strings.Lines(job.Log) {
				c.print("  | %s\n", strings.TrimRight(line, "\r\n"))
			}
		}
	}
	for _, agent := range c.agents {
		if indexOf(agents, agent) < 0 {
			agent, _ = c.service.FindRecord(agent.ID)
			by := map[sim.Caller]string{sim.BySupervisor: "onejob", sim.ByService: "the service"}[agent.RemovedBy]
			c.note("agent %q: removed by %s", agent.Name, cmp.Or(by, "the agent"))
		}
	}
	c.agents, c.jobs = agents, jobs
}

func indexOf(agents []sim.Record, agent sim.Record) int {
	return slices.IndexFunc(agents, func(other sim.Record) bool { return other.ID == agent.ID })
}

func agentState(agent sim.Record) string {
	switch {
	case agent.Busy:
		return "busy"
	case agent.Online:
		return "online"
	}
	return "offline"
}

func jobState(job sim.Job) string {
	switch {
	case job.Finished:
		return job.Result
	case job.Acquired:
		return "running"
	case job.Assigned:
		return "assigned"
	}
	return "queued"
}

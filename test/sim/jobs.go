package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The results of a job, as both services spell them.
const (
	Succeeded = "succeeded"
	Failed    = "failed"
	Canceled  = "canceled"
	Abandoned = "abandoned"
)

// JobID identifies a queued job.
type JobID int

// JobSpec describes a job to queue.
type JobSpec struct {
	Name  string // "build" if empty
	Steps []Step
	// Agent keeps the job for agents whose names start with it.
	Agent string
	// Container is the image in which the steps run, and Service that of a service named "db". Only a real runner reads them.
	Container, Service string
}

// Step is one shell script, with the condition success() or always().
type Step struct {
	Run    string
	Always bool
	// Background starts the next step without waiting for this one, as GitHub's runner does from 2.335.0.
	Background bool
	// Uses replaces Run with an action: a directory in the workspace, or OWNER/NAME@REF from PublishAction.
	// Only GitHub's real runner runs it.
	Uses string
}

// NewScriptJob returns a job that runs each of scripts as a step.
func NewScriptJob(scripts ...string) JobSpec {
	var spec JobSpec
	for _, script := range scripts {
		spec.Steps = append(spec.Steps, Step{Run: script})
	}
	return spec
}

// Job is what the service knows about a job.
type Job struct {
	ID      JobID
	Name    string
	Agent   string
	AgentID int64

	Assigned bool // the service has chosen an agent, which is now busy
	Acquired bool // that agent has taken it, so it can no longer be queued again
	Finished bool
	Result   string
	// Interrupted says that the worker reported a shutdown of its agent. The result is then failed on GitHub and
	// canceled on Azure.
	Interrupted  bool
	Lost         bool // it ended with no report from its agent
	Stranded     bool // it was assigned to a run-once agent that had done its job
	RequeueCount int

	// StepsRun holds the index of each step that began, and Log the last MiB of their output. A fake agent reports both
	// as they happen, a real runner at the end.
	StepsRun []int
	Log      string

	QueuedAt, AssignedAt, AcquiredAt, FinishedAt time.Time
	// LeaseExpiresAt is when the job is lost, unless it is renewed or reported.
	LeaseExpiresAt time.Time
}

const maxJobLog = 1 << 20

type job struct {
	Job
	spec     JobSpec
	record   *record
	log      []byte
	canceled bool
	// The sessions that have been told, so that each hears once.
	offeredTo, cancelSentTo string
	attached                int // live fake agent processes: see the feed
	deadline                alarm
}

func (j *job) snapshot() Job {
	s := j.Job
	s.StepsRun, s.Log = slices.Clone(s.StepsRun), string(j.log)
	return s
}

func (j *job) appendLog(text []byte) {
	j.log = append(j.log, text...)
	j.log = j.log[max(0, len(j.log)-maxJobLog):]
}

// uuid names the job (part 0) or one of its steps on the wire.
func (j Job) uuid(part int) string {
	return fmt.Sprintf("%08x-%04x-4000-8000-000000000000", j.ID, part)
}

func (s Step) condition(success string) string {
	if s.Always {
		return "always()"
	}
	return success
}

type board struct {
	jobs   []*job
	queued []*job
}

func (c *core) QueueJob(spec JobSpec) JobID {
	defer c.write()()
	if spec.Name == "" {
		spec.Name = "build"
	}
	j := &job{ID: JobID(len(c.jobs) + 1), Name: spec.Name, QueuedAt: time.Now(), spec: spec}
	c.jobs = append(c.jobs, j)
	c.enqueue(j)
	return j.ID
}

func (c *core) Job(id JobID) Job {
	defer c.read()()
	return c.jobs[id-1].snapshot()
}

func (c *core) Jobs() []Job {
	defer c.read()()
	var jobs []Job
	for _, j := range c.jobs {
		jobs = append(jobs, j.snapshot())
	}
	return jobs
}

func (c *core) CancelJob(id JobID) {
	defer c.write()()
	j := c.jobs[id-1]
	if !j.Acquired {
		c.finish(j, Canceled)
		return
	}
	j.canceled = true
	j.record.news.fire()
}

func (c *core) AbandonJob(id JobID) {
	defer c.write()()
	c.lose(c.jobs[id-1])
}

func (c *core) jobByID(id int64) *job {
	if id < 1 || id > int64(len(c.jobs)) {
		return nil
	}
	return c.jobs[id-1]
}

func (c *core) jobByUUID(uuid string) *job {
	var id int64
	if _, err := fmt.Sscanf(uuid, "%x-", &id); err != nil {
		return nil
	}
	return c.jobByID(id)
}

func (c *core) canTake(r *record, j *job) bool {
	secondJob := c.platform == PlatformAzure && c.switches.SecondJobRace
	return r.session != "" && r.online() && r.Enabled && !r.busy() && !r.removed() && (!r.spent || secondJob) &&
		strings.HasPrefix(r.Name, j.spec.Agent)
}

func (c *core) enqueue(j *job) {
	var oldest *record
	for _, r := range c.listening {
		if c.canTake(r, j) && (oldest == nil || r.ID < oldest.ID) {
			oldest = r
		}
	}
	if oldest == nil {
		c.queued = append(c.queued, j)
		return
	}
	c.assign(j, oldest)
}

func (c *core) offerWork(r *record) {
	if i := slices.IndexFunc(c.queued, func(j *job) bool { return c.canTake(r, j) }); i >= 0 {
		j := c.queued[i]
		c.queued = slices.Delete(c.queued, i, i+1)
		c.assign(j, r)
	}
}

func (c *core) assign(j *job, r *record) {
	j.record, r.job = r, j
	j.Agent, j.AgentID, j.Assigned, j.AssignedAt, j.Stranded = r.Name, r.ID, true, time.Now(), r.spent
	r.news.fire()
	c.after(&j.deadline, c.switches.PickupTimeout, func() {
		if c.platform == PlatformGitHub {
			c.requeue(j)
		} else {
			c.lose(j)
		}
	})
}

func (c *core) requeue(j *job) {
	j.deadline.stop()
	j.record.job, j.record, j.offeredTo = nil, nil, ""
	j.Agent, j.AgentID, j.Assigned, j.Stranded = "", 0, false, false
	j.RequeueCount++
	c.enqueue(j)
}

func (c *core) lose(j *job) {
	if !j.Finished {
		j.Lost = true
		c.finish(j, Abandoned)
	}
}

func (c *core) finish(j *job, result string) {
	if j.Finished {
		return
	}
	j.deadline.stop()
	j.Finished, j.FinishedAt, j.Result = true, time.Now(), result
	r := j.record
	if r == nil {
		c.queued = slices.DeleteFunc(c.queued, func(q *job) bool { return q == j })
		return
	}
	r.job, r.lastJob, r.spent = nil, j, r.spent || j.Acquired
	if j.Lost || !j.Acquired {
		// Nothing promises that the service tidies up after a job that went wrong.
		c.offerWork(r)
		return
	}
	r.settling = true
	c.after(&r.cleanup, c.switches.BusyAfterJob, func() {
		r.settling = false
		if r.ephemeral && c.switches.AutoRemoveDelay >= 0 {
			c.after(&r.cleanup, c.switches.AutoRemoveDelay, func() { c.remove(r, ByService) })
		}
		c.offerWork(r)
	})
}

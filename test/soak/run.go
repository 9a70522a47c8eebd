package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"onejob/supervisor/retry"
	"onejob/test/fakeagent/behavior"
	"onejob/test/fakeagent/journal"
	"onejob/test/harness"
	"onejob/test/sim"
)

const (
	// vendorScale shortens the fake agent's waits. The service's are shortened in prepare.
	vendorScale = 0.1
	// milestoneLimit is when a milestone that never came is taken as passed.
	milestoneLimit = 15 * time.Second
	// runLimit is when a run with no TERM in its plan counts as hung. The longest job and four hung calls take less.
	runLimit = 4 * time.Minute
	// settleLimit bounds each of the two waits after the exit: for the service to notice it, and for the sweep.
	settleLimit = time.Minute
)

// run is one container, with a simulated service of its own so that no other run's faults reach it.
type run struct {
	plan
	entrypoint entrypoint
	service    sim.Service
	agent      *harness.Agent
	container  *harness.Container
	token      string
	injected   []*sim.Injection // the blips

	reached map[milestone]chan struct{}
	actors  sync.WaitGroup

	mu sync.Mutex
	history
}

// history is what the soak did and saw. A zero time is never.
type history struct {
	termAt, killAt time.Time
	// mishapAt is when the first listener had its mishap, and relaunchAt when the second was started.
	mishapAt, relaunchAt time.Time
	hung                 bool
	exit                 harness.Exit
	adminDown            []span
	brokerDown           []span
	renewalsFail         []span
	reportsFail          []span              // when a worker could not report its job
	freeAt               map[int64]time.Time // when each record last stopped being busy
	left, unswept        []sim.Record
	notes                []harness.Line
}

type span struct{ from, to time.Time }

func startRun(e entrypoint, p plan) (*run, error) {
	r := &run{plan: p, entrypoint: e, reached: map[milestone]chan struct{}{}}
	r.freeAt = map[int64]time.Time{}
	for _, m := range milestones {
		r.reached[m] = make(chan struct{})
	}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	spec, err := e.spec(r)
	if err != nil {
		return nil, err
	}
	spec.Mounts = r.smallDisk()
	spec.OnLine = func(line harness.Line) {
		if strings.HasSuffix(line.Text, "Listening for Jobs") {
			r.reach(listening)
		}
	}
	if r.container, err = harness.Start(spec); err != nil {
		return nil, err
	}
	r.container.WaitSignalHandler(syscall.SIGTERM)
	r.reach(started)
	return r, nil
}

func (r *run) prepare() (err error) {
	if r.service, err = sim.New(r.platform, sim.Options{}); err != nil {
		return err
	}
	r.service.SetSwitches(func(s *sim.Switches) {
		s.SessionLifetime, s.PickupTimeout, s.BusyTimeout = 6*time.Second, 30*time.Second, 5*time.Second
		s.DeletedAgent, s.BusyAfterJob = r.deleted, r.busyAfterJob
		if r.isAgentKiller("first") {
			s.BusyTimeout = longBusyTimeout
		}
	})
	// Without one, a sweep by name would spare a leftover as the pool's possible placeholder.
	r.service.SeedRecord(sim.PlaceholderAgent("placeholder", time.Hour))
	for _, b := range r.blips {
		r.injected = append(r.injected, r.service.InjectFault(sim.Fault{On: b.op, Do: effects[b.effect], Times: b.times}))
	}
	if r.agent, err = harness.NewAgent(r.platform); err != nil {
		return err
	}
	quirks := []behavior.Behavior{behavior.ScaleTime(vendorScale)}
	if r.mishap != nil {
		if r.mishap.dooms {
			quirks = append(quirks, behavior.PrintAt(r.mishap.quirk.At, mishapLine).LimitToLaunches(1))
		}
		quirks = append(quirks, r.mishap.quirk.LimitToLaunches(1))
	}
	return errors.Join(r.agent.SetBehaviors(quirks...), r.replaceToken())
}

func (r *run) close() {
	r.service.Close()
	_ = r.agent.Remove() // the harness's clean-up tries again
}

// play carries out the plan, lets the service notice the exit, and sweeps.
func (r *run) play() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r.actors.Go(func() { r.watch(ctx) })
	r.schedule(ctx)
	exit, _ := r.container.Wait(ctx) // the plan ends with a kill

	// The simulator misses a death that overtakes the job's last renewal, and would wait out the whole lease.
	defer time.AfterFunc(settleLimit/2, r.abandonJobs).Stop()
	settling, settled := context.WithTimeout(ctx, settleLimit)
	defer settled()
	err := r.service.WaitUntil(settling, r.atRest)
	cancel()
	r.actors.Wait()
	r.exit, r.left = exit, r.records()
	r.noteMishap()
	if err != nil {
		return fmt.Errorf("the simulator kept a dead agent online or busy: %+v\n%s", r.left, r.log())
	}
	for _, b := range r.injected {
		b.Clear()
	}
	if err := r.sweep(); err != nil || r.atRest() {
		return err
	}
	// The dead listener's last request was still on its way, so the sweep came before the service had noticed the exit.
	settling, settled = context.WithTimeout(context.Background(), settleLimit)
	defer settled()
	return errors.Join(r.service.WaitUntil(settling, r.atRest), r.sweep())
}

const mishapLine = "the fake agent has its mishap"

// noteMishap finds out whether the plan's mishap came about, as its listener may have been stopped before that point.
func (r *run) noteMishap() {
	lines := r.container.Lines()
	if i := slices.IndexFunc(lines, func(line harness.Line) bool { return line.Text == mishapLine }); i >= 0 {
		r.mishapAt = lines[i].Time
	}
	if launches := journal.Read(r.agent.Dir, "run"); len(launches) > 1 {
		r.relaunchAt = launches[1].Time
	}
}

func (r *run) atRest() bool {
	return !slices.ContainsFunc(r.records(), func(record sim.Record) bool { return record.Busy || record.Online })
}

func (r *run) abandonJobs() {
	for _, job := range r.service.Jobs() {
		if job.Acquired {
			r.service.AbandonJob(job.ID)
		}
	}
}

func (r *run) schedule(ctx context.Context) {
	if r.completionFault != nil {
		r.injectCompletionFault(ctx)
	}
	r.at(ctx, r.job, func() { r.queue("first") })
	if r.secondJob {
		r.actors.Go(func() {
			select {
			case <-r.reached[acquired]:
				r.queue("second")
			case <-ctx.Done():
			}
		})
	}
	r.at(ctx, r.expiry, func() {
		r.note("tokens expire")
		r.service.ExpireTokens()
		if err := r.replaceToken(); err != nil {
			r.note("the token stays: %v", err)
		}
	})
	for _, o := range r.outages {
		r.at(ctx, &o.from, func() { r.disrupt(ctx, o) })
	}
	if o := r.jobOutage; o != nil {
		r.inJob(ctx, o.from.delay, func() { r.disrupt(ctx, *o) })
	}
	if s := r.shortage; s != nil {
		r.inJob(ctx, s.delay, func() { r.exhaust(ctx, *s) })
	}
	r.at(ctx, r.kill, func() { r.signal(syscall.SIGKILL, &r.killAt) })
	r.at(ctx, r.term, r.stop)
	if r.term == nil {
		r.at(ctx, &moment{started, runLimit}, func() {
			r.hung = true
			r.stop()
		})
	}
}

// at acts at a moment, unless that is nil or the container has exited by then.
func (r *run) at(ctx context.Context, m *moment, act func()) {
	if m == nil {
		return
	}
	r.actors.Go(func() {
		select {
		case <-r.reached[m.after]:
		case <-time.After(milestoneLimit):
		case <-ctx.Done():
		}
		select {
		case <-time.After(m.delay):
			act()
		case <-r.container.Exited():
		}
	})
}

// inJob acts that long after the job's first step has begun.
func (r *run) inJob(ctx context.Context, delay time.Duration, act func()) {
	r.actors.Go(func() {
		begun := func(job sim.Job) bool { return len(job.StepsRun) > 0 }
		if r.service.WaitUntil(ctx, func() bool { return slices.ContainsFunc(r.service.Jobs(), begun) }) == nil {
			r.at(ctx, &moment{acquired, delay}, act)
		}
	})
}

func (r *run) reach(m milestone) {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.reached[m]:
	default:
		close(r.reached[m])
	}
}

// watch follows the service's state until the context ends.
func (r *run) watch(ctx context.Context) {
	busy := map[int64]bool{}
	look := func() bool {
		for _, job := range r.service.Jobs() {
			if job.Acquired {
				r.reach(acquired)
			}
			if job.Finished {
				r.reach(finished)
			}
		}
		for _, record := range r.records() {
			if busy[record.ID] && !record.Busy {
				r.freeAt[record.ID] = time.Now()
			}
			busy[record.ID] = record.Busy
		}
		return false
	}
	_ = r.service.WaitUntil(ctx, look) // it ends only with the context
	look()
}

// records lists the registrations that the container made.
func (r *run) records() []sim.Record {
	return slices.DeleteFunc(r.service.Records(), func(record sim.Record) bool { return !strings.HasPrefix(record.Name, namePrefix) })
}

const zombieLine = "found a zombie"

// jobScript leaves an orphan, works, and then gives PID 1 five more seconds to have reaped it.
const jobScript = `orphan=$(sleep 0.1 >/dev/null 2>&1 & echo $!)
sleep %.3f
for _ in 1 2 3 4 5; do
	read -r _ _ state _ 2>/dev/null <"/proc/$orphan/stat" || exit 0
	sleep 1
done
[ "$state" != Z ] || echo ` + zombieLine

func (r *run) queue(name string) {
	r.note("the %s job is queued", name)
	job := sim.NewScriptJob(fmt.Sprintf(jobScript, r.jobLength.Seconds()))
	if r.isAgentKiller(name) {
		job = sim.NewScriptJob("sleep 0.1; kill -KILL 0")
	}
	job.Name = name
	r.service.QueueJob(job)
}

func (r *run) tokenFile() string { return filepath.Join(r.agent.SecretsDir(), "token") }

// replaceToken rotates the token as a secret store does: the new one is in place before the old one ends.
func (r *run) replaceToken() error {
	old := r.token
	r.token = r.service.IssueToken(sim.TokenSpec{})
	if _, err := r.agent.WriteSecret("token", r.token); err != nil {
		return err
	}
	r.service.RevokeToken(old)
	return nil
}

func (r *run) disrupt(ctx context.Context, o outage) {
	var fault *sim.Injection
	if o.effect == refused {
		fault = r.service.RefuseConnections(o.group)
	} else {
		fault = r.service.InjectFault(sim.Fault{On: o.group, Do: effects[o.effect]})
	}
	defer fault.Clear()
	r.note("%s: %s for %s", o.group, o.effect, o.length)
	for _, spans := range map[sim.Op][]*[]span{
		sim.AllREST:   {&r.adminDown},
		sim.AllBroker: {&r.brokerDown},
		sim.OpRenew:   {&r.renewalsFail},
		sim.AllOps:    {&r.adminDown, &r.renewalsFail, &r.reportsFail},
	}[o.group] {
		r.noteSpan(spans, o.length)
	}
	_ = retry.Sleep(ctx, o.length) // the run may end first
}

func (r *run) noteSpan(spans *[]span, length time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*spans = append(*spans, span{time.Now(), time.Now().Add(length)})
}

// stop does as a container platform does: TERM, then KILL when the budget ends.
func (r *run) stop() {
	r.signal(syscall.SIGTERM, &r.termAt)
	select {
	case <-time.After(r.budget):
		r.signal(syscall.SIGKILL, new(time.Time))
	case <-r.container.Exited():
	}
}

func (r *run) signal(s syscall.Signal, sentAt *time.Time) {
	*sentAt = time.Now()
	r.container.Signal(s)
	r.note("signal %d", s)
}

// sweep runs onejob sweep once, against a service that has recovered.
func (r *run) sweep() error {
	if len(r.left) == 0 {
		return nil
	}
	spec, err := harness.NewOnejobSpec(r.service, r.agent, "ONEJOB_REPORT_FILE")
	if err != nil {
		return err
	}
	spec.Command = slices.Concat(spec.Command, []string{"sweep", "--min-age", "0"}, r.entrypoint.sweepFlags)
	sweeper, err := harness.Start(spec)
	if err != nil {
		return err
	}
	defer sweeper.Kill()
	select {
	case <-sweeper.Exited():
	case <-time.After(settleLimit):
	}
	r.note("swept:\n%s", sweeper.Output())
	r.unswept = r.records()
	return nil
}

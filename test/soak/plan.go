package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/sim"
)

// milestone is a point in a run from which a moment is counted, so that faults land where they matter on any machine.
type milestone string

const (
	started   milestone = "started"
	listening milestone = "listening"
	acquired  milestone = "acquired"
	finished  milestone = "finished"
)

var milestones = []milestone{started, listening, acquired, finished}

type moment struct {
	after milestone
	delay time.Duration
}

func (m moment) String() string { return fmt.Sprintf("%s+%s", m.after, m.delay) }

// plan is all that is done to one run. It follows from the seed and the run's number alone.
type plan struct {
	platform string
	// shortLived signs onejob in as an App or a managed identity. Otherwise the token is in a file.
	shortLived bool
	budget     time.Duration
	idle       time.Duration // zero is no idle timeout

	job       *moment
	jobLength time.Duration
	secondJob bool // queued once the first has been acquired
	// killsAgent makes the first job of a repeating container kill its agent, which then stays busy.
	killsAgent bool

	term, kill, expiry *moment
	blips              []blip
	outages            []outage
	jobOutage          *outage // its delay counts from the job's first step
	shortage           *shortage
	mishap             *mishap
	completionFault    *completionFault

	deleted      sim.DeletedResponse
	busyAfterJob time.Duration
}

// blip spoils the first few requests of one kind.
type blip struct {
	op     sim.Op
	effect string
	times  int
}

// outage spoils every request of a group for a time.
type outage struct {
	group  sim.Op
	effect string
	from   moment
	length time.Duration
}

// shortage is a resource that runs out during the job.
type shortage struct {
	of            resource
	delay, length time.Duration // from the job's first step
}

type resource string

const (
	descriptors resource = "no descriptors for the entrypoint"
	disk        resource = "a full disk"
)

// mishap is a fault of the first listener.
type mishap struct {
	quirk behavior.Behavior
	// dooms is set if a job that this listener is given can never reach a worker, whatever the entrypoint does.
	// Such a run needs a TERM, as it may be left waiting for a worker or for another job.
	dooms bool
}

// endsListening reports whether the listener dies once it has a session, and before it has a job.
func (m *mishap) endsListening() bool {
	return m != nil && !m.dooms && (m.quirk.At == behavior.Listening || m.quirk.At == behavior.JobOffered)
}

const refused = "refused" // not an effect, as no request arrives

var effects = map[string]sim.Effect{
	"500":        sim.RespondStatus(500),
	"502 page":   sim.RespondHTML(502),
	"503":        sim.RespondStatus(503),
	"reset":      sim.ResetConnection(),
	"hang":       sim.Hang(),
	"throttled":  sim.Throttle(429, 2*time.Second),
	"lost reply": sim.DropResponse(),
	"late 504":   sim.HandleThen(sim.RespondStatus(504)),
	"late hang":  sim.HandleThen(sim.Hang()),
	"bare 404":   sim.RespondStatus(404),
	"404 page":   sim.RespondHTML(404),
	"empty 200":  sim.RespondStatus(200),
}

// gatewayEffects can pass for the service's word that an agent is gone.
var gatewayEffects = []string{"bare 404", "404 page", "empty 200"}

var mishaps = []mishap{
	{quirk: behavior.CrashAt(behavior.Registered)},
	{quirk: behavior.HangAt(behavior.Registered)},
	{quirk: behavior.CrashAt(behavior.Start)},
	{quirk: behavior.ExitAt(behavior.Start, 2)},
	{quirk: behavior.FreezeAt(behavior.Start)},
	{quirk: behavior.HangAt(behavior.Connected)},
	{quirk: behavior.CrashAt(behavior.Listening)},
	{quirk: behavior.ExitAt(behavior.Listening, 1)},
	{quirk: behavior.ExitAt(behavior.Listening, 2)},
	{quirk: behavior.HangAt(behavior.Listening), dooms: true},
	{quirk: behavior.FreezeAt(behavior.Listening), dooms: true},
	{quirk: behavior.CrashAt(behavior.JobOffered)},
	{quirk: behavior.CrashAt(behavior.JobAcquired), dooms: true},
	{quirk: behavior.CrashAt(behavior.JobAnnounced), dooms: true},
	{quirk: behavior.HangAt(behavior.JobAnnounced), dooms: true},
	{quirk: behavior.CrashAt(behavior.WorkerSpawned)},
	{quirk: behavior.CrashAt(behavior.JobDone)},
	{quirk: behavior.ExitAt(behavior.JobDone, 2)},
	{quirk: behavior.HangAt(behavior.JobDone)},
	{quirk: behavior.FreezeAt(behavior.JobDone)},
	{quirk: behavior.DelayStartLine(time.Second)},
	{quirk: behavior.DropSIGINT(1)},
	{quirk: behavior.IgnoreSIGINT()},
	{quirk: behavior.HangOnSIGINT()},
}

// fleetScale is how much faster jobs and outages pass here than in a fleet.
const fleetScale = 20

type dice struct{ *rand.Rand }

func (d dice) percent(n int) bool { return d.IntN(100) < n }

func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(limit))).Truncate(time.Millisecond)
}

// moment favours the first milliseconds after a milestone, where the races are.
func (d dice) moment(among ...milestone) *moment {
	return &moment{pick(d, among...), d.upTo(pick(d, 10*time.Millisecond, 100*time.Millisecond, 2*time.Second))}
}

// logNormal draws a length from the long-tailed kind of spread that builds and outages have, in the soak's time.
func (d dice) logNormal(median, ninetieth, most time.Duration) time.Duration {
	const z90 = 1.2816
	drawn := float64(median) * math.Pow(float64(ninetieth)/float64(median), d.NormFloat64()/z90)
	return (min(time.Duration(drawn), most) / fleetScale).Truncate(time.Millisecond)
}

// near is within a few milliseconds of m.
func (d dice) near(m moment) *moment {
	return &moment{m.after, max(0, m.delay+d.upTo(20*time.Millisecond)-10*time.Millisecond)}
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

func newPlan(seed uint64, number int) plan {
	d := dice{rand.New(rand.NewPCG(seed, uint64(number)))}
	p := plan{
		platform:     sim.Platforms[number%len(sim.Platforms)],
		shortLived:   d.percent(30),
		budget:       pick(d, 10*time.Second, 30*time.Second), // Docker's and Kubernetes' defaults, which cannot be scaled
		deleted:      pick(d, sim.DeletedNotFound, sim.DeletedUnauthorized, sim.DeletedSilent),
		busyAfterJob: pick(d, 0, 500*time.Millisecond),
	}
	if d.percent(15) {
		p.mishap = new(pick(d, mishaps...))
	}
	reachable := milestones[:2]
	if d.percent(80) {
		reachable = milestones
		p.job, p.jobLength, p.secondJob = d.moment(started, listening), d.logNormal(3*time.Minute, 15*time.Minute, 30*time.Minute), d.percent(20)
	}
	p.drawEnding(d, reachable)
	p.drawServiceFaults(d, reachable)
	if p.job != nil && d.percent(8) {
		p.drawJobOutage(d)
	} else if p.job != nil && d.percent(8) {
		p.shortage = &shortage{pick(d, descriptors, disk), d.upTo(p.jobLength + 1), d.upTo(5 * time.Second)}
	}
	p.drawCompletionFault(d)
	p.killsAgent = p.job != nil && p.jobOutage == nil && p.shortage == nil && p.completionFault == nil && d.percent(30)
	return p
}

// drawJobOutage lasts up to five of the vendor's minutes, which uses up the runner's renewals but not its polls.
// The job outlasts it, since a worker does not keep a result for that long.
func (p *plan) drawJobOutage(d dice) {
	o := outage{sim.AllOps, pick(d, refused, refused, "503", "hang", "reset"), moment{acquired, d.upTo(6 * time.Second)}, 10*time.Second + d.upTo(20*time.Second)}
	if o.effect != refused && d.percent(50) {
		o.group = sim.OpRenew
	}
	p.jobOutage, p.jobLength, p.secondJob = &o, o.from.delay+o.length+2*time.Second+d.upTo(5*time.Second), false
	if p.term != nil && p.term.after == acquired {
		p.term.delay += d.upTo(o.length)
	}
}

func (p *plan) drawEnding(d dice, reachable []milestone) {
	if p.job == nil || p.mishap != nil && p.mishap.dooms || d.percent(30) {
		p.term = d.moment(reachable...)
	}
	switch {
	case p.job == nil && d.percent(30):
		p.idle, p.term = time.Second, &moment{listening, 5 * time.Second}
	case p.job == nil:
	case p.term == nil && d.percent(15):
		p.idle = time.Second
		p.job = d.near(moment{listening, p.idle})
	case p.term != nil && p.term.after == listening && d.percent(60):
		p.job = d.near(*p.term)
	case p.term != nil && p.term.after == acquired && d.percent(75):
		p.term.delay = d.upTo(p.jobLength + 1) // a scale-down knows nothing of the job's progress
	}
	if d.percent(2) {
		p.kill = d.moment(reachable...)
	}
}

func (p *plan) drawServiceFaults(d dice, reachable []milestone) {
	if d.percent(25) {
		p.expiry = d.moment(reachable...)
	}
	for range 2 {
		if d.percent(30) {
			p.blips = append(p.blips, blip{
				op:     pick(d, sim.OpRegister, sim.OpRegister, sim.OpDelete, sim.OpDelete, sim.OpDisable, sim.OpList, sim.OpPools, sim.OpSession, sim.OpPoll),
				effect: pick(d, "500", "502 page", "reset", "hang", "throttled", "lost reply", "late 504", "late hang"),
				times:  pick(d, 1, 1, 2),
			})
		}
	}
	if d.percent(15) {
		p.blips = append(p.blips, blip{pick(d, sim.OpDelete, sim.OpDelete, sim.OpGet), pick(d, gatewayEffects...), pick(d, 1, 2, 4)})
	}
	for _, group := range []sim.Op{sim.AllREST, sim.AllBroker} {
		if !d.percent(15) {
			continue
		}
		o := outage{group, pick(d, refused, "503", "hang", "reset", "throttled"), *d.moment(reachable...), d.logNormal(30*time.Second, 3*time.Minute, 4*time.Minute)}
		if p.term != nil && d.percent(30) {
			o.from = *d.near(*p.term)
		}
		p.outages = append(p.outages, o)
	}
}

func (p plan) String() string {
	parts := []string{p.platform, fmt.Sprintf("grace period %s", p.budget)}
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(p.shortLived, "short-lived tokens")
	add(p.idle > 0, "idle timeout %s", p.idle)
	add(p.job != nil, "a job of %s at %s", p.jobLength, p.job)
	add(p.secondJob, "a second job")
	add(p.killsAgent, "if repeating, the job kills its agent")
	add(p.term != nil, "TERM at %s", p.term)
	add(p.kill != nil, "KILL at %s", p.kill)
	add(p.expiry != nil, "tokens expire at %s", p.expiry)
	for _, b := range p.blips {
		add(true, "%s: %s x%d", b.op, b.effect, b.times)
	}
	for _, o := range p.outages {
		add(true, "%s: %s for %s from %s", o.group, o.effect, o.length, o.from)
	}
	if o := p.jobOutage; o != nil {
		add(true, "in mid-job, %s: %s for %s from %s", o.group, o.effect, o.length, o.from.delay)
	}
	if s := p.shortage; s != nil {
		add(true, "%s for %s from %s into the job", s.of, s.length, s.delay)
	}
	if f := p.completionFault; f != nil {
		add(true, "the job is abandoned at its completion: %s for %s", f.effect, f.duration)
	}
	if p.mishap != nil {
		add(true, "listener: %s", behavior.Encode(p.mishap.quirk))
	}
	return strings.Join(parts, "; ")
}

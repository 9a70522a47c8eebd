package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

// Fault selects the requests that fail, and their effect. It applies before authentication, and to polls that are already open. If
// several faults match a request, the first one injected applies.
type Fault struct {
	On Op
	Do Effect
	// Skip lets that many matching requests through first.
	Skip int
	// Times is how many requests it hits; zero is until it is cleared.
	Times int
	// Chance, unless zero, is the probability that it hits a matching request, drawn from Seed.
	Probability float64
	Seed        uint64
	// Agent limits it to requests about agents whose names start with it. A probe or a pool look-up by the supervisor
	// is about no agent.
	Agent string
	// By limits it to one caller.
	By Caller
}

// Injection is an active fault.
type Injection struct {
	core   *core
	fault  Fault
	random *rand.Rand
	hits   int
	undo   func()
}

func (c *core) InjectFault(fault Fault) *Injection {
	defer c.write()()
	in := &Injection{core: c, fault: fault, random: rand.New(rand.NewPCG(fault.Seed, 0))}
	in.undo = func() { c.faults = slices.DeleteFunc(c.faults, func(other *Injection) bool { return other == in }) }
	c.faults = append(c.faults, in)
	if fault.On.covers(OpPoll) && fault.Probability == 0 {
		c.newFault.fire()
	}
	return in
}

// refuse closes ports until the injection is cleared.
func (c *core) refuse(ports ...*port) *Injection {
	defer c.write()()
	for _, p := range ports {
		p.refuse()
	}
	return &Injection{core: c, undo: func() {
		for _, p := range ports {
			p.accept()
		}
	}}
}

// Clear deactivates the fault. Requests that it made hang keep hanging, as on a broken network.
func (in *Injection) Clear() {
	defer in.core.write()()
	if in.undo != nil && !in.core.isClosed() {
		in.undo()
	}
	in.undo = nil
}

// HitCount returns the number of requests to which the fault applied. Refused connections are not counted.
func (in *Injection) HitCount() int {
	defer in.core.read()()
	return in.hits
}

// effectFor returns the effect that the request meets, or nil.
func (c *core) effectFor(call *Call) Effect {
	for _, in := range c.faults {
		f := &in.fault
		if !f.On.covers(call.Op) || f.By != "" && f.By != call.By || !strings.HasPrefix(call.Agent, f.Agent) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		if f.Probability > 0 && in.random.Float64() >= f.Probability {
			continue
		}
		if in.hits++; in.hits == f.Times {
			in.undo()
		}
		return f.Do
	}
	return nil
}

// BarrierPosition selects whether a barrier blocks a request before it is handled, or after that and before the response.
type BarrierPosition bool

const (
	Before BarrierPosition = false
	After  BarrierPosition = true
)

// RequestBarrier blocks requests until it is released. A request that is blocked Before is still handled if its client has
// disconnected.
type RequestBarrier struct {
	arrived, released chan struct{}
	arrive, release   sync.Once
}

// NewRequestBarrier returns a barrier for use in a custom [Fault]. [Service.BlockRequest] covers the usual case.
func NewRequestBarrier() *RequestBarrier {
	return &RequestBarrier{arrived: make(chan struct{}), released: make(chan struct{})}
}

// Arrived returns a channel that is closed once a request is blocked.
func (g *RequestBarrier) Arrived() <-chan struct{} { return g.arrived }

// Release unblocks all current and future requests.
func (g *RequestBarrier) Release() { g.release.Do(func() { close(g.released) }) }

// Block returns the effect that blocks a request at the barrier.
func (g *RequestBarrier) Block(when BarrierPosition) Effect {
	return func(x *exchange) reply {
		var answer reply
		if when == After {
			answer = x.proceed()
		}
		g.arrive.Do(func() { close(g.arrived) })
		select {
		case <-g.released:
		case <-x.core.closed:
		}
		if when == Before {
			answer = x.proceed()
		}
		return answer
	}
}

func (c *core) BlockRequest(op Op, when BarrierPosition) *RequestBarrier {
	g := NewRequestBarrier()
	c.InjectFault(Fault{On: op, Do: g.Block(when), Times: 1})
	return g
}

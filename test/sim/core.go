package sim

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"
)

// core is the state that both services share. Its exported methods lock; its others expect the lock to be held.
type core struct {
	platform string
	options  Options
	url      string
	token    string
	api      *port // serves the admin API, the job feed and the mirror
	ports    []*port
	closed   chan struct{}
	// throttled is the vendor's answer to a caller who must slow down.
	throttled func(status int, retryAfter time.Duration) reply

	mu          sync.Mutex
	changed     event
	switches    Switches
	credentials map[string]*credential
	quota       quota
	registry
	board
	ledger
	faults    []*Injection
	newFault  event
	published *Package
}

func newCore(platform string, options Options) *core {
	c := &core{
		platform:    platform,
		options:     options,
		closed:      make(chan struct{}),
		switches:    defaultSwitches(),
		credentials: map[string]*credential{},
		registry:    newRegistry(),
		ledger:      newLedger(options.CallHistorySize),
	}
	c.token = c.issue(accessToken, TokenSpec{})
	return c
}

func (c *core) Platform() string { return c.platform }
func (c *core) URL() string      { return c.url }
func (c *core) Token() string    { return c.token }

func (c *core) Env() []string {
	return []string{"ONEJOB_PLATFORM=" + c.platform, "ONEJOB_URL=" + c.url, "ONEJOB_TOKEN=" + c.token}
}

func (c *core) SetSwitches(change func(*Switches)) {
	defer c.write()()
	change(&c.switches)
	for _, r := range c.listening {
		r.news.fire()
	}
}

func (c *core) WaitUntil(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		changed := c.changed.next()
		c.mu.Unlock()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *core) Close() {
	defer c.write()()
	if c.isClosed() {
		return
	}
	close(c.closed)
	for _, p := range c.ports {
		p.close()
	}
}

func (c *core) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// read locks, and returns the function that unlocks.
func (c *core) read() func() {
	c.mu.Lock()
	return c.mu.Unlock
}

// write is read for a change: unlocking wakes every Wait.
func (c *core) write() func() {
	c.mu.Lock()
	return func() {
		c.changed.fire()
		c.mu.Unlock()
	}
}

// event wakes all who wait for its next occurrence. The core's lock guards it.
type event struct{ waiters chan struct{} }

func (e *event) next() <-chan struct{} {
	if e.waiters == nil {
		e.waiters = make(chan struct{})
	}
	return e.waiters
}

func (e *event) fire() {
	if e.waiters != nil {
		close(e.waiters)
		e.waiters = nil
	}
}

// alarm holds at most one pending action. The core's lock guards it.
type alarm struct{ timer *time.Timer }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// after replaces the alarm's action. With no delay it acts at once, so that no request sees the state in between.
func (c *core) after(a *alarm, delay time.Duration, action func()) {
	a.stop()
	if delay <= 0 {
		action()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		defer c.write()()
		if a.timer == timer {
			a.timer = nil
			action()
		}
	})
	a.timer = timer
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

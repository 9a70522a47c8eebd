package sim

import (
	"crypto/rsa"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The labels or capabilities by which onejob knows its own registrations.
const (
	Marker            = "onejob"
	PlaceholderMarker = "onejob_placeholder"
)

// Record is the service's registration of one agent.
type Record struct {
	ID           int64
	Name         string
	Pool         string
	Labels       []string          // GitHub
	Capabilities map[string]string // Azure
	Online       bool
	Busy         bool
	Enabled      bool
	Created      time.Time
	Sessions     int    // how many sessions listeners have opened on it
	JobsAcquired int    // more than one breaks the promise of one job
	RemovedBy    Caller // empty while it exists
}

// HasMarker reports whether the record has a label or a capability with that name.
func (r Record) HasMarker(mark string) bool {
	_, ok := r.Capabilities[mark]
	return ok || slices.ContainsFunc(r.Labels, func(label string) bool { return strings.EqualFold(label, mark) })
}

// RecordSeed describes a record without a listener. It is never assigned a job.
type RecordSeed struct {
	Name     string
	Pool     string   // "Default" if empty
	Markers  []string // labels or capabilities
	Online   bool
	Busy     bool
	Disabled bool
	Age      time.Duration
}

// StaleAgent returns the seed of an offline agent whose onejob was killed.
func StaleAgent(name string, age time.Duration) RecordSeed {
	return RecordSeed{Name: name, Markers: []string{Marker}, Age: age}
}

// IdleAgent returns the seed of a onejob agent that is online and idle.
func IdleAgent(name string, age time.Duration) RecordSeed {
	return RecordSeed{Name: name, Markers: []string{Marker}, Age: age, Online: true}
}

// BusyAgent returns the seed of a onejob agent that is running a job.
func BusyAgent(name string, age time.Duration) RecordSeed {
	return RecordSeed{Name: name, Markers: []string{Marker}, Age: age, Online: true, Busy: true}
}

// UnmanagedAgent returns the seed of an offline agent that another entrypoint registered.
func UnmanagedAgent(name string, age time.Duration) RecordSeed {
	return RecordSeed{Name: name, Age: age}
}

// PlaceholderAgent returns the seed of the offline agent that KEDA requires.
func PlaceholderAgent(name string, age time.Duration) RecordSeed {
	return RecordSeed{Name: name, Markers: []string{PlaceholderMarker}, Age: age}
}

type pool struct {
	id   int64
	name string
	size int
}

type record struct {
	Record    // Online and Busy hold only what was seeded: see online and busy
	pool      *pool
	clientID  string
	publicKey *rsa.PublicKey // Azure
	// isRegisteredBySupervisor is true if Azure received the key from a client other than the agent's "configure".
	isRegisteredBySupervisor bool
	ephemeral                bool
	forcedOffline            bool
	statusChanged            time.Time

	session string
	polls   int
	expiry  alarm
	news    event // wakes its polls

	job      *job
	lastJob  *job
	spent    bool // has finished a job, and so will take no other
	settling bool // still shown as busy after that job
	cleanup  alarm
}

func (r *record) online() bool  { return (r.Online || r.session != "") && !r.forcedOffline }
func (r *record) busy() bool    { return r.Busy || r.job != nil || r.settling }
func (r *record) removed() bool { return r.RemovedBy != "" }

func (r *record) snapshot() Record {
	s := r.Record
	s.Labels, s.Capabilities = slices.Clone(s.Labels), maps.Clone(s.Capabilities)
	s.Online, s.Busy = r.online(), r.busy()
	return s
}

type nameKey struct {
	pool int64
	name string
}

type registry struct {
	pools     []*pool
	byID      map[int64]*record // removed ones too, since their listeners may still call
	byClient  map[string]*record
	byName    map[nameKey]*record
	ordered   []*record // compacted only when listed, which keeps removal cheap
	listening map[int64]*record
}

func newRegistry() registry {
	return registry{
		pools:     []*pool{{id: 1, name: "Default"}},
		byID:      map[int64]*record{},
		byClient:  map[string]*record{},
		byName:    map[nameKey]*record{},
		listening: map[int64]*record{},
	}
}

func (c *core) AddPool(name string) int64 {
	defer c.write()()
	p := &pool{id: int64(len(c.pools) + 1), name: name}
	c.pools = append(c.pools, p)
	return p.id
}

func (c *core) Records() []Record {
	defer c.read()()
	var records []Record
	for _, r := range c.existing() {
		records = append(records, r.snapshot())
	}
	return records
}

func (c *core) FindRecord(id int64) (Record, bool) {
	defer c.read()()
	r := c.byID[id]
	if r == nil {
		return Record{}, false
	}
	return r.snapshot(), !r.removed()
}

func (c *core) RecordCount() int {
	defer c.read()()
	return len(c.byName)
}

func (c *core) SeedRecord(seed RecordSeed) Record {
	defer c.write()()
	p := c.pools[0]
	if seed.Pool != "" {
		p = c.poolNamed(seed.Pool)
	}
	if p == nil || c.named(p, seed.Name) != nil {
		panic(fmt.Sprintf("sim: cannot seed %q in pool %q: no such pool, or the name is taken", seed.Name, seed.Pool))
	}
	r := c.add(p, seed.Name)
	r.Online, r.Busy, r.Enabled = seed.Online, seed.Busy, !seed.Disabled
	r.Created = r.Created.Add(-seed.Age)
	r.statusChanged = r.Created
	if c.platform == PlatformGitHub {
		r.Labels = append([]string{"self-hosted"}, seed.Markers...)
	} else {
		r.Capabilities = map[string]string{"Agent.Name": seed.Name}
		for _, mark := range seed.Markers {
			r.Capabilities[mark] = "true"
		}
	}
	return r.snapshot()
}

func (c *core) SetState(id int64, online, busy bool) {
	defer c.write()()
	r := c.mustRecord(id)
	r.Online, r.Busy, r.statusChanged = online, busy, time.Now()
	c.offerWork(r)
}

func (c *core) ForceOffline(id int64) {
	defer c.write()()
	r := c.mustRecord(id)
	r.forcedOffline, r.statusChanged = true, time.Now()
}

func (c *core) DeleteRecord(id int64) {
	defer c.write()()
	c.remove(c.mustRecord(id), ByTest)
}

func (c *core) mustRecord(id int64) *record {
	r := c.byID[id]
	if r == nil {
		panic(fmt.Sprintf("sim: there never was a record %d", id))
	}
	return r
}

func (c *core) poolNamed(name string) *pool {
	for _, p := range c.pools {
		if strings.EqualFold(p.name, name) {
			return p
		}
	}
	return nil
}

func (c *core) poolByID(id int64) *pool {
	if id < 1 || id > int64(len(c.pools)) {
		return nil
	}
	return c.pools[id-1]
}

// keyOf makes names unique in a pool on Azure, and across all groups on GitHub.
func (c *core) keyOf(p *pool, name string) nameKey {
	key := nameKey{name: strings.ToLower(name)}
	if c.platform == PlatformAzure {
		key.pool = p.id
	}
	return key
}

func (c *core) named(p *pool, name string) *record { return c.byName[c.keyOf(p, name)] }

func (c *core) find(id int64) *record {
	if r := c.byID[id]; r != nil && !r.removed() {
		return r
	}
	return nil
}

func (c *core) existing() []*record {
	if len(c.ordered) != len(c.byName) {
		c.ordered = slices.DeleteFunc(c.ordered, (*record).removed)
	}
	return c.ordered
}

// matching lists the records that a request with that name filter sees. The caller must not change the result.
func (c *core) matching(p *pool, name string) []*record {
	if name == "" || c.switches.IgnoreNameFilter {
		return c.existing()
	}
	if r := c.named(p, name); r != nil {
		return []*record{r}
	}
	return nil
}

func (c *core) add(p *pool, name string) *record {
	now := time.Now()
	r := &record{pool: p, statusChanged: now}
	// Ids start well above the pools', so that a client that mixes them up fails.
	r.Record = Record{ID: int64(len(c.byID) + 101), Name: name, Pool: p.name, Enabled: true, Created: now}
	c.byID[r.ID], c.byName[c.keyOf(p, name)] = r, r
	c.ordered = append(c.ordered, r)
	p.size++
	c.rekey(r)
	return r
}

func (c *core) register(p *pool, name string) *record {
	c.counters.Registrations++
	return c.add(p, name)
}

// rekey gives a record a new identity, which locks out the listener that held the old one.
func (c *core) rekey(r *record) {
	delete(c.byClient, r.clientID)
	r.clientID, r.JobsAcquired = newUUID(), 0
	c.byClient[r.clientID] = r
	c.endSession(r)
}

func (c *core) remove(r *record, by Caller) {
	if r.removed() {
		return
	}
	r.RemovedBy = by
	if r.pool.size--; r.pool.size == 0 {
		c.counters.PoolEmptiedCount++
	}
	delete(c.byName, c.keyOf(r.pool, r.Name))
	r.news.fire()
}

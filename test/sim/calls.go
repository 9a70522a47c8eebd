package sim

import (
	"maps"
	"slices"
	"time"
)

// Op is a kind of request, or a group of kinds.
type Op string

// The admin API, which takes the credential that registers agents.
const (
	OpRegister          Op = "register" // a JIT config, or configure's create or replace
	OpGet               Op = "get"
	OpList              Op = "list"
	OpDelete            Op = "delete"
	OpDisable           Op = "disable" // Azure's PATCH of an agent
	OpPools             Op = "pools"   // pools and runner groups
	OpDiscover          Op = "discover"
	OpPackages          Op = "packages"
	OpDeprecation       Op = "deprecation"
	OpJobRequests       Op = "job-requests"
	OpRegistrationToken Op = "registration-token" // remove tokens too
	OpInstallation      Op = "installation"
	OpInstallationToken Op = "installation-token"
)

// The broker, where listeners wait for jobs.
const (
	OpSession     Op = "session"
	OpPoll        Op = "poll"
	OpProbe       Op = "probe" // a poll with no credential; faults on OpPoll hit it too
	OpAcknowledge Op = "acknowledge"
	OpEndSession  Op = "end-session"
)

// The other services.
const (
	OpConnect        Op = "connect"      // GitHub's connection data
	OpToken          Op = "token"        // a listener's own access token
	OpFeatureFlag    Op = "feature-flag" // Azure's listener reads some before it listens, starts a worker or cancels
	OpAcquire        Op = "acquire"      // on Azure, the first renewal
	OpRenew          Op = "renew"
	OpComplete       Op = "complete"
	OpResults        Op = "results"
	OpDownload       Op = "download"
	OpResolveAction  Op = "resolve-action"
	OpDownloadAction Op = "download-action"
	OpEntraMetadata  Op = "entra-metadata"
	OpEntraToken     Op = "entra-token" // managed identities too
	OpUnknown        Op = "unknown"     // no such route
)

// Groups, for faults.
const (
	AllREST   Op = "all-rest"
	AllBroker Op = "all-broker"
	AllOps    Op = "everything"
)

func (op Op) group() Op {
	switch op {
	case OpRegister, OpGet, OpList, OpDelete, OpDisable, OpPools, OpDiscover, OpPackages, OpJobRequests,
		OpDeprecation, OpRegistrationToken, OpInstallation, OpInstallationToken:
		return AllREST
	case OpSession, OpPoll, OpProbe, OpAcknowledge, OpEndSession:
		return AllBroker
	}
	return AllOps
}

func (op Op) covers(other Op) bool {
	return op == other || op == AllOps || op == other.group() || op == OpPoll && other == OpProbe
}

// Caller says who made a request, or removed a record.
type Caller string

const (
	BySupervisor Caller = "supervisor" // anything but the vendor's programs
	ByConfigure  Caller = "configure"  // the listener's configure and remove commands
	ByListener   Caller = "listener"   // the running listener and its worker
	ByService    Caller = "service"    // GitHub, removing an ephemeral runner
	ByTest       Caller = "test"
)

// Call is one request.
type Call struct {
	Time   time.Time
	Op     Op
	By     Caller
	Agent  string // the agent it concerns, if it names one
	Method string
	Target string // path and query
	Token  string // the credential it bore
	Status int    // 0 until it is answered, and after a reset
	// FaultedAt is when it met an injected fault, if it did. An open poll can meet one long after Time.
	FaultedAt time.Time
}

// Counters count from the service's start. Requests that met a fault count too.
type Counters struct {
	Registrations    int // records created by requests
	SecondJobs       int // jobs acquired by a record that had already acquired one
	PoolEmptiedCount int // times that a pool lost its last record, when Azure fails the jobs that are queued
	// Requests by operation, for each caller.
	Supervisor, Configure, Listener map[Op]int
}

// CountAdminCalls returns the number of onejob's own calls to the admin API.
func (c Counters) CountAdminCalls() int {
	total := 0
	for op, n := range c.Supervisor {
		if op.group() == AllREST {
			total += n
		}
	}
	return total
}

type ledger struct {
	counters Counters
	history  []*Call
	keep     int
}

func newLedger(keep int) ledger {
	if keep == 0 {
		keep = 10_000
	}
	counters := Counters{Supervisor: map[Op]int{}, Configure: map[Op]int{}, Listener: map[Op]int{}}
	return ledger{counters: counters, keep: max(keep, 0)}
}

func (c *core) Counters() Counters {
	defer c.read()()
	s := c.counters
	s.Supervisor, s.Configure, s.Listener = maps.Clone(s.Supervisor), maps.Clone(s.Configure), maps.Clone(s.Listener)
	return s
}

func (c *core) Calls() []Call {
	defer c.read()()
	calls := slices.Grow([]Call(nil), len(c.history))
	for _, call := range c.history {
		calls = append(calls, *call)
	}
	return calls
}

func (l *ledger) note(call *Call) {
	switch call.By {
	case ByConfigure:
		l.counters.Configure[call.Op]++
	case ByListener:
		l.counters.Listener[call.Op]++
	default:
		l.counters.Supervisor[call.Op]++
	}
	l.history = append(l.history, call)
	l.history = l.history[max(0, len(l.history)-l.keep):]
}

package sweep

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"onejob/supervisor/provider"
)

// Action is what a sweep did with one agent.
type Action string

// The values of Action.
const (
	Kept        Action = "kept"
	Removed     Action = "removed"
	WouldRemove Action = "would-remove"
	NotRemoved  Action = "left" // it is stale, but its removal failed or was not attempted
)

// Result is the action on one agent, and the reason for it.
type Result struct {
	ID     int64  `json:"id"`
	Name   string `json:"name"`
	Action Action `json:"action"`
	Reason string `json:"reason"`
	// Agent is the state that the service listed.
	Agent provider.AgentInfo `json:"-"`

	staleness staleness
}

// staleness classifies an agent after one scan of the pool.
type staleness int

const (
	transient   staleness = iota // not stale, but it may be deregistered at any time
	permanent                    // no sweep and no container removes it
	unconfirmed                  // offline for an unknown duration
	stale
)

// classifyAgent decides the action on agent. The action on a stale agent is NotRemoved until its removal succeeds.
func (s *Sweeper) classifyAgent(agent provider.AgentInfo) Result {
	newResult := func(action Action, staleness staleness, format string, args ...any) Result {
		return Result{agent.ID, agent.Name, action, fmt.Sprintf(format, args...), agent, staleness}
	}
	keepGlob := findMatchingGlob(s.KeepGlobs, agent.Name)
	matchGlob := findMatchingGlob(s.MatchGlobs, agent.Name)
	switch {
	case agent.IsPlaceholder && !s.isPlaceholderToRemove(agent):
		return newResult(Kept, permanent, "a placeholder")
	case agent.Busy && !agent.Online:
		return newResult(Kept, transient, "offline, but a job is still assigned")
	case agent.Busy:
		return newResult(Kept, transient, "busy")
	case agent.Online:
		return newResult(Kept, transient, "online")
	case keepGlob != "" && agent.ManagedByOnejob: // a restart of its container removes it
		return newResult(Kept, transient, "matches --keep %s", keepGlob)
	case keepGlob != "":
		return newResult(Kept, permanent, "matches --keep %s", keepGlob)
	case isUnmanaged(agent) && matchGlob == "":
		return newResult(Kept, permanent, "not registered by onejob")
	}

	var reason string
	switch offlineDuration := time.Since(s.offlineSince[agent.ID]); {
	case agent.IsPlaceholder:
		reason = "named by --remove-placeholder"
	case !agent.StatusChangedAt.IsZero():
		age := max(time.Since(agent.StatusChangedAt), 0)
		reason = "offline for " + age.Truncate(time.Second).String()
		if age < s.MinAge {
			return newResult(Kept, transient, "%s, less than --min-age; it may be starting", reason)
		}
	case s.MinAge == 0:
		reason = "offline"
	case s.IsDryRun():
		reason = "offline; a real sweep checks again after --min-age"
	case s.offlineSince[agent.ID].IsZero() || offlineDuration < s.MinAge:
		return newResult(Kept, unconfirmed, "not yet seen offline for --min-age; it may be starting")
	default:
		reason = "seen offline twice, " + offlineDuration.Truncate(time.Second).String() + " apart"
	}
	if isUnmanaged(agent) {
		reason += "; matches --match " + matchGlob
	}
	if s.IsDryRun() {
		return newResult(WouldRemove, stale, "%s", reason)
	}
	return newResult(NotRemoved, stale, "%s", reason)
}

func isUnmanaged(agent provider.AgentInfo) bool {
	return !agent.ManagedByOnejob && !agent.IsPlaceholder
}

func (o Options) isPlaceholderToRemove(agent provider.AgentInfo) bool {
	return agent.IsPlaceholder && o.PlaceholderToRemove != "" && strings.EqualFold(agent.Name, o.PlaceholderToRemove)
}

func findMatchingGlob(globs []string, name string) string {
	for _, glob := range globs {
		if matched, _ := path.Match(strings.ToLower(glob), strings.ToLower(name)); matched {
			return glob
		}
	}
	return ""
}

// keepPossiblePlaceholder keeps the oldest unmanaged agent if no agent is permanent.
// The results are sorted by ID, so concurrent sweeps keep the same agent.
func keepPossiblePlaceholder(results []Result) {
	if slices.ContainsFunc(results, func(result Result) bool { return result.staleness == permanent }) {
		return
	}
	for i, result := range results {
		if isUnmanaged(result.Agent) && (result.staleness == stale || result.staleness == unconfirmed) {
			results[i].Action = Kept
			results[i].Reason = "the pool has no other placeholder, and this oldest match may be one"
			return
		}
	}
}

package lifecycle

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
)

var shouldUpdateDocs = flag.Bool("update", false, "rewrite the generated part of docs/architecture.md")

// ListTransitions exports the table's transitions to the external tests, in the format of the debug log.
func ListTransitions() (transitions []string) {
	for _, spec := range buildTransitionTable() {
		for _, next := range spec.nextStates {
			transitions = append(transitions, fmt.Sprintf("from=%s to=%s", spec.state, next))
		}
	}
	return transitions
}

// stateDescription is the text for one state in docs/architecture.md.
type stateDescription struct {
	conditions      []string // one for each of the state's nextStates, in the same order
	sigtermBehavior string
}

const goesToRetiringText = "Goes to `retiring`"

var recoveryConditions = []string{
	"the listener cannot connect",
	"the registration is unusable",
	"the listener exited or hangs",
	"the listener exited to update itself",
	"the agent's version is rejected or expired",
}

var stateDescriptions = map[state]stateDescription{
	statePreparing: {
		[]string{"the setup steps succeeded"},
		"Aborts the current setup step, and removes only the registrations that a killed run leaked"},
	stateRegistering: {
		[]string{"the agent is registered", "the error is retryable", "the agent's version is rejected"},
		"Waits for the response to a request that was already sent, which shows what to remove, until half of the reserve remains"},
	stateConnecting: {
		append([]string{"the listener is listening"}, recoveryConditions...),
		goesToRetiringText},
	stateIdle: {
		recoveryConditions,
		goesToRetiringText},
	stateWaitingForBroker: {
		[]string{
			"the broker responds, or the wait timed out",
			"the same, but the listener may be acquiring a job",
			"the registration is unusable",
			"the listener can fall back to its old endpoints",
		},
		goesToRetiringText},
	stateConfirmingNoJob: {
		[]string{"the service reports no job", "only the API is failing, so the listener resumes"},
		goesToRetiringText},
	stateReplacing: {
		[]string{"the registration is released, or kept for an assigned job"},
		"Continues to deregister the agent, and does not register again"},
	stateRestarting: {
		[]string{"the backoff has elapsed", "the same, but there is no registration"},
		goesToRetiringText},
	stateSelfUpdating: {
		[]string{"the updater has exited"},
		"Deregisters the agent, then waits for the updater until the grace period expires"},
	stateUpgrading: {
		[]string{"the agent is upgraded, or an optional upgrade failed"},
		"Continues to deregister the agent, and aborts the download"},
	stateRetiring: {
		[]string{"the agent is deregistered, there is no API access, or the attempt timed out"},
		"Retries the removal until half of the reserve remains. If the service rejects it because a job is assigned, the job runs as in `busy`"},
	stateStoppingIdle: {
		[]string{"the listener has exited"},
		"Continues to stop the listener"},
	stateBusy: {
		[]string{"the worker has exited", "no worker started, or it can no longer be monitored", reasonReassigned},
		"Lets the job run, and protects its lease, until only the reserve remains. Then cancels the job"},
	stateFinishing: {
		[]string{"the listener has exited, or the wait timed out"},
		"Waits for the listener until `ONEJOB_EXIT_TIMEOUT` expires or only the reserve remains. Then stops it"},
	stateStopping: {
		[]string{"the listener and the worker have exited"},
		"Continues to stop the listener and the worker"},
	stateRemoving: {
		[]string{"every registration is removed, or the removal timed out"},
		"Continues, with the grace period instead of `ONEJOB_REMOVE_TIMEOUT`"},
	stateCleaningUp: {
		[]string{"the after hook and the remaining processes have exited"},
		"Continues, and aborts the after hook when the grace period expires"},
}

// conditionalPhases lists the phases that a handler enters by itself, and only if it has work to do.
var conditionalPhases = map[state]Phase{
	stateReplacing: PhaseRetire,
	stateUpgrading: PhaseUpdate,
	stateRetiring:  PhaseRetire,
	stateRemoving:  PhaseRemove,
}

const transitionDocsTemplate = "```mermaid" + `
flowchart TD
  subgraph awaitingJob [awaiting a job]
%s  end
  subgraph exitingWithoutJob [exiting without a job]
%s  end
%s  awaitingJob -- an exit reason is recorded --> %s
  awaitingJob & exitingWithoutJob -- a job starts --> %s
` + "```" + `

| State | Phase | Next state, and its condition | On SIGTERM |
|---|---|---|---|
%s
\* Only if the state has to deregister or upgrade the agent.

SIGTERM starts the grace period, ` + "`ONEJOB_STOP_TIMEOUT`" + `, which bounds every wait. Its final part, the reserve, is kept for cancelling the
job and removing the registration. [Stopping](stopping.md#with-a-job) gives the times.
`

// renderTransitionTable returns the transition table as a Mermaid diagram and a Markdown table.
func renderTransitionTable() string {
	nodesByGroup := map[stateGroup]string{}
	var edges, rows strings.Builder
	for _, spec := range buildTransitionTable() {
		description := stateDescriptions[spec.state]
		nodesByGroup[spec.group] += fmt.Sprintf("    %s\n", spec.state)
		var transitions []string
		for index, next := range spec.nextStates {
			fmt.Fprintf(&edges, "  %s --> %s\n", spec.state, next)
			transitions = append(transitions, fmt.Sprintf("`%s`: %s", next, description.conditions[index]))
		}
		fmt.Fprintf(&rows, "| `%s` | %s | %s | %s |\n", spec.state, renderPhase(spec), strings.Join(transitions, "<br>"), description.sigtermBehavior)
	}
	return fmt.Sprintf(transitionDocsTemplate,
		nodesByGroup[groupAwaitingJob], nodesByGroup[groupExitingWithoutJob], &edges, stateRetiring, stateBusy, &rows)
}

func renderPhase(spec stateSpec) string {
	if phase, ok := conditionalPhases[spec.state]; ok {
		return fmt.Sprintf("`%s`*", phase)
	}
	if spec.phase != "" {
		return fmt.Sprintf("`%s`", spec.phase)
	}
	return "unchanged"
}

func TestDocsMatchTransitionTable(t *testing.T) {
	const path = "../../docs/architecture.md"
	const startMarker, endMarker = "<!-- generated by make docs -->\n", "<!-- end -->"
	text, err := os.ReadFile(path)
	prefix, rest, _ := strings.Cut(string(text), startMarker)
	generated, suffix, found := strings.Cut(rest, endMarker)
	switch {
	case !found:
		t.Fatalf("%s has no markers for the table (%v)", path, err)
	case *shouldUpdateDocs:
		if err := os.WriteFile(path, []byte(prefix+startMarker+renderTransitionTable()+endMarker+suffix), 0o644); err != nil {
			t.Fatal(err)
		}
	case generated != renderTransitionTable():
		t.Errorf("%s is out of date; run make docs", path)
	}
}

func TestUnlistedTransitionFailsRun(t *testing.T) {
	var log strings.Builder
	s := &Supervisor{Log: slog.New(slog.NewTextHandler(&log, nil))}
	spec := stateSpec{
		state:      stateIdle,
		nextStates: []state{stateRestarting},
		handler:    func(*Supervisor, string) transition { return transition{to: stateRegistering} },
	}
	next := s.runState(spec, "")
	outcome := s.getExitReason().outcome
	if next.to != stateRetiring || outcome != OutcomeFailed || !strings.Contains(log.String(), "not in the table") {
		t.Errorf("next state %s, outcome %q; want retiring and failed; log: %s", next.to, outcome, &log)
	}
}

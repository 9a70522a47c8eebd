package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

type state string

const (
	statePreparing        state = "preparing"
	stateRegistering      state = "registering"
	stateConnecting       state = "connecting"
	stateIdle             state = "idle"
	stateWaitingForBroker state = "waitingForBroker"
	stateConfirmingNoJob  state = "confirmingNoJob"
	stateReplacing        state = "replacing"
	stateRestarting       state = "restarting"
	stateSelfUpdating     state = "selfUpdating"
	stateUpgrading        state = "upgrading"
	stateRetiring         state = "retiring"
	stateStoppingIdle     state = "stoppingIdle"
	stateBusy             state = "busy"
	stateFinishing        state = "finishing"
	stateStopping         state = "stopping"
	stateRemoving         state = "removing"
	stateCleaningUp       state = "cleaningUp"
	stateExited           state = "exited"
)

// stateGroup selects the forced transitions that apply to a state.
type stateGroup int

const (
	groupAwaitingJob       stateGroup = iota // a job forces stateBusy, and an exit reason forces stateRetiring
	groupExitingWithoutJob                   // a job forces stateBusy
	groupJobAndCleanup                       // no transition is forced
)

// stateSpec is one row of the transition table.
type stateSpec struct {
	state state
	group stateGroup
	// phase is entered together with the state. If it is empty, the phase does not change.
	phase Phase
	// handler receives the reason of the transition into the state, and returns the transition out of it.
	handler    func(s *Supervisor, reason string) transition
	nextStates []state
	// stateAfterPanic follows a panic in handler. groupAwaitingJob needs none, because a panic is an exit reason.
	stateAfterPanic state
}

// transition is the next state, and the reason that is logged for it.
type transition struct {
	to     state
	reason string
}

// noTransition is returned by a handler when a forced transition applies.
var noTransition transition

// buildTransitionTable returns every state, with all of its transitions except the forced ones.
func buildTransitionTable() []stateSpec {
	recoveryStates := []state{stateWaitingForBroker, stateReplacing, stateRestarting, stateSelfUpdating, stateUpgrading}
	return []stateSpec{
		{state: statePreparing, group: groupAwaitingJob, phase: PhasePrepare, handler: (*Supervisor).runPreparingState,
			nextStates: []state{stateRegistering}},
		{state: stateRegistering, group: groupAwaitingJob, phase: PhaseRegister, handler: (*Supervisor).runRegisteringState,
			nextStates: []state{stateConnecting, stateRestarting, stateUpgrading}},
		{state: stateConnecting, group: groupAwaitingJob, phase: PhaseConnect, handler: (*Supervisor).runConnectingState,
			nextStates: append([]state{stateIdle}, recoveryStates...)},
		{state: stateIdle, group: groupAwaitingJob, phase: PhaseIdle, handler: (*Supervisor).runIdleState,
			nextStates: recoveryStates},

		{state: stateWaitingForBroker, group: groupAwaitingJob, handler: (*Supervisor).runWaitingForBrokerState,
			nextStates: []state{stateRestarting, stateConfirmingNoJob, stateReplacing, stateConnecting}},
		{state: stateConfirmingNoJob, group: groupAwaitingJob, handler: (*Supervisor).runConfirmingNoJobState,
			nextStates: []state{stateRestarting, stateIdle}},
		{state: stateReplacing, group: groupAwaitingJob, handler: (*Supervisor).runReplacingState,
			nextStates: []state{stateRestarting}},
		{state: stateRestarting, group: groupAwaitingJob, handler: (*Supervisor).runRestartingState,
			nextStates: []state{stateConnecting, stateRegistering}},
		{state: stateSelfUpdating, group: groupAwaitingJob, phase: PhaseUpdate, handler: (*Supervisor).runSelfUpdatingState,
			nextStates: []state{stateConnecting}},
		{state: stateUpgrading, group: groupAwaitingJob, handler: (*Supervisor).runUpgradingState,
			nextStates: []state{stateRegistering}},

		{state: stateRetiring, group: groupExitingWithoutJob, handler: (*Supervisor).runRetiringState,
			nextStates: []state{stateStoppingIdle}, stateAfterPanic: stateStoppingIdle},
		{state: stateStoppingIdle, group: groupExitingWithoutJob, handler: (*Supervisor).runStoppingIdleState,
			nextStates: []state{stateRemoving}, stateAfterPanic: stateStopping},

		{state: stateBusy, group: groupJobAndCleanup, phase: PhaseBusy, handler: (*Supervisor).runBusyState,
			nextStates: []state{stateFinishing, stateStopping, stateConnecting}, stateAfterPanic: stateStopping},
		{state: stateFinishing, group: groupJobAndCleanup, phase: PhaseFinish, handler: (*Supervisor).runFinishingState,
			nextStates: []state{stateStopping}, stateAfterPanic: stateStopping},
		{state: stateStopping, group: groupJobAndCleanup, handler: (*Supervisor).runStoppingState,
			nextStates: []state{stateRemoving}, stateAfterPanic: stateRemoving},
		{state: stateRemoving, group: groupJobAndCleanup, handler: (*Supervisor).runRemovingState,
			nextStates: []state{stateCleaningUp}, stateAfterPanic: stateCleaningUp},
		{state: stateCleaningUp, group: groupJobAndCleanup, handler: (*Supervisor).runCleaningUpState,
			nextStates: []state{stateExited}, stateAfterPanic: stateExited},
	}
}

// getForcedTransition returns the transition that overrides the result of a handler in group, or noTransition.
// A job takes priority over an exit reason, so a job that arrives after SIGTERM still runs.
func (s *Supervisor) getForcedTransition(group stateGroup) transition {
	switch {
	case group != groupJobAndCleanup && s.job.hasStarted():
		return transition{stateBusy, "a job started"}
	case group == groupAwaitingJob && s.hasExitReason():
		return transition{stateRetiring, s.getExitReason().message}
	}
	return noTransition
}

// isAwaitingJob reports whether the run has neither a job nor an exit reason, so that no transition is forced.
func (s *Supervisor) isAwaitingJob() bool { return !s.job.hasStarted() && !s.hasExitReason() }

// runState runs the handler of spec and returns the next transition.
// It recovers from a panic in the handler, so that the registration is still removed.
func (s *Supervisor) runState(spec stateSpec, reason string) transition {
	s.state = spec.state
	if spec.phase != "" {
		s.enterPhase(spec.phase, reason)
	}
	var next transition
	err := RecoverPanic(func() { next = spec.handler(s, reason) })
	isValid := slices.Contains(spec.nextStates, next.to) || s.getForcedTransition(spec.group) != noTransition
	if err == nil && !isValid {
		err = fmt.Errorf("the transition from %s to %q is not in the table", spec.state, next.to)
	}
	if err != nil {
		s.recordPanic(err)
		next = transition{spec.stateAfterPanic, s.getExitReason().message}
	}
	return cmp.Or(s.getForcedTransition(spec.group), next)
}

// Phase is the public name of one or more states, as it appears in the log, the status and the report.
type Phase string

// The phases of a run.
const (
	PhasePrepare  Phase = "prepare"
	PhaseRegister Phase = "register"
	PhaseConnect  Phase = "connect"
	PhaseIdle     Phase = "idle"
	PhaseUpdate   Phase = "update"
	PhaseRetire   Phase = "retire"
	PhaseBusy     Phase = "busy"
	PhaseFinish   Phase = "finish"
	PhaseRemove   Phase = "remove"
	PhaseExit     Phase = "exit"
)

func (p Phase) isAfterJob() bool { return p == PhaseFinish || p == PhaseRemove || p == PhaseExit }

// phaseTracker holds the current phase, and the time spent in the previous ones.
type phaseTracker struct {
	current   Phase
	enteredAt time.Time
	durations map[Phase]time.Duration
	jobDone   chan struct{} // closed on entering the first phase for which isAfterJob is true
}

// enterPhase logs and records a phase change. It does nothing if phase is already current.
func (s *Supervisor) enterPhase(phase Phase, reason string) {
	if phase == s.phases.current {
		return
	}
	s.Log.Info("phase", "from", s.phases.current, "to", phase, "reason", reason)
	if phase.isAfterJob() && !s.phases.current.isAfterJob() {
		close(s.phases.jobDone)
	}
	s.phases.durations[s.phases.current] += time.Since(s.phases.enteredAt)
	s.phases.current, s.phases.enteredAt = phase, time.Now()
}

package lifecycle_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"onejob/supervisor/provider"
)

const (
	// maxLaunchDelay bounds the time from a run's start to its first listener: a few requests, and no backoff.
	maxLaunchDelay = time.Second
	// maxExitDelay bounds the time from the exit of a job's last process to the end of the run. It includes a self-update,
	// and the wait for the service to update the job's status.
	maxExitDelay = 15 * time.Second
	// maxRemovalDelay bounds the time for which an earlier run's record exists after it stops being busy.
	maxRemovalDelay = 2 * time.Minute
)

func TestJobAssignedAfterCancellationAtPickup(t *testing.T) {
	withReassignment := func(configure func(*scenario)) func(*scenario) {
		return func(s *scenario) {
			s.Job = newJobAt(5*second, minute)
			s.Job.CancelledAtPickup, s.Job.IsReassigned = true, true
			configure(s)
		}
	}
	completed := expectedResult{registrationCount: 1, launchCount: 2, reason: "the job completed"}
	runTestCases(t, []testCase{
		{"runs on the same registration", withReassignment(func(*scenario) {}), completed},
		{"runs after a short API outage",
			withReassignment(func(s *scenario) { s.APIOutage = timeRange{5 * second, 20 * second} }), completed},
		{"runs within the grace period",
			withReassignment(func(s *scenario) { s.Signals, s.Timeouts.Stop = newSigtermAt(5120*time.Millisecond), time.Hour }), completed},
	})
}

// drawConsecutiveScenarios returns the scenarios of up to three runs with the same configuration.
func drawConsecutiveScenarios(t *rapid.T) []scenario {
	scenarios := []scenario{drawScenario(t)}
	for len(scenarios) < 3 && scenarios[0].Access != accessByController && drawWithProbability(t, "another run", 40) {
		scenarios = append(scenarios, drawNextScenario(t, &scenarios[0]))
	}
	return scenarios
}

// drawInitialState draws the records and the state file that the first run finds, and whether it repeats.
func drawInitialState(t *rapid.T, sc *scenario) {
	sc.IsRepeating = sc.Access != accessByController && drawWithProbability(t, "repeat", 30)
	if sc.Access != accessByAPI {
		return
	}
	sc.HasPredecessor = drawWithProbability(t, "predecessor", 30)
	sc.IsPredecessorBusy = sc.HasPredecessor && drawWithProbability(t, "busy predecessor", 60)
	sc.HasForeignStateFile = drawWithProbability(t, "foreign state file", 10)
	if sc.ConfiguredName != "" {
		sc.NameOnlineDuration = drawChoice(t, "name online for", 0, 0, 4*second, provider.NoTimeout)
		sc.PredecessorHasName = sc.NameOnlineDuration == 0
	}
}

// isAPIHealthy reports whether the run has API access, and no fault is injected into its calls or its state file.
func (w *simulation) isAPIHealthy() bool {
	return w.Access == accessByAPI && !w.hasAPIOutage() && len(w.CallFaults) == 0 && w.PanicInMethod == "" && w.VolumeHangsAt == 0
}

// checkLiveness checks that no earlier registration delays the run's first listener, or the next run.
func (w *simulation) checkLiveness() {
	launchedAt := append(w.launchedAt, w.runDuration)[0]
	isStoppedBefore := func(at time.Duration) bool { return w.firstStop != nil && w.firstStop.At <= at }
	hasExitReason := isStoppedBefore(maxLaunchDelay) || w.UnhealthyAt > 0 && w.UnhealthyAt <= maxLaunchDelay
	if w.isAPIHealthy() && !w.isNameInUseElsewhere && !hasExitReason && launchedAt > maxLaunchDelay {
		w.recordViolation("liveness: no listener was started until %s", launchedAt)
	}

	isRelaunchRequired := w.job.isReassigned && w.job.busySince > 0 && w.isAPIHealthy() && w.firstStop == nil
	if isRelaunchRequired && w.launchCount == w.reassignedAtLaunch {
		w.recordViolation("liveness: no listener was started for the job that followed a cancelled one")
	}

	// Without ONEJOB_REPEAT, the run must wait for the removal of its own registration.
	isOwnRemovalPrompt := w.isAPIHealthy() && w.job.isReported
	mayTakeJob := w.Access == accessByAPI && !isStoppedBefore(w.runDuration) && (w.IsRepeating || isOwnRemovalPrompt)
	exitDelay := w.runDuration - w.lastProcessExitAt
	if mayTakeJob && w.job.hadWorker && !w.HookIgnoresDeadline && w.VolumeHangsAt == 0 && exitDelay > maxExitDelay {
		w.recordViolation("liveness: the run ended %s after its job", exitDelay)
	}
}

// scheduleRemovalChecks checks that each earlier run's record is removed during the run, once it is not busy.
func (w *simulation) scheduleRemovalChecks() {
	w.isNameInUseElsewhere = w.findRecord(func(r *agentRecord) bool { return r.Name == w.ConfiguredName && r.onlineDuration > 0 }) != nil
	if !w.isAPIHealthy() || w.EarlierRemovalsHang || w.isNameInUseElsewhere {
		return
	}
	for _, record := range w.records {
		w.scheduleChange(max(time.Until(record.busyUntil), 0)+maxRemovalDelay, func() {
			isRetained := record.isDisabled && record.Name == w.ConfiguredName // until it is replaced in place
			hasListener := w.listener != nil && w.listener.isRunning
			if record.isOwned && !record.isLeaked && w.hasRecord(record) && !isRetained && hasListener {
				w.recordViolation("no leak: %s is not removed %s after it stopped being busy", record.Name, maxRemovalDelay)
			}
		})
	}
}

// isRemovalBlocked reports whether record is from an earlier run, and could not be removed when this one ended.
func (w *simulation) isRemovalBlocked(record *agentRecord) bool {
	lastAttemptAt := w.startedAt.Add(w.runDuration - maxExitDelay)
	isStateFileUnreadable := w.VolumeHangsAt > 0
	return record.isFromEarlierRun && (w.EarlierRemovalsHang || isStateFileUnreadable || record.busyUntil.After(lastAttemptAt))
}

// isPassedOn reports whether name is an earlier run's record, which this run may leave to the next with exit code 0.
func (w *simulation) isPassedOn(name string) bool {
	record := w.findRecord(func(r *agentRecord) bool { return r.Name == name })
	if w.report.WillRepeat {
		return record == nil || !record.isOwned || record.isFromEarlierRun
	}
	isStopped := w.firstStop != nil && w.firstStop.At < w.runDuration
	return record != nil && record.isFromEarlierProcess && !record.busyUntil.IsZero() && (w.job.isDetected || w.job.isReassigned) && !isStopped
}

// countLeaksForExitCode counts the reported registrations that must make the exit code non-zero.
func (w *simulation) countLeaksForExitCode() int {
	return len(slices.DeleteFunc(slices.Clone(w.report.LeakedRegistrations), func(r provider.Registration) bool { return w.isPassedOn(r.Name) }))
}

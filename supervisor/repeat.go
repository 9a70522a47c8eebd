package supervisor

import (
	"context"
	"os"
	"slices"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/isolation/rollback"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	// minRepeatBackoff and maxRepeatBackoff bound the delay after a failed iteration. The maximum is the same as
	// Kubernetes' between restarts.
	minRepeatBackoff = 2 * time.Second
	maxRepeatBackoff = 5 * time.Minute
	// backoffResetSeconds is the idle time after which a failure is unrelated to the failures before it.
	backoffResetSeconds = 600
)

// validateRepeat records the errors and warnings of ONEJOB_REPEAT in diagnostics.
func validateRepeat(settings *config.Settings, agentLayout *layout.Layout, diagnostics *config.Diagnostics) {
	source := settings.Source("REPEAT")
	if settings.IsControllerManaged {
		diagnostics.Errorf(source, "a just-in-time configuration is valid for only one job").
			WithHint("unset this variable, and let the controller start the next runner")
		return
	}
	if settings.CleanMode == config.CleanWritableLayer && !rollback.IsContainerEntrypoint() {
		diagnostics.Errorf(source, "onejob is not a container's entrypoint, so by default nothing is rolled back between jobs").
			WithHint("set ONEJOB_CLEAN=true to roll back the agent and the workspace, or false to accept that jobs share all files")
		return
	}
	var volumeDirs []string
	for _, dir := range []string{agentLayout.WorkDir(), agentLayout.ImageHomeDir(), agentLayout.ImageTempDir()} {
		if dir != "" && !rollback.IsContainerStorage(agentLayout.Mounts, dir) {
			volumeDirs = append(volumeDirs, dir)
		}
	}
	if settings.CleanMode == config.CleanWritableLayer && len(volumeDirs) > 0 {
		diagnostics.Warnf(source, "each job will find the files of earlier jobs in %q, because volumes are not cleaned by default", volumeDirs).
			WithHint("set ONEJOB_CLEAN=true to clean volumes too, or false to clean nothing")
	}
	processes := proc.ListProcesses()
	if index := slices.IndexFunc(processes, func(e proc.Entry) bool { return e.ParentPid == os.Getpid() }); index >= 0 {
		diagnostics.Warnf(source, "%s was started before onejob, and will be killed when the first job completes", processes[index]).
			WithHint("start it in ONEJOB_BEFORE_HOOK, which runs before every job")
	}
}

// countFailures returns the number of consecutive failed iterations, given the latest report and the count before it.
func countFailures(previousCount int, report lifecycle.Report) int {
	switch {
	case report.Outcome == lifecycle.OutcomeCompleted || report.Outcome == lifecycle.OutcomeRetired:
		return 0
	case report.SecondsByPhase[lifecycle.PhaseIdle] >= backoffResetSeconds:
		return 1
	}
	return previousCount + 1
}

// prepareRepeat is the first step of every iteration but the first. It verifies that no process of the previous job
// remains, and backs off after a failure.
func (it *iteration) prepareRepeat(ctx context.Context) error {
	if !it.runner.Reaper.IsChildless() {
		err := provider.Errorf(provider.InvalidConfig, "ONEJOB_REPEAT: cannot run another job, because processes of the previous job cannot be killed: %.200v", proc.ListProcesses())
		return hint.Wrap(err, "start the container as root with ONEJOB_USER, or give it a restart policy")
	}
	if it.failureCount == 0 {
		return nil
	}
	delay := retry.ComputeBackoff(minRepeatBackoff, maxRepeatBackoff, it.failureCount-1)
	it.log.Warn("delaying the next registration after a failed run", "failures", it.failureCount, "delay", delay.Round(100*time.Millisecond))
	return retry.Sleep(ctx, delay)
}

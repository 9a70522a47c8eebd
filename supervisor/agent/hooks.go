package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"onejob/supervisor/hint"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// RunBeforeHook runs ONEJOB_BEFORE_HOOK, if it is set.
func (r *CommandRunner) RunBeforeHook(ctx context.Context) error {
	if err := r.runHook(ctx, r.Settings.BeforeHook, false); err != nil {
		return hint.Wrap(provider.Errorf(provider.InvalidConfig, "ONEJOB_BEFORE_HOOK: %w", err), "nothing is registered until it succeeds")
	}
	return nil
}

// RunAfterHook implements lifecycle.Runtime.
func (m *ProcessManager) RunAfterHook(ctx context.Context, report lifecycle.Report) error {
	m.stopChangeTracking(ctx)
	return m.runHook(ctx, m.Settings.AfterHook, true,
		"ONEJOB_REPORT="+string(report.EncodeJSON()), "ONEJOB_OUTCOME="+string(report.Outcome), "ONEJOB_EXIT_CODE="+strconv.Itoa(report.ExitCode))
}

func (r *CommandRunner) runHook(ctx context.Context, executable string, isAfterHook bool, extraEnv ...string) error {
	if executable == "" {
		return nil
	}
	command := proc.Command{Args: []string{executable}, Env: slices.Concat(r.Layout.HookEnv(), extraEnv)}
	if err := r.RestrictHook(&command, isAfterHook); err != nil {
		return err
	}
	r.Log.Info("running a hook", "program", executable)
	ctx, cancel := context.WithTimeout(ctx, r.Settings.HookTimeout)
	defer cancel()
	_, err := r.runCommand(ctx, command, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s timed out and was killed (ONEJOB_HOOK_TIMEOUT is %s)", executable, r.Settings.HookTimeout)
	}
	return err
}

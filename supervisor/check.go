package supervisor

import (
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"onejob/supervisor/agent"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
)

// checkTimeout is the timeout of one step's check.
const checkTimeout = 30 * time.Second

// Checker runs the checks of the steps that Run would execute.
type Checker struct {
	// Layout is nil if the platform could not be inferred.
	Layout *layout.Layout

	config *Config
	reaper *proc.Reaper
}

// NewChecker loads the settings as Run does. Validation errors are recorded in cfg.Input.
func NewChecker(cfg *Config) *Checker {
	reaper, err := proc.NewReaper()
	cfg.Input.AddError(err)
	cfg.loadRunSettings()
	return &Checker{Layout: cfg.resolveLayout(), config: cfg, reaper: reaper}
}

// CheckSteps calls onResult for each result of each step, in order, until ctx is cancelled. The settings must be valid.
func (c *Checker) CheckSteps(ctx context.Context, onResult func(stepName string, result preflight.Result)) {
	discard := logging.NewQueue(io.Discard) // the output of child processes must not mix with the results
	deps := agent.Dependencies{Reaper: c.reaper, Layout: c.Layout, Stdout: discard, Stderr: discard, Log: slog.New(slog.DiscardHandler)}
	for _, step := range newComponents(c.config, deps, newCleaner(c.config, deps), c.config.NewLog(os.Stderr).Logger).listSteps() {
		if step.Check == nil || ctx.Err() != nil {
			continue
		}
		stepCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		for _, result := range step.Check(stepCtx) {
			onResult(step.Name, result)
		}
		cancel()
	}
}

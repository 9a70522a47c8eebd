package supervisor

import (
	"context"
	"time"

	"onejob/supervisor/config/compat"
	"onejob/supervisor/lifecycle"
)

// poolQueryTimeout is how long the exit waits for a response that only a warning needs.
const poolQueryTimeout = 2 * time.Second

// logExitWarnings logs the consequences of this agent's exit. They come last in the log, where operators look first.
func (it *iteration) logExitWarnings() {
	settings := &it.config.Settings
	if warning := compat.CheckPersistence(settings); warning != nil && it.report.Outcome == lifecycle.OutcomeCompleted {
		it.log.Info("exiting after one job", "detail", warning)
	}
	capabilities := it.service.Capabilities()
	if capabilities.IsPoolEmpty == nil || it.report.RegistrationStatus != "removed" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(poolQueryTimeout, time.Until(it.report.ExitDeadline)/2))
	defer cancel()
	if capabilities.IsPoolEmpty(ctx) {
		fix := "register a placeholder once, with ONEJOB_PLACEHOLDER=true"
		if !settings.Repeat {
			fix += ", or keep this agent with ONEJOB_REPEAT=true"
		}
		it.log.Warn("this was the pool's last agent, so a job that is queued now fails immediately", "pool", settings.Pool, "hint", fix)
	}
	it.report.APICallCount = capabilities.API.Usage().CallCount
}

package main

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/proc"
)

// queueCheckTimeout allows one request for each of hundreds of repositories.
const queueCheckTimeout = 2 * time.Minute

// queueCommand is separate from checkCommand because KEDA's credential may lack the permission to register.
type queueCommand struct {
	resultPrinter
	owner        string
	repositories string
	pollInterval time.Duration
}

func (*queueCommand) info() commandInfo {
	return commandInfo{"check-queue", "Test that KEDA can watch GitHub repositories with this credential, and within its quota"}
}

func (c *queueCommand) listOptions() []config.Setting {
	return markFlagOnly(
		config.Setting{Name: "OWNER", Value: config.String("NAME", &c.owner), Help: "The organisation or user that owns the repositories"},
		config.Setting{Name: "REPOSITORIES", Value: config.String("LIST", &c.repositories), DefaultHelp: "all", Help: "The names of the repositories, separated by commas"},
		config.Setting{Name: "EVERY", Value: config.OptionalTimeout(&c.pollInterval), Default: "30s", Help: "KEDA's polling interval, or off to ignore the quota"},
	)
}

func (c *queueCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	return append([]config.Group{{Title: "Options of check-queue", Settings: c.listOptions()}, c.newOutageGroup()}, cfg.ListClientGroups()...)
}

func (c *queueCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	cfg.LoadSettings(append(c.listOptions(), c.newOutageGroup().Settings...)...)
	cfg.ValidateSettings()
	if c.owner == "" {
		cfg.Input.Errorf("--owner", "not set").WithHint("specify the organisation or user that owns the repositories")
	}
	return runIfValid(cfg, signals, c.checkQueue)
}

func (c *queueCommand) checkQueue(ctx context.Context, cfg *supervisor.Config, log *slog.Logger) int {
	checkQueue := cfg.OpenService(log).Capabilities().CheckQueue
	if checkQueue == nil {
		log.Error("check-queue needs access to GitHub's REST API", "hint", "set ONEJOB_URL to a GitHub URL, and set ONEJOB_TOKEN or configure a GitHub App")
		return exitCodeUsage
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, queueCheckTimeout)
	defer cancel()
	text, err := checkQueue(timeoutCtx, c.owner, strings.Fields(strings.ReplaceAll(c.repositories, ",", " ")), c.pollInterval)
	if ctx.Err() != nil {
		return computeExitCode(ctx, err)
	}
	c.printResult("queue", preflight.Result{Text: text, Err: err})
	return c.exitCode
}

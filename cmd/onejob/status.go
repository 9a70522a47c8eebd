package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/status"
)

type statusCommand struct{ printJSON, requireReady, waitForJob bool }

func (*statusCommand) info() commandInfo {
	return commandInfo{"status", "Show the state of the running onejob; exit 0 if it is healthy, else 1"}
}

func (c *statusCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	options := markFlagOnly(
		config.Setting{Name: "JSON", Value: config.Bool(&c.printJSON), Help: "Print one JSON object"},
		config.Setting{Name: "READY", Value: config.Bool(&c.requireReady), Help: "Exit 1 unless the agent is listening or running its job"},
		config.Setting{Name: "WAIT", Value: config.Bool(&c.waitForJob), Help: "First wait until the job has completed, or the agent can no longer receive one"},
	)
	return []config.Group{{Title: "Options of status", Settings: append(options, cfg.Settings.StatusSocketSetting())}}
}

func (c *statusCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	cfg.Input.Load(config.FlattenGroups(c.listSettingGroups(cfg)...))
	return runIfValid(cfg, signals, c.printStatusUntilCancelled)
}

func (c *statusCommand) printStatusUntilCancelled(ctx context.Context, cfg *supervisor.Config, _ *slog.Logger) int {
	done := make(chan int)
	go func() { done <- c.printStatus(cfg.Settings.StatusSocket) }()
	select {
	case exitCode := <-done:
		return exitCode
	case <-ctx.Done():
		return computeExitCode(ctx, ctx.Err())
	}
}

// printStatus queries and prints the status, and returns the exit code.
func (c *statusCommand) printStatus(socketPath string) int {
	current, err := status.QueryStatus(socketPath, c.waitForJob)
	switch {
	case c.waitForJob && errors.Is(err, status.ErrNotRunning):
		return 0 // without onejob, there is no job to wait for
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		return 1
	case c.printJSON:
		line, _ := json.Marshal(current) // it was decoded from JSON
		fmt.Println(string(line))
	default:
		fmt.Print(status.FormatText(current))
	}
	if c.requireReady && !current.IsReady {
		return 1
	}
	return 0
}

package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"syscall"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
)

var exitCodeUsage = lifecycle.OutcomeMisconfigured.ExitCode()

// command is a subcommand of onejob.
type command interface {
	info() commandInfo
	// listSettingGroups declares the settings that the command reads.
	listSettingGroups(cfg *supervisor.Config) []config.Group
	// run returns the exit code.
	run(cfg *supervisor.Config, signals *proc.Signals) int
}

type commandInfo struct{ name, summary string }

func newCommands() []command {
	return []command{&runCommand{}, &checkCommand{}, &queueCommand{}, &sweepCommand{}, &statusCommand{}, &installCommand{}}
}

// findCommand returns nil if no command has that name.
func findCommand(name string) command {
	for _, cmd := range newCommands() {
		if cmd.info().name == name {
			return cmd
		}
	}
	return nil
}

// executeCommand parses args as the flags of cmd, runs it or prints its help, and returns the exit code.
func executeCommand(cmd command, args []string, signals *proc.Signals) int {
	cfg := supervisor.NewConfig(resolveVersion())
	groups := cmd.listSettingGroups(cfg)
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		printHelp(cmd.info(), groups)
		return 0
	}
	cfg.Input = config.NewInput(args, os.Environ(), config.FlattenGroups(groups...))
	return cmd.run(cfg, signals)
}

// runIfValid logs the diagnostics of cfg. If there is no validation error, it returns the exit code of action, whose
// context a stop signal cancels.
func runIfValid(cfg *supervisor.Config, signals *proc.Signals, action func(context.Context, *supervisor.Config, *slog.Logger) int) int {
	log := cfg.NewLog(os.Stderr)
	if isValid := cfg.LogDiagnostics(log); !isValid {
		return exitCodeUsage
	}
	return action(newSignalContext(signals), cfg, log.Logger)
}

// markFlagOnly returns settings as options that have no environment variable.
func markFlagOnly(settings ...config.Setting) []config.Setting {
	for index := range settings {
		settings[index].FlagOnly = true
	}
	return settings
}

// signalError is the cancellation cause of a context from newSignalContext.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return "received signal: " + e.signal.String() }

// newSignalContext returns a context that the first stop signal cancels.
func newSignalContext(signals *proc.Signals) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	go signals.Relay(ctx.Done(), func(signal syscall.Signal) {
		if proc.IsStopSignal(signal) {
			cancel(signalError{signal})
		}
	})
	return ctx
}

// computeExitCode returns 128+n if signal n cancelled ctx, and otherwise the exit code for err.
func computeExitCode(ctx context.Context, err error) int {
	if cause, ok := errors.AsType[signalError](context.Cause(ctx)); ok {
		return proc.ExitStatus{Signal: cause.signal}.ShellCode()
	}
	return lifecycle.ClassifyError(err).ExitCode()
}

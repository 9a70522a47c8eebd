package main

import (
	"cmp"
	"fmt"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider"
)

type checkCommand struct{ resultPrinter }

func (*checkCommand) info() commandInfo {
	return commandInfo{"check", "Show the settings, and test the credential, pool, agent and job environment; register nothing"}
}

func (c *checkCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	return append(cfg.ListRunGroups(), c.newOutageGroup())
}

func (c *checkCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	checker := supervisor.NewChecker(cfg)
	printSettings(cfg.Input, checker.Layout)
	// The options are loaded only now, as printSettings would list them as variables.
	cfg.Input.Load(c.newOutageGroup().Settings)
	fmt.Println("\nChecks")
	for _, warning := range cfg.Input.Warnings {
		printLine("warn", "settings", warning.Error())
	}
	for _, err := range cfg.Input.Errors {
		printLine("FAIL", "settings", err.Error())
	}
	if len(cfg.Input.Errors) > 0 {
		return exitCodeUsage
	}
	printLine("ok", "settings", "the platform is "+cfg.Platform.Profile().Name)

	ctx := newSignalContext(signals)
	checker.CheckSteps(ctx, c.printResult)
	if ctx.Err() != nil {
		return computeExitCode(ctx, ctx.Err())
	}
	return c.exitCode
}

// printSettings prints the effective settings and their sources. agentLayout may be nil.
func printSettings(in *config.Input, agentLayout *layout.Layout) {
	fmt.Println("Settings")
	for _, setting := range in.Effective {
		if setting.Name == "WORK_DIR" && agentLayout != nil {
			setting.Value = agentLayout.RegisteredWorkDir()
			setting.Source = cmp.Or(agentLayout.WorkRootVariable(), setting.Source)
		}
		fmt.Printf("  %-27s %-32s (%s)\n", config.EnvPrefix+setting.Name, setting.Value, setting.Source)
	}
}

// resultPrinter prints the results of check and check-queue.
type resultPrinter struct {
	allowOutage bool
	// exitCode is the exit code of the first failure, or 0.
	exitCode int
}

func (p *resultPrinter) newOutageGroup() config.Group {
	return config.Group{Title: "Options of check and check-queue", Settings: markFlagOnly(
		config.Setting{Name: "ALLOW_OUTAGE", Value: config.Bool(&p.allowOutage), Help: "Warn instead of failing if the service is unreachable, or the API quota is exhausted"},
	)}
}

func (p *resultPrinter) printResult(subject string, result preflight.Result) {
	err := result.Err
	isUnreachable := provider.IsKind(err, provider.Unreachable)
	switch {
	case result.IsWarning:
		printLine("warn", subject, result.Text)
	case err == nil:
		printLine("ok", subject, result.Text)
	case isUnreachable && p.allowOutage:
		printLine("warn", subject, "not tested: "+err.Error())
	default:
		if isUnreachable {
			err = hint.Wrap(err, "check the URL, the network and the proxy variables")
		}
		printLine("FAIL", subject, err.Error())
		p.exitCode = cmp.Or(p.exitCode, lifecycle.ClassifyError(err).ExitCode())
	}
}

func printLine(level, subject, text string) {
	fmt.Printf("  %-5s %-11s %s\n", level, subject, logging.MaskPasswords([]byte(text)))
}

package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"
	"strings"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
	"onejob/supervisor/sweep"
)

type sweepCommand struct {
	supervisor.SweepOptions
	printJSON bool
}

func (*sweepCommand) info() commandInfo { return commandInfo{"sweep", "Remove stale registrations"} }

func (c *sweepCommand) listOptions() []config.Setting {
	return markFlagOnly(
		config.Setting{Name: "MIN_AGE", Value: config.Func("DURATION", c.setMinAge), Default: "10m", Help: "How long an agent must have been offline. A new agent is offline until it listens, so 0 can remove an agent that is starting"},
		config.Setting{Name: "MATCH", Value: newGlobListValue(&c.MatchGlobs), Help: "Also sweep agents that onejob did not register, if their name matches; can be repeated. Without --yes, nothing is removed"},
		config.Setting{Name: "YES", Value: config.Bool(&c.Confirmed), Help: "Confirm a sweep with --match"},
		config.Setting{Name: "KEEP", Value: newGlobListValue(&c.KeepGlobs), Help: "Never remove an agent whose name matches; can be repeated"},
		config.Setting{Name: "REMOVE_PLACEHOLDER", Value: config.String("NAME", &c.PlaceholderToRemove), Help: "Also remove the placeholder with this name"},
		config.Setting{Name: "DRY_RUN", Value: config.Bool(&c.DryRun), Help: "Remove nothing, and do not wait for --min-age to list the pool again"},
		config.Setting{Name: "EVERY", Value: config.OptionalTimeout(&c.Interval), Default: "off", Help: "Sweep repeatedly, with this delay between sweeps"},
		config.Setting{Name: "RATE", Value: config.Func("NUMBER", c.setRate), DefaultHelp: "within the service's limits", Help: "Removals per minute, or off"},
		config.Setting{Name: "JSON", Value: config.Bool(&c.printJSON), Help: "Print one JSON object for each agent"},
	)
}

// newGlobListValue returns a repeatable value that appends each valid glob to globs.
func newGlobListValue(globs *[]string) config.Value {
	return config.List("GLOB", func(glob string) error {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return hint.Wrap(fmt.Errorf("%q is not a valid glob", glob), "use *, ? and [a-z], as in 'ci-*'")
		}
		*globs = append(*globs, glob)
		return nil
	})
}

func (c *sweepCommand) setMinAge(text string) (err error) {
	c.MinAge, err = config.ParseDuration(text)
	if c.MinAge == provider.NoTimeout {
		return hint.Wrap(fmt.Errorf("%q is ambiguous: it could mean no minimum age, or no removals", text), "use 0, or a duration such as 10m")
	}
	return err
}

func (c *sweepCommand) setRate(text string) (err error) {
	c.IsRateUnlimited = strings.EqualFold(text, "off")
	if !c.IsRateUnlimited {
		c.RemovalsPerMinute, err = config.ParsePositiveInt(text)
	}
	return err
}

func (c *sweepCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	options := config.Group{Title: "Options of sweep", Settings: append(c.listOptions(), cfg.Settings.ListenSetting())}
	return append([]config.Group{options}, cfg.ListClientGroups()...)
}

func (c *sweepCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	cfg.LoadSettings(c.listOptions()...)
	cfg.ValidateSettings()
	return runIfValid(cfg, signals, c.sweepPool)
}

func (c *sweepCommand) sweepPool(ctx context.Context, cfg *supervisor.Config, log *slog.Logger) int {
	if c.IsDryRun() && !c.DryRun {
		log.Warn("--match without --yes is a dry run, and removes nothing", "hint", "add --yes to remove the matching agents")
	}
	c.OnResults = func(results []sweep.Result, usage provider.APIUsage) {
		if err := sweep.PrintResults(os.Stdout, results, c.printJSON); err != nil {
			log.Warn("cannot print the results", "error", err)
		}
		log.Info("swept", "agents", len(results), "removed", sweep.CountResults(results, sweep.Removed),
			"would_remove", sweep.CountResults(results, sweep.WouldRemove), "left", sweep.CountResults(results, sweep.NotRemoved), "api_calls", usage.CallCount)
	}

	results, err := supervisor.Sweep(ctx, cfg, c.SweepOptions, log)
	switch {
	case sweep.CountResults(results, sweep.NotRemoved) > 0:
		return lifecycle.ExitCodeLeakedRegistration
	case err != nil:
		return computeExitCode(ctx, err)
	}
	return 0
}

package main

import (
	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/linux/proc"
)

type runCommand struct {
	// launcher is the vendor's launcher script, if that is the image's CMD.
	launcher compat.Launcher
}

func (*runCommand) info() commandInfo {
	return commandInfo{"run", "Register an agent, run one job, and remove the registration"}
}

func (*runCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	return append(cfg.ListRunGroups(), config.Group{Title: "Options of run", Settings: compat.LauncherFlags})
}

func (c *runCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	c.launcher.ApplyTo(cfg.Input)
	return supervisor.Run(cfg, signals)
}

package main

import (
	"context"
	"fmt"
	"log/slog"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider/driver"
)

type installCommand struct{}

func (*installCommand) info() commandInfo {
	return commandInfo{"install", "Download, verify and unpack the vendor's agent, and print its version"}
}

func (*installCommand) listSettingGroups(cfg *supervisor.Config) []config.Group {
	return append([]config.Group{cfg.Settings.PackageGroup()}, cfg.ListClientGroups()...)
}

func (*installCommand) run(cfg *supervisor.Config, signals *proc.Signals) int {
	cfg.LoadSettings()
	if needsService(cfg) {
		cfg.ValidateSettings()
	}
	return runIfValid(cfg, signals, installAgent)
}

// needsService reports whether the service must be queried for the package. Only then is a credential required.
func needsService(cfg *supervisor.Config) bool {
	return cfg.Platform != nil && cfg.Settings.URL != "" && cfg.Settings.AgentVersion == ""
}

func installAgent(ctx context.Context, cfg *supervisor.Config, log *slog.Logger) int {
	var service driver.Service
	if needsService(cfg) {
		service = cfg.OpenService(log)
	}
	agentVersion, err := supervisor.Install(ctx, cfg, service, log)
	if err != nil {
		log.Error("installation failed", "error", err)
		return computeExitCode(ctx, err)
	}
	fmt.Println(agentVersion)
	return 0
}

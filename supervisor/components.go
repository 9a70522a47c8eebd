package supervisor

import (
	"context"
	"log/slog"
	"time"

	"onejob/supervisor/agent"
	"onejob/supervisor/agent/expiry"
	"onejob/supervisor/agent/install"
	"onejob/supervisor/agent/integrity"
	"onejob/supervisor/container/docker"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/isolation/oomguard"
	"onejob/supervisor/isolation/rollback"
	"onejob/supervisor/isolation/sandbox"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// components are the objects that both Run and Checker build from valid settings.
type components struct {
	config        *Config
	layout        *layout.Layout
	log           *slog.Logger
	runner        *agent.CommandRunner
	transport     *httpclient.Transport
	service       driver.Service
	packageSource driver.PackageSource

	// The features, whose methods are the steps in listSteps.
	preflight     preflight.Checker
	expiryChecker expiry.Checker
	integrity     *integrity.IntegrityChecker
	cleaner       *rollback.Cleaner
	docker        *docker.Daemon
	memoryGuard   oomguard.Guard
	sandbox       *sandbox.Sandbox
}

// newComponents wires the components without starting any. The service logs to serviceLog, and the others to deps.Log.
func newComponents(cfg *Config, deps agent.Dependencies, cleaner *rollback.Cleaner, serviceLog *slog.Logger) *components {
	deps.Profile = cfg.Platform.Profile()
	deps.Settings = &cfg.Settings
	c := &components{config: cfg, layout: deps.Layout, log: deps.Log, runner: agent.NewCommandRunner(deps), transport: cfg.newTransport()}
	c.service = cfg.Platform.Open(driver.Dependencies{Transport: c.transport, Log: serviceLog, Agent: c.runner})
	c.packageSource = cfg.newPackageSource(c.service, serviceLog)
	c.cleaner = cleaner
	c.createFeatures(deps)
	c.setRunnerCallbacks()
	return c
}

// createFeatures gives each feature the dependencies that it uses.
func (c *components) createFeatures(deps agent.Dependencies) {
	c.preflight = preflight.Checker{
		Settings:    deps.Settings,
		Profile:     deps.Profile,
		Layout:      c.layout,
		Service:     c.service,
		Log:         c.log,
		RunListener: c.runListenerIn,
	}
	c.expiryChecker = expiry.Checker{
		Profile:         deps.Profile,
		InstallDir:      c.layout.InstallDir,
		GetExpiry:       c.service.Capabilities().GetVersionExpiry,
		IsUpdateEnabled: deps.Settings.AgentUpdate,
	}
	c.integrity = integrity.New(integrity.Config{
		Layout:            c.layout,
		BinDir:            deps.Profile.BinDir,
		IsEnabled:         c.config.Platform.Summary().PassesCredentialToListener && !deps.Settings.TrustJobs,
		IsDeferred:        c.config.Platform.Summary().IsConfigureFallback,
		Install:           c.installAgent,
		InstallCAs:        c.installCAs,
		IsChildless:       deps.Reaper.IsChildless,
		CanJobsBecomeRoot: c.canJobsBecomeRoot,
		Log:               c.log,
	})
	c.docker = docker.New(docker.Dependencies{
		Settings:           deps.Settings,
		Layout:             c.layout,
		Reaper:             deps.Reaper,
		Log:                c.log,
		ToolCacheVariable:  deps.Profile.ToolCacheVariables[0],
		StartHealthMonitor: c.runner.StartHealthMonitor,
	})
	c.memoryGuard = oomguard.Guard{
		IsEnabled:           deps.Settings.MemoryGuard,
		KillCount:           &c.runner.MemoryKills,
		Log:                 c.log,
		NewDockerMatcher:    c.docker.NewProcessMatcher,
		NewContainerMatcher: docker.NewContainerMatcher,
	}
	c.sandbox = &sandbox.Sandbox{Settings: deps.Settings, Layout: c.layout, Reaper: deps.Reaper, Log: c.log}
}

// setRunnerCallbacks connects the features to the agent's processes and jobs.
func (c *components) setRunnerCallbacks() {
	c.runner.RunIsolated = c.integrity.RunIsolated
	c.runner.RestrictHook = c.sandbox.RestrictHook
	c.runner.NewDockerMatcher = c.docker.NewProcessMatcher
	c.runner.OnWorkerLog = c.docker.RecordWorkerLog
	c.runner.WatchJob = c.memoryGuard.WatchJob
	c.runner.OnJobStart = func(startedAt time.Time) {
		c.integrity.RecordJobStart(startedAt)
		c.sandbox.HandleJobStart()
	}
	c.runner.IsTrackingChanges = c.cleaner.IsActive
	c.runner.StartTrackingChanges = c.cleaner.BeginJob
	c.runner.StopTrackingChanges = func(ctx context.Context) {
		_ = c.docker.RemoveStaleContainers(ctx) // they can still write to the workspace; docker.Stop reports a failure
		c.cleaner.EndJob(ctx)
	}
}

// newCleaner returns the one Cleaner that all iterations share.
func newCleaner(cfg *Config, deps agent.Dependencies) *rollback.Cleaner {
	return rollback.New(rollback.Config{
		Settings: &cfg.Settings,
		Profile:  cfg.Platform.Profile(),
		Log:      deps.Log,
		CanJobsChangeUser: func() bool {
			hasSetuidTool := privilege.FindInstalledTool("sudo", "doas", "newuidmap") != "" || privilege.FindLocalSetuidExecutable() != ""
			return hasSetuidTool || dockerapi.IsAvailableToJobs(&cfg.Settings, deps.Layout.User)
		},
		RunAsRoot: func(ctx context.Context, name string, args ...string) error {
			_, err := deps.Layout.User.RunAsRoot(ctx, deps.Reaper, name, args...)
			return err
		},
	})
}

func (c *components) canJobsBecomeRoot() bool {
	return dockerapi.IsAvailableToJobs(&c.config.Settings, c.layout.User) || c.layout.User.CanBecomeRoot(c.runner.Reaper)
}

// upgradeAgent implements lifecycle.Config.UpgradeAgent.
func (c *components) upgradeAgent(ctx context.Context) error {
	defer c.layout.MarkInstalled()
	return install.Upgrade(ctx, c.transport, c.packageSource, c.config.newInstallRequest(c.layout.AgentDir), c.runner.ReadVersion(), c.log)
}

// runListenerIn runs the listener that is installed in agentLayout instead of c.layout.
func (c *components) runListenerIn(ctx context.Context, agentLayout *layout.Layout, command driver.ListenerCommand) (string, error) {
	c.sandbox.EnableForCheck() // a job may have modified the listener
	deps := c.runner.Dependencies
	deps.Layout = agentLayout
	return agent.NewCommandRunner(deps).RunListener(ctx, command)
}

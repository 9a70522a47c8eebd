package supervisor

import (
	"context"
	"os"
	"slices"

	"onejob/supervisor/agent/install"
	"onejob/supervisor/container/cacerts"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// listSteps returns the steps that prepare the container for the agent. Run executes them in this order, and
// "onejob check" checks the same list.
func (c *components) listSteps() stepList {
	return stepList{
		{Name: "credential", Check: c.preflight.CheckCredential},
		{Name: "lock", Run: c.acquireLocks},
		{Name: "docker", Run: c.docker.RemoveStaleContainers},
		{Name: "clean", Run: c.restoreFiles, Check: c.checkRollback},
		{Name: "disk", Run: c.createDirs, Check: c.preflight.CheckDiskSpace},
		{Name: "agent", Run: c.integrity.Verify, Check: c.integrity.Check},
		{Name: "certificates", Run: c.installCAs},
		{Name: "hook", Run: c.sandbox.ValidateHooks, Check: c.sandbox.CheckHooks},
		{Name: "hook", Run: c.runBeforeHook},
		{Name: "jobs", Run: c.validateJobAccess, Check: c.preflight.CheckJobAccess},
		{Name: "agent", Run: c.ensureAgentInstalled, Check: c.preflight.CheckAgent},
		{Name: "agent", Run: c.preflight.VerifyCompatibility, Check: c.preflight.CheckCompatibility},
		{Name: "expiry", Check: c.expiryChecker.Check},
		{Name: "docker", Run: c.docker.Run, Check: c.docker.Check, Stop: c.docker.Stop},
		{Name: "memory", Check: c.memoryGuard.Check},
		{Name: "secrets", Run: c.sandbox.Run, Check: c.sandbox.Check},
		{Name: "clean", Run: c.prepareBaseline},
	}
}

func (c *components) acquireLocks(context.Context) error {
	warnings, err := c.layout.AcquireLocks()
	for _, warning := range warnings {
		c.log.Warn("configuration warning", "detail", warning)
	}
	return err
}

func (c *components) restoreFiles(ctx context.Context) error {
	return wrapInvalidConfig(c.cleaner.Restore(ctx, c.layout))
}

func (c *components) checkRollback(context.Context) []preflight.Result {
	return c.cleaner.Check(c.layout)
}

func (c *components) prepareBaseline(ctx context.Context) error {
	return wrapInvalidConfig(c.cleaner.Prepare(ctx))
}

func (c *components) createDirs(context.Context) error {
	return wrapInvalidConfig(c.layout.CreateDirs())
}

func (c *components) installCAs(ctx context.Context) error {
	installer := cacerts.Installer{Certificates: c.config.caCertificates, Settings: &c.config.Settings, User: c.layout.User, Reaper: c.runner.Reaper, Log: c.log}
	return wrapInvalidConfig(installer.Install(ctx, c.layout.AgentDir))
}

func (c *components) runBeforeHook(ctx context.Context) error {
	if c.config.Settings.BeforeHook == "" {
		return nil
	}
	return wrapInvalidConfig(c.cleaner.RunBeforeHook(ctx, func() (hasDaemon bool, err error) {
		earlierProcesses := proc.ListProcesses()
		err = c.runner.RunBeforeHook(ctx)
		return slices.ContainsFunc(proc.ListProcesses(), func(process proc.Entry) bool {
			isSame := func(earlier proc.Entry) bool { return earlier.Pid == process.Pid }
			return process.ParentPid == os.Getpid() && !slices.ContainsFunc(earlierProcesses, isSame)
		}), err
	}))
}

func (c *components) validateJobAccess(context.Context) error {
	diagnostics := c.layout.ValidateAccess(true)
	for _, warning := range diagnostics.Warnings {
		c.log.Warn("configuration warning", "detail", warning)
	}
	return wrapInvalidConfig(diagnostics.Err())
}

// ensureAgentInstalled downloads the agent if it is missing, or if a job may have modified it.
func (c *components) ensureAgentInstalled(ctx context.Context) error {
	defer c.layout.MarkInstalled()
	if err := c.integrity.EnsureInstalled(ctx); err != nil {
		return err
	}
	reinstall := func(ctx context.Context) error { return c.installAgent(ctx, true) }
	return wrapInvalidConfig(c.cleaner.RepairAgent(ctx, reinstall))
}

func (c *components) installAgent(ctx context.Context, useCache bool) error {
	defer c.layout.MarkInstalled()
	request := c.config.newInstallRequest(c.layout.AgentDir)
	request.UseCache = useCache
	_, err := install.Run(ctx, c.transport, c.packageSource, request, c.log)
	return err
}

// wrapInvalidConfig gives err the kind provider.InvalidConfig. It returns nil if err is nil.
func wrapInvalidConfig(err error) error {
	if err == nil {
		return nil
	}
	return provider.Errorf(provider.InvalidConfig, "%w", err)
}

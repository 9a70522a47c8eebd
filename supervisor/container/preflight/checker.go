// Package preflight defines the results of "onejob check", and implements the checks that belong to no other
// package. A check leaves the container unchanged.
package preflight

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// Checker checks the credential, the agent and the directories of one container.
type Checker struct {
	Settings *config.Settings
	Profile  driver.Profile
	Layout   *layout.Layout
	Service  driver.Service
	Log      *slog.Logger
	// RunListener runs the listener that is installed in the given layout, and returns its output.
	RunListener func(context.Context, *layout.Layout, driver.ListenerCommand) (string, error)
}

// CheckCredential queries the service whether the credential may register an agent.
func (c Checker) CheckCredential(ctx context.Context) []Result {
	for _, secret := range c.Settings.Secrets {
		if _, err := secret.Read(); err != nil && c.Settings.BeforeHook != "" {
			return Warnf("not tested: %s cannot be read, and check does not run hooks; run ONEJOB_BEFORE_HOOK first", secret.File)
		}
	}
	if api := c.Service.Capabilities().API; api != nil {
		if err := api.ResolvePool(ctx); err != nil {
			return NewResult("", err)
		}
	}
	return NewResult(c.Service.VerifyCredential(ctx))
}

// CheckAgent runs the listener with --version, which is the only way to detect a missing shared library.
func (c Checker) CheckAgent(ctx context.Context) []Result {
	if !c.Layout.HasAgent(c.Layout.InstallDir) {
		return c.checkDownload(ctx)
	}
	var version string
	err := c.Layout.WithTempCopy(func(tempLayout *layout.Layout) (err error) {
		version, err = c.RunListener(ctx, tempLayout, driver.ListenerCommand{Args: []string{"--version"}, Env: tempLayout.Env()})
		return err
	})
	if err != nil {
		return NewResult("", hint.Wrap(provider.Errorf(provider.InvalidConfig, "%w", err),
			"check that the agent is built for this architecture, and run %s to install its libraries", filepath.Join(c.Layout.InstallDir, c.Profile.DependencyScript)))
	}
	return Passf("version %.40s in %s", config.TrimValue(version), c.Layout.AgentDir)
}

// checkDownload checks that the service offers a package, for an image without an agent.
func (c Checker) checkDownload(ctx context.Context) []Result {
	getOfferedPackage := c.Service.PackageSource().GetOfferedPackage
	// The before hook may install the agent, or provide the credential.
	needsOffer := c.Settings.AgentVersion == "" && c.Settings.BeforeHook == ""
	if needsOffer && getOfferedPackage != nil {
		if _, err := getOfferedPackage(ctx); err != nil {
			return NewResult("", fmt.Errorf("none is installed, and none can be downloaded: %w", err))
		}
	}
	return Warnf("none is installed, so each start downloads one to %s; run onejob install in the image to avoid the download", c.Layout.AgentDir)
}

// CheckJobAccess checks that the agent's user can write the directories that jobs need. With a before hook, which may
// repair them, an error is only a warning.
func (c Checker) CheckJobAccess(context.Context) (results []Result) {
	diagnostics := c.Layout.ValidateAccess(false)
	for _, err := range diagnostics.Errors {
		if c.Settings.BeforeHook == "" {
			results = append(results, Result{Err: provider.Errorf(provider.InvalidConfig, "%w", err)})
		} else {
			results = append(results, Warnf("unless ONEJOB_BEFORE_HOOK repairs this, onejob will not start: %s", err)...)
		}
	}
	for _, warning := range diagnostics.Warnings {
		results = append(results, Warnf("%s", warning)...)
	}
	if err := c.Layout.CheckSSHConfig(); err != nil {
		results = append(results, Warnf("%s", err)...)
	}
	if len(results) == 0 {
		return Passf("the agent's user can write %s, its home and the tool cache", c.Layout.WorkDir())
	}
	return results
}

// CheckDiskSpace warns if less than 1 GiB is free.
func (c Checker) CheckDiskSpace(context.Context) []Result {
	switch freeBytes, isKnown := c.Layout.MeasureFreeBytes(); {
	case !isKnown:
		return Passf("writable")
	case freeBytes < 1<<30:
		return Warnf("only %d MiB free; mount a larger volume for the agent directory and the workspace", freeBytes>>20)
	default:
		return Passf("%d GiB free", freeBytes>>30)
	}
}

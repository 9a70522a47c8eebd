package integrity

import (
	"context"
	"path/filepath"
	"slices"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// operatorFileNames are the files that an operator supplies. Only their exclusion is logged, because the agent and
// onejob create the others at every start.
var operatorFileNames = []string{".env", ".proxy", ".proxybypass", ".certificates", filepath.Base(layout.UserCAStore)}

// RunIsolated calls run, which starts a listener command that receives the credential. If a job may have run in this
// container, rootDir and homeDir are temporary, and have no file that it could have written. Otherwise homeDir is "".
// It fails if a job has started since the agent was verified.
func (c *IntegrityChecker) RunIsolated(ctx context.Context, run func(rootDir, homeDir string) error) error {
	dirs := c.config.Layout
	if !c.isRequired() || c.config.CanJobsBecomeRoot() {
		return run(dirs.AgentDir, "")
	}
	if err := c.completeDeferredCheck(ctx); err != nil {
		return err
	}
	if c.installedAt.Load() == nil || c.jobStartedAt.Load() != nil {
		return provider.Errorf(provider.InvalidConfig, "a job could have modified the listener, so it does not receive the credential")
	}
	c.logUntrustedFiles.Do(func() {
		paths := slices.DeleteFunc(slices.Clone(c.untrustedFiles), func(path string) bool { return !slices.Contains(operatorFileNames, filepath.Base(path)) })
		if len(paths) > 0 {
			c.config.Log.Info("the agent registers without the files that an earlier job could have written",
				"paths", paths, "hint", "if registration needs a proxy that these files name, set it as a variable of the container")
		}
	})
	return dirs.WithIsolatedRoot(slices.Concat(c.untrustedFiles, c.extraBinFiles), run)
}

// RecordListenerLaunch must be called before each launch of the listener that does not go through RunIsolated.
func (c *IntegrityChecker) RecordListenerLaunch() { c.hasListenerRun.Store(true) }

// completeDeferredCheck replaces the modified agent that EnsureInstalled has kept, if there is one.
func (c *IntegrityChecker) completeDeferredCheck(ctx context.Context) error {
	if !c.config.IsDeferred || c.installedAt.Load() != nil || c.jobStartedAt.Load() != nil {
		return nil
	}
	// A modified listener can have written files since Verify, such as the CA bundle, and started a process that would read the credential.
	if c.hasListenerRun.Load() {
		if !c.config.IsChildless() {
			err := provider.Errorf(provider.InvalidConfig, "configure does not receive the credential, because the unverified listener may have started a process that is still running")
			return hint.Wrap(err, "set ONEJOB_AZURE_REGISTRATION=configure")
		}
		c.findUntrustedFiles()
		if err := c.config.InstallCAs(ctx); err != nil {
			return err
		}
	}
	return c.replaceModifiedAgent(ctx)
}

// Package integrity keeps the credential away from an agent that an earlier job could have modified.
package integrity

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

// Config holds the dependencies of an IntegrityChecker.
type Config struct {
	Layout *layout.Layout
	// BinDir is the directory of the agent's executables, relative to the agent's directory.
	BinDir string
	// IsEnabled is true if the listener's "configure" command receives the credential, and jobs are not trusted.
	IsEnabled bool
	// IsDeferred keeps a modified agent until RunIsolated is called, because "configure" is only a fallback.
	IsDeferred bool
	// Install downloads and installs the agent. See install.Request for useCache.
	Install func(ctx context.Context, useCache bool) error
	// InstallCAs writes the CA bundle that the listener trusts.
	InstallCAs func(context.Context) error
	// IsChildless reports whether onejob has no descendant process.
	IsChildless func() bool
	// CanJobsBecomeRoot reports whether jobs could replace onejob itself, which makes verification pointless.
	CanJobsBecomeRoot func() bool
	Log               *slog.Logger
}

// IntegrityChecker verifies, by ctime, that no job modified the agent's files before "configure" receives the
// credential. It reads no stored record, because a job could have written one.
type IntegrityChecker struct {
	config Config
	// verifiedAt is the latest time at which the agent was known to be unmodified.
	verifiedAt time.Time
	// modifiedPath is a file of the agent that was modified after verifiedAt, or "".
	modifiedPath string
	// untrustedFiles are the agent's input files that a job could have written.
	untrustedFiles []string
	// extraBinFiles are the modified files in BinDir that a reinstall did not replace.
	extraBinFiles []string
	jobStartedAt  atomic.Pointer[time.Time]
	// installedAt is nil until the agent is known to be unmodified, or has been replaced.
	installedAt       atomic.Pointer[time.Time]
	hasListenerRun    atomic.Bool
	logUntrustedFiles sync.Once
}

// New returns a checker that trusts the files as they were when the container was created.
func New(config Config) *IntegrityChecker {
	return &IntegrityChecker{config: config, verifiedAt: getContainerCreationTime()}
}

// InheritState continues from the checker of the previous iteration. An agent that previous verified or reinstalled
// stayed unmodified until its job started.
func (c *IntegrityChecker) InheritState(previous *IntegrityChecker) {
	c.verifiedAt = previous.verifiedAt
	if installedAt := previous.installedAt.Load(); installedAt != nil {
		c.verifiedAt = *cmp.Or(previous.jobStartedAt.Load(), installedAt)
	}
	c.extraBinFiles = previous.extraBinFiles
}

// RecordJobStart marks the agent as unverified from startedAt on.
func (c *IntegrityChecker) RecordJobStart(startedAt time.Time) { c.jobStartedAt.Store(&startedAt) }

// isRequired is false for an agent on a volume, unless a job could have created the symlink that leads there.
func (c *IntegrityChecker) isRequired() bool {
	dirs := c.config.Layout
	if !c.config.IsEnabled || !dirs.CanLayerBeReused() || !dirs.IsOnWritableLayer("/") {
		return false
	}
	packageDir := dirs.FindPackageDir()
	return dirs.IsOnWritableLayer(packageDir) || c.findModifiedSymlink(packageDir, getContainerCreationTime()) != ""
}

func (c *IntegrityChecker) findBinDir() string {
	return filepath.Join(c.config.Layout.FindPackageDir(), c.config.BinDir)
}

// Verify looks for modified files. Call it after onejob has created its directories, which can make a job's dangling
// symlink resolve, and before the before hook, whose changes are trusted.
func (c *IntegrityChecker) Verify(context.Context) error {
	if !c.isRequired() {
		return nil
	}
	c.modifiedPath = c.findModifiedFile(c.findBinDir(), c.verifiedAt)
	c.findUntrustedFiles()
	return nil
}

func (c *IntegrityChecker) findUntrustedFiles() {
	dirs := c.config.Layout
	paths := append(dirs.ListAgentInputFiles(), filepath.Join(dirs.Env().Get("HOME"), layout.UserCAStore))
	c.untrustedFiles = slices.DeleteFunc(paths, c.isUnchangedFromImage)
}

// Check reports whether a start would reinstall the agent.
func (c *IntegrityChecker) Check(context.Context) []preflight.Result {
	modifiedPath := c.findModifiedFile(c.findBinDir(), c.verifiedAt)
	if !c.isRequired() || c.config.IsDeferred || modifiedPath == "" {
		return nil
	}
	return preflight.Warnf("%s was modified after the container was created, so a start reinstalls the agent", modifiedPath)
}

// EnsureInstalled installs the agent if there is none. Unless IsDeferred is set, it also replaces one that Verify found modified.
func (c *IntegrityChecker) EnsureInstalled(ctx context.Context) error {
	dirs := c.config.Layout
	hasAgent := dirs.HasAgent(dirs.AgentDir)
	switch {
	case c.modifiedPath != "" && c.config.IsDeferred && hasAgent:
		return nil
	case c.modifiedPath != "" && !c.config.CanJobsBecomeRoot():
		return c.replaceModifiedAgent(ctx)
	case !hasAgent:
		if err := c.config.Install(ctx, false); err != nil {
			return err
		}
	}
	c.installedAt.Store(new(time.Now()))
	return nil
}

// replaceModifiedAgent cannot tell who modified the agent, so its messages attribute that to nobody.
func (c *IntegrityChecker) replaceModifiedAgent(ctx context.Context) error {
	c.config.Log.Info("replacing the agent, which was modified after the container was created", "path", c.modifiedPath)
	err := c.reinstall(ctx)
	if err == nil {
		c.installedAt.Store(new(time.Now()))
		return nil
	}
	const format = "the agent file %s is newer than the container, as after a self-update, and a verified agent cannot be installed: %v"
	if provider.IsKind(err, provider.Unreachable) {
		return provider.Errorf(provider.Unreachable, format, c.modifiedPath, err)
	}
	return hint.Wrap(provider.Errorf(provider.InvalidConfig, format, c.modifiedPath, err), "recreate the container")
}

// reinstall installs the agent, and sets extraBinFiles. An install keeps the files that are not in the package, because
// they can be the operator's: in GitHub's images, BinDir is ~/bin. The new files are newer than the container too, so
// every later start reinstalls them, from the cache.
func (c *IntegrityChecker) reinstall(ctx context.Context) error {
	binDir := filepath.Join(c.config.Layout.AgentDir, c.config.BinDir)
	modifiedFiles := map[string]os.FileInfo{}
	entries, _ := os.ReadDir(binDir) // the install creates a missing directory
	for _, entry := range entries {
		path := filepath.Join(binDir, entry.Name())
		if c.findModifiedFile(path, getContainerCreationTime()) != "" {
			modifiedFiles[path], _ = os.Lstat(path) // nil is the same as no other file
		}
	}
	err := c.config.Install(ctx, true)
	c.extraBinFiles = nil
	for path, before := range modifiedFiles {
		if after, _ := os.Lstat(path); os.SameFile(before, after) {
			c.extraBinFiles = append(c.extraBinFiles, path)
		}
	}
	return err
}

// getContainerCreationTime returns the birth time of "/", which no job can set.
func getContainerCreationTime() time.Time {
	stat, _ := fsutil.Stat("/") // the root directory exists
	return stat.BirthTime
}

package rollback

import (
	"path/filepath"
	"strings"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
)

// buildRules returns the rules for the next pass over b.
func (c *Cleaner) buildRules(b *baseline) (rule, error) {
	mounts, err := fsutil.ReadMounts()
	if err != nil {
		return rule{}, err
	}
	rules := &ruleNode{}
	for _, path := range listMountExclusions(mounts, b.path) {
		rules.add(path, ruleExclude)
	}
	for _, path := range c.listExcludedPaths(b) {
		rules.add(path, ruleExclude)
	}
	profile := c.config.Profile
	for _, pattern := range []string{
		c.layout.ResolvePattern(profile.ListenerLogGlob, profile.ListenerLogDirVariable),
		c.layout.ResolvePattern(profile.WorkerLogGlob, profile.WorkerLogDirVariable),
	} {
		rules.addPattern(filepath.Join(fsutil.RealPath(filepath.Dir(pattern)), filepath.Base(pattern)), ruleLog)
	}
	c.describePackage().addRules(rules, b.current.header)
	return rule{node: rules}, nil
}

// listMountExclusions returns the mount points under dir, and the directories under dir that are mounted elsewhere:
// a subdirectory of a volume can also be a cache at another path.
func listMountExclusions(mounts fsutil.Mounts, dir string) (paths []string) {
	mountPoint := mounts.FindMountPoint(dir)
	own := mounts[mountPoint]
	for path, other := range mounts {
		candidates := []string{path}
		if own != nil && other.Major == own.Major && other.Minor == own.Minor && fsutil.IsWithin(other.Root, own.Root) {
			candidates = append(candidates, filepath.Join(mountPoint, strings.TrimPrefix(other.Root, own.Root)))
		}
		for _, candidate := range candidates {
			if candidate != dir && fsutil.IsWithin(candidate, dir) {
				paths = append(paths, candidate)
			}
		}
	}
	return paths
}

// listExcludedPaths returns the paths that the settings and the layout take out of b's scope.
func (c *Cleaner) listExcludedPaths(b *baseline) []string {
	settings, dirs := c.config.Settings, c.layout
	paths := []string{filepath.Join(b.path, "lost+found")}
	if b.path == "/" {
		paths = append(paths, systemStoreDir)
	}
	for _, other := range c.targets {
		if other.path != b.path && fsutil.IsWithin(other.path, b.path) {
			paths = append(paths, other.path)
		}
	}
	// The next start needs these files to remove the registration of a killed run.
	for _, name := range c.config.Profile.IdentityFiles {
		paths = append(paths, filepath.Join(fsutil.RealPath(dirs.AgentDir), name))
	}
	if b.kind != containerStorage {
		paths = append(paths, c.listVolumeExclusions(b)...)
	}

	// A sidecar can point any symlink in a secret's path at a new directory while a job runs.
	configuredPaths := append([]string{settings.ReportFile, settings.StatusSocket, settings.CAFile}, settings.CleanKeepPaths...)
	for _, secret := range settings.Secrets {
		configuredPaths = append(configuredPaths, secret.File)
	}
	for _, path := range configuredPaths {
		if path != "" {
			symlinks, resolved := fsutil.ResolveSymlinks(path)
			paths = append(append(paths, symlinks...), resolved)
		}
	}
	return paths
}

func (c *Cleaner) listVolumeExclusions(b *baseline) (paths []string) {
	dirs := c.layout
	// A tool cache on a volume is shared on purpose, unless its workspace is never used again.
	toolCacheDir := fsutil.RealPath(dirs.ToolCacheDir())
	if !dirs.IsWorkDirPerRun() || !fsutil.IsWithin(toolCacheDir, fsutil.RealPath(dirs.WorkDir())) {
		paths = append(paths, toolCacheDir)
	}
	if installDir := fsutil.RealPath(dirs.InstallDir); dirs.InstallDir != dirs.AgentDir && fsutil.IsWithin(installDir, b.path) {
		paths = append(paths, installDir)
	}
	if fsutil.Exists(filepath.Join(b.path, layout.DockerMarkerFile)) {
		for _, name := range layout.DockerDataRootEntries {
			paths = append(paths, filepath.Join(b.path, name))
		}
	}
	return paths
}

package layout

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

// Both vendors' agents create these in the workspace: the default tool cache, and the directory for the steps' scripts.
const toolCacheDirName, scriptsDirName = "_tool", "_temp"

// workspace is the directory in which jobs run.
type workspace struct {
	// dir is absolute. registeredPath is the same directory as it is sent to the service, and can be relative to AgentDir.
	dir, registeredPath string
	// sourceVariable is the setting that determined dir.
	sourceVariable string
	// isPerRun is set if dir contains the agent's random name.
	isPerRun bool
	// toolCacheVariable is the variable that names toolCacheDir, or "" for the default.
	toolCacheDir, toolCacheVariable string
	// imageToolCacheDir is the default tool cache in InstallDir, if the workspace is in a copy of the agent.
	imageToolCacheDir string
	// symlinkPath, in a copy of the agent, points to dir. A controller's configuration uses that default path.
	symlinkPath string
}

// WorkDir is the absolute path of the workspace.
func (l *Layout) WorkDir() string { return l.workspace.dir }

// RegisteredWorkDir is the path of the workspace that is sent to the service.
func (l *Layout) RegisteredWorkDir() string { return l.workspace.registeredPath }

// WorkRootVariable is the legacy variable that put the workspace in a root shared between agents, or "".
func (l *Layout) WorkRootVariable() string {
	if l.workspace.sourceVariable == l.settings.Source("WORK_DIR") {
		return ""
	}
	return l.workspace.sourceVariable
}

// IsWorkDirPerRun reports whether the next run will have a different workspace, in the same parent directory.
func (l *Layout) IsWorkDirPerRun() bool { return l.workspace.isPerRun }

// ToolCacheDir is the directory in which jobs store the tools that they download.
func (l *Layout) ToolCacheDir() string { return l.workspace.toolCacheDir }

// resolveWorkspace sets the workspace. isExclusive means that no other onejob uses InstallDir.
func (l *Layout) resolveWorkspace(isExclusive bool) {
	l.workspaceDiagnostics = config.Diagnostics{}
	l.workspace = workspace{registeredPath: l.settings.WorkDir, sourceVariable: l.settings.Source("WORK_DIR")}
	w := &l.workspace
	if root := l.settings.Legacy.WorkRoot; root.Value != "" && !l.settings.IsSet("WORK_DIR") {
		l.resolveNamedWorkspace(root)
	}
	if l.isAgentCopied() && !filepath.IsAbs(w.registeredPath) {
		if originalDir := filepath.Join(l.InstallDir, w.registeredPath); isExclusive && isWritableDir(originalDir) { // a volume on a read-only root
			w.symlinkPath = filepath.Join(l.AgentDir, w.registeredPath)
			w.registeredPath = originalDir
		} else {
			w.imageToolCacheDir = filepath.Join(originalDir, toolCacheDirName)
		}
	}
	w.dir = filepath.Clean(w.registeredPath)
	if !filepath.IsAbs(w.dir) {
		w.dir = filepath.Join(l.AgentDir, w.dir)
	}
}

// resolveNamedWorkspace moves the workspace to a subdirectory of root that is named after the agent.
// If root is only a legacy entrypoint's default, it does so only if root is writable.
func (l *Layout) resolveNamedWorkspace(root config.SourcedValue) {
	dir := filepath.Join(root.Value, l.nextAgentName)
	switch ancestor := findExistingAncestor(dir); {
	case strings.Trim(l.nextAgentName, ".") == "": // dir would be root or its parent
	case l.settings.Env.Get(root.Source) != "" || isWritableDir(ancestor):
		l.workspace = workspace{registeredPath: dir, sourceVariable: root.Source, isPerRun: l.settings.Name == ""}
	case ancestor != "/" && !l.Mounts.IsMountPoint(ancestor) && !hasMountFlag(unix.ST_RDONLY, ancestor): // validateVolumes reports a volume
		l.workspaceDiagnostics.Warnf("ONEJOB_WORK_DIR", "jobs run in the agent's directory, because %s is not writable", ancestor).
			WithHint("%s", l.formatWriteAccessHint(ancestor))
	}
}

// resolveToolCache sets the tool cache. It returns env without the tool cache variables if they name a directory of the
// image that is empty and not writable, so that the default applies.
func (l *Layout) resolveToolCache(env config.Env) config.Env {
	_, configuredDir := env.GetFirst(l.profile.ToolCacheVariables...)
	if configuredDir != "" && !isWritableDir(findExistingAncestor(configuredDir)) && !l.Mounts.IsMountPoint(configuredDir) {
		if entries, _ := os.ReadDir(configuredDir); len(entries) == 0 {
			env = env.Without(l.profile.ToolCacheVariables...)
		}
	}
	variable, dir := ApplyEnvFile(env, l.FindPackageDir(), l.profile).GetFirst(l.profile.ToolCacheVariables...)
	l.workspace.toolCacheVariable = variable
	l.workspace.toolCacheDir = cmp.Or(dir, filepath.Join(l.workspace.dir, toolCacheDirName))
	return env
}

// createWorkspace ignores failures. ValidateAccess reports those that the before hook does not fix.
func (l *Layout) createWorkspace() {
	w := l.workspace
	_ = l.createDir(w.dir)
	if w.symlinkPath != "" {
		_ = os.Symlink(w.dir, w.symlinkPath) // fails if an earlier start created it
	}
	if l.User.IsSeparate() {
		l.chownWorkspace()
	}
	if w.imageToolCacheDir != "" && w.toolCacheVariable == "" {
		_ = l.User.Impersonate(w.linkImageTools) // a job downloads the tools that it does not find
	}
}

// chownWorkspace gives the agent's user the tool cache, and the directories that the agent created in a run as root.
func (l *Layout) chownWorkspace() {
	w := l.workspace
	// Env excludes the agent's environment file, in which an earlier job can have named any directory.
	_, configuredDir := l.Env().GetFirst(l.profile.ToolCacheVariables...)
	isExistingDefault := w.toolCacheVariable == "" && fsutil.Exists(w.toolCacheDir) && !l.Mounts.IsMountPoint(w.toolCacheDir)
	if w.toolCacheDir == configuredDir || isExistingDefault {
		_ = l.createDir(w.toolCacheDir) // not recursive, since the tools can be gigabytes
	}
	for _, dir := range append(l.listUnwritableSubdirs(w.dir), l.listUnwritableSubdirs(l.formatDefaultLogDir(l.AgentDir))...) {
		isCreatedByAgent := isAgentSubdir(dir) || filepath.Dir(dir) != w.dir
		if isCreatedByAgent && !l.User.HasUntrustedSymlink(dir) && !l.IsSystemDir(filepath.Dir(dir)) {
			_ = fsutil.ChownTree(dir, int(l.User.UID()), int(l.User.GID()))
		}
	}
}

// isAgentSubdir reports whether dir, in the workspace, is one of the agent's own and not a checkout.
func isAgentSubdir(dir string) bool { return strings.HasPrefix(filepath.Base(dir), "_") }

// listUnwritableSubdirs returns the subdirectories of dir that the agent's user cannot write to, except the tool cache.
func (l *Layout) listUnwritableSubdirs(dir string) (subdirs []string) {
	entries, _ := os.ReadDir(dir) // a missing dir has none
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		isExcluded := path == l.workspace.toolCacheDir || entry.Name() == "lost+found"
		if entry.IsDir() && !isExcluded && !l.canUserWriteDir(path) {
			subdirs = append(subdirs, path)
		}
	}
	return subdirs
}

// linkImageTools symlinks each TOOL/VERSION of imageToolCacheDir, so that jobs can add other versions beside it.
func (w workspace) linkImageTools() error {
	versionDirs, err := fs.Glob(os.DirFS(w.imageToolCacheDir), "*/*")
	for _, versionDir := range versionDirs {
		symlink := filepath.Join(w.toolCacheDir, versionDir)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(symlink), 0o755), os.Symlink(filepath.Join(w.imageToolCacheDir, versionDir), symlink))
	}
	return err
}

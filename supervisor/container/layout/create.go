package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

// PackageScripts are the top-level files of the vendors' packages, which a self-update overwrites.
var PackageScripts = strings.Fields("config.sh env.sh run.sh run-docker.sh run-helper.sh run-helper.sh.template run-helper.cmd.template safe_sleep.sh reauth.sh license.html")

// CreateDirs creates the directories, and copies the agent if AgentDir is not InstallDir.
// Call it after AcquireLocks and the rollback. It ignores the failures that ValidateAccess reports.
func (l *Layout) CreateDirs() error {
	l.resolveEnvironment()
	if err := l.createDir(l.AgentDir); err != nil {
		return err
	}
	if l.isAgentCopied() {
		if err := l.copyAgent(); err != nil {
			return hint.Wrap(fmt.Errorf("cannot copy the agent to %s: %w", l.AgentDir, err), "mount a larger volume there")
		}
	}
	for oldName, newName := range l.settings.Legacy.RenamedDirs {
		if fsutil.Exists(filepath.Join(l.AgentDir, oldName)) {
			_ = os.Symlink(oldName, filepath.Join(l.AgentDir, newName)) // fails if newName already exists
		}
	}
	for _, dir := range l.fallbackDirs {
		if err := l.createDir(dir); err != nil {
			return err
		}
	}
	for _, dir := range l.resolveLogDirs(l.Env()) {
		_ = l.createDir(dir)
	}
	// An earlier job can have written the agent's environment file, so root must not chown a directory that it names.
	for _, dir := range l.resolveLogDirs(l.LoadAgentEnv()) {
		_ = l.createDirAsUser(dir)
	}
	l.createWorkspace()
	if err := l.User.Impersonate(l.populateHome); err != nil {
		return hint.Wrap(fmt.Errorf("cannot copy the dot files of %s: %w", l.ImageHomeDir(), err), "mount a writable volume there")
	}
	return nil
}

// resolveLogDirs returns the log directories of the listener and the worker, given env.
func (l *Layout) resolveLogDirs(env config.Env) []string {
	dirs := []string{env.Get(l.profile.ListenerLogDirVariable), env.Get(l.profile.WorkerLogDirVariable)}
	for index, dir := range dirs {
		if !filepath.IsAbs(dir) {
			dirs[index] = l.formatDefaultLogDir(l.AgentDir)
		}
	}
	return slices.Compact(dirs)
}

func (l *Layout) formatDefaultLogDir(agentDir string) string {
	return filepath.Join(agentDir, filepath.Dir(l.profile.WorkerLogGlob))
}

// createDir creates dir. If the agent's user cannot write to it, that user becomes the owner of dir, but not of its content.
func (l *Layout) createDir(dir string) (err error) {
	if l.User.HasUntrustedSymlink(dir) {
		err = l.createDirAsUser(dir)
	} else {
		err = os.MkdirAll(dir, 0o755)
		if err == nil && l.needsChown(dir) && !l.IsSystemDir(dir) {
			err = os.Lchown(fsutil.RealPath(dir), int(l.User.UID()), int(l.User.GID()))
		}
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("cannot create the directory %s for the agent's user: %w", dir, err), "mount a writable volume there")
	}
	return nil
}

func (l *Layout) createDirAsUser(dir string) error {
	return l.User.Impersonate(func() error { return os.MkdirAll(dir, 0o755) })
}

// MarkInstalled writes AgentMarkerFile, and gives the agent's user the scripts that a self-update overwrites.
// Call it once an agent has been found or installed.
func (l *Layout) MarkInstalled() {
	if readMarker(l.AgentDir) != l.profile.Name && l.HasAgent(l.AgentDir) {
		_ = fsutil.WriteFileAtomic(filepath.Join(l.AgentDir, AgentMarkerFile), []byte(l.profile.Name)) // needed only to reinstall a damaged agent
	}
	for _, name := range PackageScripts {
		path := filepath.Join(l.AgentDir, name)
		stat, err := fsutil.Stat(path)
		isWorldReadable := err == nil && stat.Mode&0o004 != 0
		if isWorldReadable && l.User.IsSeparate() && stat.UID != l.User.UID() {
			_ = fsutil.ChownTree(path, int(l.User.UID()), int(l.User.GID())) // needed only for a self-update
		}
	}
}

// RemoveIdentityFiles removes the files of an earlier registration, which would override or break a new one.
func (l *Layout) RemoveIdentityFiles() error {
	for _, name := range l.profile.IdentityFiles {
		if err := fsutil.RemoveTree(filepath.Join(l.AgentDir, name)); err != nil {
			return fmt.Errorf("cannot remove the files of the previous registration: %w", err)
		}
	}
	return nil
}

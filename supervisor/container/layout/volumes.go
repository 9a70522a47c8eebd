package layout

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

// validateVolumes warns of each volume that was mounted for jobs, and that they do not or cannot use.
func (v *validator) validateVolumes() {
	homeDir := v.ImageHomeDir()
	reportedDirs := map[string]bool{}
	for _, volume := range slices.Sorted(maps.Keys(v.Mounts)) {
		switch {
		case v.isAgentVolume(volume):
		case v.isWorkspaceVolume(volume):
			v.warnOfUnusedVolume(volume)
		case len(homeDir) > 1 && fsutil.IsWithin(volume, fsutil.RealPath(homeDir)):
			// A container runtime gives root both a new volume and the parent directories that it creates for it.
			for dir := volume; fsutil.IsWithin(dir, fsutil.RealPath(homeDir)) && !reportedDirs[dir]; dir = filepath.Dir(dir) {
				reportedDirs[dir] = true
				v.validateHomeVolume(dir)
			}
		}
	}
}

// isAgentVolume reports whether volume contains a directory of the agent, or is inside one that has its own validation.
func (v *validator) isAgentVolume(volume string) bool {
	dirs := append(v.resolveLogDirs(v.LoadAgentEnv()), v.workspace.dir, v.workspace.toolCacheDir)
	return fsutil.IsWithin(fsutil.RealPath(v.InstallDir), volume) || slices.ContainsFunc(dirs, func(dir string) bool {
		dir = fsutil.RealPath(dir)
		return fsutil.IsWithin(dir, volume) || fsutil.IsWithin(volume, dir)
	})
}

// isWorkspaceVolume reports whether volume appears to be meant for the workspace: its path contains the workspace's
// name, or else it has a similar name or an agent's default path, and no unrelated content.
func (v *validator) isWorkspaceVolume(volume string) bool {
	if filepath.IsAbs(v.settings.WorkDir) {
		return false // the operator has chosen between the volumes
	}
	segments := strings.Split(volume, "/")
	if slices.Contains(segments, "_work") || filepath.Base(volume) == filepath.Base(v.settings.WorkDir) {
		return true
	}
	if !strings.HasPrefix(filepath.Base(volume), "work") && !slices.Contains(v.profile.DefaultDirs, volume) || volume == v.ImageHomeDir() {
		return false
	}
	entries, err := os.ReadDir(volume)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == "lost+found" })
	return err == nil && (len(entries) == 0 || slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return isAgentSubdir(entry.Name()) }))
}

func (v *validator) warnOfUnusedVolume(volume string) {
	fix := "set ONEJOB_WORK_DIR to the absolute path of the workspace that jobs should use"
	if !v.isUsableDir(volume) {
		fix = "the volume is not writable: " + v.formatWriteAccessHint(volume) + "; then " + fix
	}
	v.Warnf("ONEJOB_WORK_DIR", "jobs run in %s, and do not use the volume at %s", v.workspace.dir, volume).WithHint("%s", fix)
}

// validateHomeVolume accepts a read-only mount, which is how a secret or a configuration is mounted on purpose.
func (v *validator) validateHomeVolume(dir string) {
	willBeChowned := dir == v.AgentDir && v.isUsableDir(dir)
	if isDir(dir) && !hasMountFlag(unix.ST_RDONLY, dir) && !v.canUserWriteDir(dir) && !willBeChowned {
		v.Warnf("HOME", "jobs cannot write to %s, which is or contains a volume", dir).WithHint("%s", v.formatWriteAccessHint(dir))
	}
}

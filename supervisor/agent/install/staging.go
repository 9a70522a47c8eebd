package install

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

// stagingDirName is inside the target directory, which may be a mount point, so that publishAgent needs only renames.
const stagingDirName = ".onejob-install"

// stagingArea is a temporary directory for an install into targetDir, which the caller must have locked.
type stagingArea struct{ targetDir, stagingDir string }

// openStagingArea creates an empty staging directory. It deletes one that remains from a killed install.
func openStagingArea(targetDir string) (stagingArea, error) {
	s := stagingArea{fsutil.RealPath(targetDir), filepath.Join(fsutil.RealPath(targetDir), stagingDirName)}
	if err := os.MkdirAll(targetDir, executableMode); err != nil {
		return s, wrapDiskError(err)
	}
	if fsutil.Exists(s.markerPath()) {
		_ = fsutil.WriteFileAtomic(s.markerPath(), nil) // rollback attributes changes after the marker's timestamp to the install, not to a killed job
	}
	if err := cmp.Or(fsutil.RemoveTree(s.stagingDir), os.Mkdir(s.stagingDir, 0o700)); err != nil {
		return s, wrapDiskError(err)
	}
	return s, nil
}

func (s stagingArea) markerPath() string { return filepath.Join(s.targetDir, layout.AgentMarkerFile) }

// close deletes the staging directory. If that fails, the next install deletes it.
func (s stagingArea) close() { _ = fsutil.RemoveTree(s.stagingDir) }

// createArchive returns an unlinked file, so that its space is freed even if the process is killed.
func (s stagingArea) createArchive() (*os.File, error) {
	archive, err := os.CreateTemp(s.stagingDir, "")
	if err == nil {
		err = os.Remove(archive.Name())
	}
	if err != nil {
		return nil, wrapDiskError(err)
	}
	return archive, nil
}

func (s stagingArea) unpackArchive(ctx context.Context, archive io.Reader, listenerPath string) error {
	root, err := os.OpenRoot(s.stagingDir)
	if err != nil {
		return wrapDiskError(err)
	}
	defer func() { _ = root.Close() }()
	if err := unpackTarball(ctx, archive, root, defaultUnpackLimits); err != nil {
		return err
	}
	if info, err := root.Stat(listenerPath); err != nil || info.Mode() != executableMode {
		return hint.Wrap(provider.Errorf(provider.Unexpected, "the package contains no executable %s", listenerPath), "check that it is this platform's agent")
	}
	return nil
}

// publishAgent moves the staged agent into targetDir. It removes the old listener first and installs the new one last.
// A path that cannot be removed, such as a mounted runtime, is kept instead of the package's version.
func (s stagingArea) publishAgent(listenerPath string, log *slog.Logger) error {
	entries, err := os.ReadDir(s.stagingDir)
	if err != nil {
		return wrapDiskError(err)
	}
	unremovablePaths, err := s.checkReplaceable(entries, listenerPath)
	if err != nil {
		return err
	}
	for _, path := range unremovablePaths {
		log.Warn("keeping a path of the old agent that is a mount point or belongs to another user", "path", path)
	}
	// After a killed install, the marker file shows that the existing files belong to an agent.
	if !fsutil.Exists(s.markerPath()) {
		if err := fsutil.WriteFileAtomic(s.markerPath(), nil); err != nil {
			return wrapDiskError(err)
		}
	}
	for _, entry := range entries {
		path := filepath.Join(s.targetDir, entry.Name())
		if info, _ := os.Lstat(path); info != nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
			_ = os.Chmod(path, executableMode) // a job may have removed the owner's permissions
		}
	}
	oldListener := filepath.Join(s.targetDir, listenerPath)
	if binDir := filepath.Dir(oldListener); fsutil.RealPath(binDir) != binDir {
		oldListener = binDir // a self-update has made binDir a symlink
	}
	// The new listener has this temporary name until all other files are installed.
	pendingListener := filepath.Join(s.targetDir, stagingDirName+"-listener")
	err = cmp.Or(fsutil.RemoveTree(oldListener), os.Rename(filepath.Join(s.stagingDir, listenerPath), pendingListener))
	for _, entry := range entries {
		if err == nil {
			err = s.replaceEntry(entry.Name(), unremovablePaths)
		}
	}
	if err == nil {
		err = os.Rename(pendingListener, filepath.Join(s.targetDir, listenerPath))
	}
	if err != nil {
		return wrapDiskError(errors.Join(err, fsutil.RemoveTree(pendingListener)))
	}
	return nil
}

// checkReplaceable returns the paths that entries would replace but that cannot be removed. It fails if one is in the
// listener's directory, or if entries would overwrite files that belong to no agent.
func (s stagingArea) checkReplaceable(entries []os.DirEntry, listenerPath string) (unremovablePaths []string, _ error) {
	hasAgent := fsutil.Exists(filepath.Join(s.targetDir, listenerPath)) || fsutil.Exists(s.markerPath())
	for _, entry := range entries {
		oldPath := filepath.Join(s.targetDir, entry.Name())
		if !hasAgent && !fsutil.IsMissing(oldPath) {
			return nil, hint.Wrap(
				provider.Errorf(provider.InvalidConfig, "cannot install in %s: it contains no agent, and its %s would be overwritten", s.targetDir, entry.Name()),
				"move that elsewhere, or set ONEJOB_AGENT_DIR")
		}
		paths, err := fsutil.ListUnremovable(oldPath)
		if err != nil {
			return nil, wrapDiskError(err)
		}
		unremovablePaths = append(unremovablePaths, paths...)
	}
	for _, path := range unremovablePaths {
		if fsutil.IsWithin(path, filepath.Join(s.targetDir, filepath.Dir(listenerPath))) {
			return nil, hint.Wrap(
				provider.Errorf(provider.InvalidConfig, "cannot install in %s: %s is a mount point or belongs to another user, and cannot be replaced", s.targetDir, path),
				"unmount it, or update the image instead")
		}
	}
	return unremovablePaths, nil
}

// replaceEntry moves the staged entry name into targetDir, except for unremovablePaths. A top-level directory is merged,
// because if targetDir is the home directory, bin can contain the operator's executables.
func (s stagingArea) replaceEntry(name string, unremovablePaths []string) error {
	newPath, oldPath := filepath.Join(s.stagingDir, name), filepath.Join(s.targetDir, name)
	if slices.Contains(unremovablePaths, oldPath) {
		return nil
	}
	entries, err := os.ReadDir(newPath)
	oldInfo, _ := os.Lstat(oldPath)
	areDirectories := err == nil && oldInfo != nil && oldInfo.IsDir()
	needsMerge := filepath.Dir(name) == "." || slices.ContainsFunc(unremovablePaths, func(path string) bool { return fsutil.IsWithin(path, oldPath) })
	if areDirectories && needsMerge {
		for _, entry := range entries {
			err = errors.Join(err, s.replaceEntry(filepath.Join(name, entry.Name()), unremovablePaths))
		}
		return err
	}
	if err := fsutil.RemoveTree(oldPath); err != nil {
		return err
	}
	return os.Rename(newPath, oldPath)
}

func wrapDiskError(err error) error {
	return hint.Wrap(provider.Errorf(provider.InvalidConfig, "cannot write the agent: %w", err), "set ONEJOB_AGENT_DIR to a writable directory with 2 GB free")
}

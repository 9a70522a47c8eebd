package docker

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

// legacyMarkerFile, if it is empty, is the first release's equivalent of layout.DockerMarkerFile.
const legacyMarkerFile = ".onejob-clean"

// lockDataRoot creates and locks dir. If dir has no Docker data yet, it writes the marker file that clearDataRoot requires.
func lockDataRoot(dir string) (lock fsutil.Lock, _ error) {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return lock, err
	}
	lock, isAcquired := fsutil.TryLock(filepath.Join(dir, layout.DockerLockFile))
	if !isAcquired {
		return lock, fmt.Errorf("cannot use %s: another onejob is using it", dir)
	}
	legacyMarker, err := fsutil.Stat(filepath.Join(dir, legacyMarkerFile))
	hasLegacyMarker := err == nil && legacyMarker.Size == 0
	hasData := slices.ContainsFunc(layout.DockerDataRootEntries, func(name string) bool { return !fsutil.IsMissing(filepath.Join(dir, name)) })
	if hasLegacyMarker || !hasData {
		_ = fsutil.WriteFileAtomic(filepath.Join(dir, layout.DockerMarkerFile), nil) // if this fails, clearDataRoot deletes nothing
	}
	return lock, nil
}

// clearDataRoot deletes the daemon's data in dir, except for entries that overlap one of keepPaths.
func clearDataRoot(dir string, keepPaths []string) error {
	for _, name := range layout.DockerDataRootEntries {
		path := filepath.Join(fsutil.RealPath(dir), name)
		overlapsPath := func(keepPath string) bool {
			return fsutil.IsWithin(path, fsutil.RealPath(keepPath)) || fsutil.IsWithin(fsutil.RealPath(keepPath), path)
		}
		if fsutil.IsMissing(path) || slices.ContainsFunc(keepPaths, overlapsPath) {
			continue
		}
		if !fsutil.Exists(filepath.Join(dir, layout.DockerMarkerFile)) {
			return hint.Wrap(fmt.Errorf("%s existed before onejob first used the directory", path),
				"give the Docker daemon a new volume, or add the path to ONEJOB_CLEAN_KEEP")
		}
		if err := fsutil.RemoveTree(path); err != nil {
			return err
		}
	}
	return nil
}

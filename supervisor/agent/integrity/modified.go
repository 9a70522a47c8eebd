package integrity

import (
	"context"
	"io/fs"
	"path/filepath"
	"time"

	"onejob/supervisor/linux/fsutil"
)

// isUnchangedFromImage reports whether the configuration file at path is missing or unmodified, or is a copy of an
// unmodified file in the package directory.
func (c *IntegrityChecker) isUnchangedFromImage(path string) bool {
	dirs := c.config.Layout
	original := filepath.Join(dirs.FindPackageDir(), filepath.Base(path))
	if filepath.Dir(path) == dirs.AgentDir && fsutil.Exists(original) && !dirs.Mounts.IsMountPoint(path) {
		path = original
	}
	return !fsutil.Exists(path) || c.findModifiedFile(path, getContainerCreationTime()) == ""
}

// findModifiedSymlink returns a symlink in path that the agent's user created after since, or "".
func (c *IntegrityChecker) findModifiedSymlink(path string, since time.Time) string {
	symlinks, _ := fsutil.ResolveSymlinks(path)
	for _, symlink := range symlinks {
		if stat, _ := fsutil.Stat(symlink); stat.ChangeTime.After(since) && stat.UID == c.config.Layout.User.UID() {
			return symlink
		}
	}
	return ""
}

// findModifiedFile returns a file under root, or a symlink in root, that jobs can write and whose ctime is after since.
// A directory that cannot be listed counts as modified. It returns "" if there is none.
func (c *IntegrityChecker) findModifiedFile(root string, since time.Time) string {
	modifiedPath := c.findModifiedSymlink(root, since)
	visit := func(entry *fsutil.Entry) bool {
		if modifiedPath != "" || entry.IsMountPoint {
			return false
		}
		stat, _ := entry.Stat() // a file that was removed has a zero ctime
		isWritable := stat.UID == c.config.Layout.User.UID() || entry.Type != fs.ModeSymlink && stat.Mode&0o022 != 0
		if isWritable && stat.ChangeTime.After(since) {
			modifiedPath = entry.BuildPath()
		}
		return modifiedPath == ""
	}
	leave := func(entry *fsutil.Entry, listErr error) {
		if listErr != nil {
			modifiedPath = entry.BuildPath()
		}
	}
	if err := fsutil.Walk(context.Background(), fsutil.RealPath(root), visit, leave); err != nil {
		return root
	}
	return modifiedPath
}

// Package fsutil has the file operations that stay safe in directories that jobs can write: bounded reads, atomic
// writes, directory locks and tree walks. A walk follows no symlink, crosses no mount point, and uses a constant number
// of file descriptors.
package fsutil

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// IsWithin reports whether path is dir or a descendant of dir.
func IsWithin(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// Exists reports whether lstat succeeds on path, as it does on a dangling symlink.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsMissing reports whether lstat fails with ENOENT. After any other error, both Exists and IsMissing are false.
func IsMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// ResolveSymlinks returns the symlinks that path traverses, and the resolved path, which need not exist.
func ResolveSymlinks(path string) (links []string, resolved string) {
	const maxSymlinks = 40
	if !filepath.IsAbs(path) {
		workingDir, _ := os.Getwd() // on failure, no relative path can be opened either
		path = workingDir + "/" + path
	}
	resolved = "/"
	for rest := strings.Split(path, "/"); len(rest) > 0 && len(links) < maxSymlinks; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			resolved = next
			continue
		}
		links = append(links, next)
		rest = append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return links, resolved
}

// RealPath returns the absolute path with all symlinks resolved.
func RealPath(path string) string {
	_, resolved := ResolveSymlinks(path)
	return resolved
}

// Mounts is the mount table, indexed by mount point. Device numbers would not identify a bind mount.
type Mounts map[string]*mountinfo.Info

// ReadMounts reads the current mount table.
func ReadMounts() (Mounts, error) {
	list, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	}
	mounts := Mounts{}
	for _, mount := range list {
		mounts[mount.Mountpoint] = mount
	}
	return mounts, nil
}

// FindMountPoint returns the mount point of the file system that contains path.
func (m Mounts) FindMountPoint(path string) string {
	for path = RealPath(path); m[path] == nil && path != "/"; {
		path = filepath.Dir(path)
	}
	return path
}

// IsMountPoint reports whether path is a mount point.
func (m Mounts) IsMountPoint(path string) bool { return m[RealPath(path)] != nil }

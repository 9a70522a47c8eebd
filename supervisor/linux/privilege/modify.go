package privilege

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/fsutil"
)

// CanModify reports whether the user can change what path refers to: by writing to its target, or by replacing the
// target, a symlink on the way to it, or an ancestor of either. path need not exist.
func (u *User) CanModify(path string) (canModify bool) {
	symlinks, target := fsutil.ResolveSymlinks(path)
	u.ImpersonateUnchecked(func() {
		canModify = u.canGainWriteAccess(target) || slices.ContainsFunc(append(symlinks, target), u.canReplace)
	})
	return canModify
}

// canReplace reports whether the calling thread can rename path or one of its ancestors.
func (u *User) canReplace(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		dir := filepath.Dir(path)
		if u.canGainWriteAccess(dir) && !u.isProtectedByStickyBit(path) && !isMountPoint(path) {
			return true
		}
	}
	return false
}

// canGainWriteAccess reports whether the calling thread can write to path, or owns it and so could chmod it.
func (u *User) canGainWriteAccess(path string) bool {
	if unix.Access(path, unix.W_OK) == nil {
		return true
	}
	var fileSystem unix.Statfs_t
	return u.isOwner(path) && unix.Statfs(path, &fileSystem) == nil && fileSystem.Flags&unix.ST_RDONLY == 0
}

// isProtectedByStickyBit is true for another user's entry in a directory such as /tmp or /nix/store.
func (u *User) isProtectedByStickyBit(path string) bool {
	dir := filepath.Dir(path)
	stat, _ := fsutil.Stat(dir) // a missing directory has no sticky bit
	return stat.Mode&unix.S_ISVTX != 0 && u.UID() != 0 && fsutil.Exists(path) && !u.isOwner(path) && !u.isOwner(dir)
}

func (u *User) isOwner(path string) bool {
	stat, err := fsutil.Stat(path)
	return err == nil && stat.UID == u.UID()
}

func isMountPoint(path string) bool {
	mounts, _ := fsutil.ReadMounts() // validated at startup
	return mounts[path] != nil
}

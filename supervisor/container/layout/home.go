package layout

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

// A dot directory that exceeds either limit is a cache or a toolchain, and not configuration.
const maxDotDirFileCount, maxDotDirBytes = 300, 2 << 20

var errDotDirTooLarge = errors.New("the dot directory is too large to copy")

// fallbackHome replaces a home that is not writable. It gets copies of the dot files, and not symlinks, because tools
// such as git config write through a symlink.
type fallbackHome struct {
	sourceDir, targetDir string
	// entries has each directory before its content.
	entries []homeEntry
	// oversizedDirs are the dot directories whose subdirectories are not copied.
	oversizedDirs []string
}

type homeEntry struct {
	relativePath string
	// mode is that of the directory or file to copy, or fs.ModeSymlink for a symlink to the original.
	mode fs.FileMode
}

// ImageHomeDir is the home that the image gives the agent's user, or "".
func (l *Layout) ImageHomeDir() string {
	if l.User.IsSeparate() {
		return l.User.HomeDir
	}
	return l.settings.Env.Get("HOME")
}

// resolveHome returns env with a HOME that the agent's user can write to.
func (l *Layout) resolveHome(env config.Env) config.Env {
	homeDir := l.ImageHomeDir()
	l.fallbackHome = fallbackHome{}
	if l.User.IsSeparate() {
		env = env.With("HOME", homeDir).With("USER", l.User.Name).With("LOGNAME", l.User.Name)
	}
	if homeDir != "" && homeDir != "/" && l.canUserWriteDir(homeDir) {
		return env
	}
	l.fallbackHome = fallbackHome{sourceDir: homeDir, targetDir: l.addFallbackDir("_home")}
	// AgentDir would be copied into itself, and a secret to another volume.
	symlinkOnlyPaths := []string{l.AgentDir}
	for _, secret := range l.settings.Secrets {
		symlinkOnlyPaths = append(symlinkOnlyPaths, secret.File)
	}
	l.User.ImpersonateUnchecked(func() { l.fallbackHome.selectEntries(symlinkOnlyPaths) })
	return env.With("HOME", l.fallbackHome.targetDir)
}

// selectEntries sets entries and oversizedDirs from the dot files in sourceDir.
func (h *fallbackHome) selectEntries(symlinkOnlyPaths []string) {
	children, _ := os.ReadDir(h.sourceDir) // a missing home has no dot files
	for _, child := range children {
		if !strings.HasPrefix(child.Name(), ".") {
			continue
		}
		entries, err := h.listEntries(child.Name(), symlinkOnlyPaths, true)
		if err != nil {
			entries, _ = h.listEntries(child.Name(), symlinkOnlyPaths, false)
			h.oversizedDirs = append(h.oversizedDirs, child.Name())
		}
		h.entries = append(h.entries, entries...)
	}
}

// listEntries lists name in sourceDir, and its content. At a limit, it returns the entries so far and errDotDirTooLarge.
func (h *fallbackHome) listEntries(name string, symlinkOnlyPaths []string, isRecursive bool) (entries []homeEntry, err error) {
	var totalBytes int64
	root := filepath.Join(h.sourceDir, name)
	err = filepath.WalkDir(root, func(path string, dirEntry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = dirEntry.Info()
		}
		if err != nil {
			return nil //nolint:nilerr // a job could not have read it either
		}
		entry := homeEntry{relativePath: path[len(filepath.Dir(root)):], mode: info.Mode()}
		switch {
		case slices.Contains(symlinkOnlyPaths, path), info.IsDir() && isWritableDir(path):
			entry.mode = fs.ModeSymlink
		case info.IsDir() && path != root && !isRecursive:
			return fs.SkipDir
		case info.IsDir():
		case info.Mode().IsRegular() && info.Size() <= maxDotDirBytes:
			totalBytes += info.Size()
		default:
			entry.mode = fs.ModeSymlink
		}
		if totalBytes > maxDotDirBytes || len(entries) == maxDotDirFileCount {
			return errDotDirTooLarge
		}
		entries = append(entries, entry)
		if info.IsDir() && !entry.mode.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return entries, err
}

// copyEntries creates entries in targetDir. It replaces those of an earlier start, which can be from an older image.
func (h *fallbackHome) copyEntries(mounts fsutil.Mounts) (err error) {
	for _, entry := range h.entries {
		source, target := filepath.Join(h.sourceDir, entry.relativePath), filepath.Join(h.targetDir, entry.relativePath)
		isMountPoint := mounts[fsutil.RealPath(filepath.Dir(target))+"/"+filepath.Base(target)] != nil
		if isMountPoint || mounts.FindMountPoint(filepath.Dir(target)) != mounts.FindMountPoint(h.targetDir) {
			continue // the operator's volume
		}
		if info, statErr := os.Lstat(target); statErr == nil && (!info.IsDir() || !entry.mode.IsDir()) {
			err = cmp.Or(err, fsutil.RemoveTree(target))
		}
		switch {
		case entry.mode.IsDir():
			err = cmp.Or(err, os.MkdirAll(target, entry.mode.Perm()|0o700))
		case entry.mode.IsRegular():
			err = cmp.Or(err, copyFile(source, target, entry.mode))
		default:
			err = cmp.Or(err, os.Symlink(source, target))
		}
	}
	return err
}

// resolveConfigDir returns the directory in which the vendors' SDK caches the service's URLs. If it is missing, the SDK
// sleeps and retries on each connection, and queries the service again while it accepts a job.
func (l *Layout) resolveConfigDir() string {
	env := l.LoadAgentEnv()
	if dir := env.Get("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(env.Get("HOME"), ".config")
}

// populateHome must run as the agent's user.
func (l *Layout) populateHome() error {
	err := l.fallbackHome.copyEntries(l.Mounts)
	_ = os.MkdirAll(l.resolveConfigDir(), 0o700) // ValidateAccess reports a failure
	return err
}

package layout

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

const maxTopLevelFileBytes = 1 << 20

// isAgentCopied reports whether the agent runs from a copy of the one in InstallDir.
func (l *Layout) isAgentCopied() bool { return l.InstallDir != l.AgentDir && l.HasAgent(l.InstallDir) }

// formatCopyDir returns the directory for a copy of the agent. number starts at 1.
func (l *Layout) formatCopyDir(number int) string {
	dir := filepath.Join(l.runDir, "onejob-"+l.profile.Name)
	if number > 1 {
		return fmt.Sprintf("%s-%d", dir, number)
	}
	return dir
}

// checkRunDir returns an error if a copy of the agent cannot be created or executed in runDir.
func (l *Layout) checkRunDir() error {
	const mountHint = "mount a writable volume at %s, or elsewhere and name it in ONEJOB_RUN_DIR"
	switch ancestor := findExistingAncestor(l.runDir); {
	case !isWritableDir(ancestor):
		return hint.Wrap(fmt.Errorf("%s, the directory for copies, is not writable", l.runDir), mountHint, l.runDir)
	case hasMountFlag(unix.ST_NOEXEC, ancestor):
		return hint.Wrap(fmt.Errorf("%s, the directory for copies, is mounted noexec", l.runDir), mountHint+" (with Docker: --tmpfs %[1]s:exec)", l.runDir)
	}
	return nil
}

// copyAgent populates AgentDir from InstallDir. It copies the top-level files, and bin, whose real parent the listener
// uses as its root. The other directories hold the far larger runtimes, and become symlinks.
func (l *Layout) copyAgent() error {
	entries, err := os.ReadDir(l.InstallDir)
	for _, entry := range entries {
		name := entry.Name()
		source, target := filepath.Join(l.InstallDir, name), filepath.Join(l.AgentDir, name)
		info, statErr := os.Stat(source) // fails for a dangling symlink
		if statErr != nil || l.isRunState(name) {
			continue
		}
		err = cmp.Or(err, fsutil.RemoveTree(target)) // the volume can hold a copy from an older image
		switch {
		case err != nil:
		case !fsutil.IsMissing(target): // a mount point
		case name == l.profile.BinDir:
			err = os.CopyFS(target, os.DirFS(source))
		case info.IsDir():
			err = os.Symlink(source, target)
		case info.Mode().IsRegular() && info.Size() < maxTopLevelFileBytes:
			err = copyFile(source, target, info.Mode())
		}
	}
	return err
}

// isRunState reports whether name, in an agent directory, was created by a run and is not part of the package.
func (l *Layout) isRunState(name string) bool {
	return strings.HasPrefix(name, "_") || strings.HasPrefix(name, ".onejob") || slices.Contains(l.profile.IdentityFiles, name)
}

// WithTempCopy calls fn with a layout whose AgentDir is a temporary copy of the listener. Even --version writes a log
// beside the listener, and another onejob can be running the agent in the real directory.
func (l *Layout) WithTempCopy(fn func(*Layout) error) error {
	parentDir := l.runDir
	if l.checkRunDir() != nil {
		parentDir = l.AgentDir
	}
	dir, err := os.MkdirTemp(findExistingAncestor(parentDir), ".onejob-check-")
	if err != nil {
		return err
	}
	defer func() { _ = fsutil.RemoveTree(dir) }()

	if err := errors.Join(l.createDir(dir), l.User.Impersonate(func() error { return l.copyListener(l.InstallDir, dir, nil) })); err != nil {
		return err
	}
	temporary := l.clone()
	temporary.AgentDir = dir
	temporary.environments.Store(&environments{
		agentEnv: l.Env().Without(l.profile.ListenerLogDirVariable).With("HOME", dir).With("TMPDIR", dir),
		hookEnv:  l.HookEnv(),
	})
	return fn(temporary)
}

// copyListener copies the listener's own files, which makes targetRoot its root, and symlinks the rest of bin.
// It skips excludedPaths.
func (l *Layout) copyListener(sourceRoot, targetRoot string, excludedPaths []string) error {
	sourceDir, targetDir := filepath.Join(sourceRoot, l.profile.BinDir), filepath.Join(targetRoot, l.profile.BinDir)
	entries, err := os.ReadDir(sourceDir)
	err = errors.Join(err, os.Mkdir(targetDir, 0o755))
	for _, entry := range entries {
		source, target := filepath.Join(sourceDir, entry.Name()), filepath.Join(targetDir, entry.Name())
		switch {
		case slices.Contains(excludedPaths, source):
		case strings.HasPrefix(entry.Name(), l.profile.ListenerName):
			err = cmp.Or(err, copyFile(source, target, 0o755))
		default:
			err = cmp.Or(err, os.Symlink(source, target))
		}
	}
	return err
}

// copyFile skips a source that it has no permission to read, since the agent could not have read it either.
func copyFile(source, target string, mode fs.FileMode) error {
	data, err := os.ReadFile(source)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.WriteFile(target, data, mode.Perm()|0o600)
}

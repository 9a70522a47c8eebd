package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/proc"
)

// minSearchableLength is the length below which a secret could match unrelated text.
const minSearchableLength = 12

// exposure is a path from which a job could read a secret.
type exposure struct {
	secret            *config.Secret
	path              string
	description, hint string
}

// findFileExposures returns the paths of the secret's file that an unsandboxed job can read.
// With sudo, a job can read every file that onejob can.
func (s *Sandbox) findFileExposures(secret *config.Secret) (exposures []exposure) {
	for _, path := range listPathAliases(secret.File) {
		var isReadable bool
		s.Layout.User.ImpersonateUnchecked(func() { isReadable = canGainReadAccess(path) })
		if isReadable || s.sudo != nil && canGainReadAccess(path) {
			exposures = append(exposures, exposure{secret, path, path, "give the secret itself as a variable"})
		}
	}
	return exposures
}

// findProcessExposures returns the environments and command lines in which an unsandboxed job can read the secret.
// It adds a warning for each that it cannot test.
func (s *Sandbox) findProcessExposures(secret *config.Secret) (exposures []exposure) {
	value, err := secret.Read()
	if err != nil {
		s.diagnostics.Warnf(secret.Source, "the file cannot be read yet, so it is not known whether a job could read it")
	}
	if len(value) < minSearchableLength {
		return nil
	}
	ancestors, siblings := proc.ListAncestorsAndSiblings()
	for index, process := range slices.Concat(ancestors, siblings) {
		procDir := fmt.Sprint("/proc/", process.Pid)
		environHint := "make onejob PID 1: drop --init or init: true, or start it with exec"
		if index >= len(ancestors) {
			environHint = "start that process in ONEJOB_BEFORE_HOOK, which is not given the secret"
		}
		for _, candidate := range []exposure{
			{secret, procDir + "/environ", "the environment of " + process.String(), environHint},
			{secret, procDir + "/cmdline", "the command line of " + process.String(), "give the secret as a variable of the container"},
		} {
			content, err := s.readProcessFile(candidate.path)
			if bytes.Contains(content, []byte(value)) {
				exposures = append(exposures, candidate)
			} else if err != nil {
				s.diagnostics.Warnf(secret.Source, "a job with sudo may be able to read it from %s, which onejob cannot test: %w", candidate.description, err).
					WithHint("%s", candidate.hint)
			}
		}
	}
	return exposures
}

// readProcessFile returns what an unsandboxed job can read from path, in /proc. An error means that this is unknown.
func (s *Sandbox) readProcessFile(path string) (content []byte, err error) {
	s.Layout.User.ImpersonateUnchecked(func() { content, err = os.ReadFile(path) })
	if s.sudo == nil || !os.IsPermission(err) {
		return content, nil
	}
	content, err = os.ReadFile(path)
	if os.IsPermission(err) {
		return s.sudo.ReadFile(path)
	}
	return content, nil
}

// detectMovedFile reports whether the file that the previous run pinned may now have an unknown path. A rotation does
// not count: it unlinks the old file, and secret.File always exists. It pins the current file if jobs can rename it.
func (s *Sandbox) detectMovedFile(secret *config.Secret) (isMoved bool) {
	if pinnedInfo, err := secret.PinnedFile.Stat(); err == nil {
		currentInfo, err := os.Stat(secret.File)
		isStillLinked := pinnedInfo.Sys().(*syscall.Stat_t).Nlink > 0
		isMoved = err != nil || isStillLinked && !os.SameFile(pinnedInfo, currentInfo)
		_ = secret.PinnedFile.Close()
		secret.PinnedFile = nil
	}
	if s.Settings.Repeat && len(s.listUnreadableDirs(listPathAliases(secret.File))) > 0 {
		secret.PinnedFile, _ = os.OpenFile(secret.File, unix.O_PATH, 0) // listPathAliases has just found it
	}
	return isMoved
}

// isBlocked reports whether the calling thread, which has entered a domain, can no longer open path.
func (e exposure) isBlocked() bool {
	file, err := os.Open(e.path)
	if err == nil {
		_ = file.Close()
	}
	return os.IsPermission(err) || os.IsNotExist(err)
}

// canGainReadAccess reports whether the calling thread can read path, or owns the file or directory that denies the
// access, and so could chmod it.
func canGainReadAccess(path string) bool {
	var deepestStat syscall.Stat_t
	for current := path; syscall.Stat(current, &deepestStat) != nil && current != "/"; {
		current = filepath.Dir(current)
	}
	return syscall.Access(path, unix.R_OK) == nil || int(deepestStat.Uid) == os.Geteuid()
}

// listPathAliases returns the real path of the file at path, and its paths in other mounts of the same file system.
func listPathAliases(path string) []string {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	aliases := []string{fsutil.RealPath(path)}
	mounts, _ := fsutil.ReadMounts() // validated at startup
	fileMount := mounts[mounts.FindMountPoint(path)]
	for _, mount := range mounts {
		if fileMount == nil || mount.Major != fileMount.Major || mount.Minor != fileMount.Minor {
			continue
		}
		pathInFileSystem := filepath.Join(fileMount.Root, strings.TrimPrefix(aliases[0], fileMount.Mountpoint))
		alias := filepath.Join(mount.Mountpoint, strings.TrimPrefix(pathInFileSystem, mount.Root))
		if aliasInfo, err := os.Lstat(alias); err == nil && os.SameFile(aliasInfo, info) && !slices.Contains(aliases, fsutil.RealPath(alias)) {
			aliases = append(aliases, fsutil.RealPath(alias))
		}
	}
	return aliases
}

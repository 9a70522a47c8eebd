package sandbox

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
)

const (
	setuidMessage = "the sandbox disables setuid, setgid and file capabilities"
	setuidHint    = "if jobs need the privileges of one of these executables, set ONEJOB_TRUST_JOBS=true"
	// backgroundSearchTimeout limits the CPU time that the search of a large image takes from a job.
	backgroundSearchTimeout = 5 * time.Second
)

// imageSearchOnce outlives an iteration of ONEJOB_REPEAT, as the image does.
var imageSearchOnce sync.Once

// logImageExecutables logs the disabled executables that are not in PATH. It walks the image in the background.
func (s *Sandbox) logImageExecutables() {
	if !s.disablesSetuid {
		return
	}
	go imageSearchOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), backgroundSearchTimeout)
		defer cancel()
		s.logExecutables(s.searchImage(ctx))
	})
}

func (s *Sandbox) logExecutables(paths []string) {
	if len(paths) > 0 {
		s.Log.Info(setuidMessage, "executables", strings.Join(paths, " "), "hint", setuidHint)
	}
}

// checkExecutables returns a result that names every executable whose privileges the sandbox disables.
func (s *Sandbox) checkExecutables(ctx context.Context) []preflight.Result {
	if !s.disablesSetuid {
		return nil
	}
	paths := slices.Concat(s.searchPath(), s.searchImage(ctx))
	if len(paths) == 0 {
		return nil
	}
	return preflight.Passf("%s: %s; %s", setuidMessage, strings.Join(paths, " "), setuidHint)
}

// searchPath returns the privileged executables in PATH and the system directories.
func (s *Sandbox) searchPath() (paths []string) {
	for _, dir := range listRealSearchDirs() {
		entries, _ := os.ReadDir(dir) // PATH can name a missing directory
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); entry.Type().IsRegular() && s.isPrivilegedExecutable(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// searchImage returns the privileged executables in the image that searchPath does not find. Only an overlay is
// searched: another root file system may be a host's.
func (s *Sandbox) searchImage(ctx context.Context) (paths []string) {
	if !layout.IsOnOverlay("/") {
		return nil
	}
	searchedDirs := listRealSearchDirs()
	visit := func(entry *fsutil.Entry) bool {
		if !entry.Type.IsRegular() {
			return entry.Type == fs.ModeDir
		}
		if path := entry.BuildPath(); !slices.Contains(searchedDirs, filepath.Dir(path)) && s.isPrivilegedExecutable(path) {
			paths = append(paths, path)
		}
		return false
	}
	_ = fsutil.Walk(ctx, "/", visit, nil) // after a timeout, paths has those found so far
	return paths
}

// isPrivilegedExecutable reports whether executing path would change a job's IDs or capabilities without the sandbox.
func (s *Sandbox) isPrivilegedExecutable(path string) bool {
	stat, err := fsutil.Stat(path)
	if err != nil || stat.Mode&0o111 == 0 {
		return false
	}
	user := s.Layout.User
	// A root job can switch to another user, who then needs setuid root.
	isSetuid := stat.Mode&unix.S_ISUID != 0 && (stat.UID != user.UID() || stat.UID == 0)
	isSetgid := stat.Mode&unix.S_ISGID != 0 && stat.GID != user.GID()
	capabilitySize, _ := unix.Lgetxattr(path, "security.capability", nil) // negative if there is none
	return isSetuid || isSetgid || capabilitySize > 0
}

// listRealSearchDirs lists each directory once, although /bin is usually a symlink to /usr/bin.
func listRealSearchDirs() []string {
	dirs := privilege.ListSearchDirs()
	for index, dir := range dirs {
		dirs[index] = fsutil.RealPath(dir)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

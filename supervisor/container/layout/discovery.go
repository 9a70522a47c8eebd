package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/driver"
)

// AgentMarkerFile marks a directory in which onejob has run an agent, even after a job has removed the listener.
// It contains the platform's name, or is empty.
const AgentMarkerFile = ".onejob-agent"

// maxSearchDepth reaches a directory such as /var/lib/ci/runner.
const maxSearchDepth = 4

// skippedTrees contain no agent, but have directories that only root can search.
var skippedTrees = append([]string{"/var/cache", "/var/log"}, systemTrees...)

// networkFileSystem matches the types of mount on which any access can block indefinitely.
var networkFileSystem = regexp.MustCompile(`^(nfs|cifs|smb|ceph|fuse)`)

// FindDefaultAgentDir returns the first directory that contains the listener, or "". The candidates are configuredDir
// or, if that is "", the working directory and profile.DefaultDirs.
func FindDefaultAgentDir(configuredDir string, profile driver.Profile) string {
	return findDirContaining(configuredDir, profile, profile.ListenerPath(""))
}

// FindAgentDir returns the directory in which an agent is or was installed, or "". If the candidates of
// FindDefaultAgentDir have none, it searches the image. The warnings name the directories that can hold an unused agent.
func FindAgentDir(configuredDir string, profile driver.Profile) (string, []*config.Diagnostic) {
	if dir := cmp.Or(FindDefaultAgentDir(configuredDir, profile), findDirContaining(configuredDir, profile, AgentMarkerFile)); dir != "" {
		return dir, nil
	}
	mounts, _ := fsutil.ReadMounts() // Resolve reports a failure
	search := agentSearch{profile: profile, mounts: mounts}
	if configuredDir != "" {
		search.checkSearchPermission(configuredDir)
		return "", search.Warnings
	}
	if IsOnOverlay("/") {
		root, _ := fsutil.Stat("/") // the root directory exists
		search.containerCreatedAt = root.BirthTime
	}
	otherHomes, _ := filepath.Glob("/home/*") // the pattern is valid
	dir := search.findAgentInHomes(append([]string{os.Getenv("HOME")}, otherHomes...))
	if dir == "" {
		dir = search.findAgent("/")
	}
	return dir, search.Warnings
}

// IsAgentDir reports whether dir contains the listener of profile, or did when onejob last started an agent there.
func IsAgentDir(dir string, profile driver.Profile) bool {
	return readMarker(dir) == profile.Name || FindDefaultAgentDir(dir, profile) != ""
}

func readMarker(dir string) string {
	platformName, _ := fsutil.ReadFile(filepath.Join(dir, AgentMarkerFile), 64) // the marker is optional
	return string(platformName)
}

// HasAgent reports whether dir contains an agent.
func (l *Layout) HasAgent(dir string) bool { return FindDefaultAgentDir(dir, l.profile) != "" }

// FindPackageDir returns the directory that the agent's files come from: InstallDir, or AgentDir if that has no agent.
func (l *Layout) FindPackageDir() string {
	if l.HasAgent(l.InstallDir) {
		return l.InstallDir
	}
	return l.AgentDir
}

func findDirContaining(configuredDir string, profile driver.Profile, relativePath string) string {
	candidates := []string{configuredDir}
	if configuredDir == "" {
		candidates = append([]string{"."}, profile.DefaultDirs...)
	}
	for _, dir := range candidates {
		if info, err := os.Stat(filepath.Join(dir, relativePath)); err == nil && info.Mode().IsRegular() {
			return makeAbsolute(dir)
		}
	}
	return ""
}

// agentSearch is a breadth-first search of the root file system for an agent.
type agentSearch struct {
	config.Diagnostics
	profile driver.Profile
	mounts  fsutil.Mounts
	// containerCreatedAt is zero if the root file system is not an overlay.
	containerCreatedAt time.Time
}

// findAgentInHomes returns the first agent that was installed by the vendor's instructions, or "". It takes precedence
// over findAgent, and also works in a home that is too deep for the search or cannot be listed.
func (s *agentSearch) findAgentInHomes(homeDirs []string) string {
	for _, homeDir := range homeDirs {
		dir := filepath.Join("/", homeDir, s.profile.HomeSubdir)
		if !s.isVolume(homeDir) && s.mounts.FindMountPoint(dir) == "/" && IsAgentDir(dir, s.profile) && !s.isRegisteredByOthers(dir) {
			return dir
		}
	}
	return ""
}

// findAgent returns the usable agent directory that is nearest to root, or "".
func (s *agentSearch) findAgent(root string) string {
	dirs := []string{root}
	for range maxSearchDepth {
		dirs = s.listSubdirs(dirs)
		agentDirs := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !s.isUsableAgent(dir) })
		if len(agentDirs) == 0 {
			continue
		}
		s.Warnings = nil // the skipped directories no longer cause a download
		if len(agentDirs) > 1 {
			s.Warnf("ONEJOB_AGENT_DIR", "not set, so the first of the agents in %q is used", agentDirs).WithHint("set it to one of them")
		}
		return agentDirs[0]
	}
	return ""
}

// listSubdirs returns the subdirectories of parentDirs. It skips the directories that jobs write to: volumes,
// temporary directories, and hidden or workspace directories.
func (s *agentSearch) listSubdirs(parentDirs []string) (subdirs []string) {
	for _, parentDir := range parentDirs {
		if s.isVolume(parentDir) || isSticky(parentDir) {
			continue
		}
		entries, _ := os.ReadDir(parentDir) // isUsableAgent has reported a missing permission
		for _, entry := range entries {
			dir := filepath.Join(parentDir, entry.Name())
			if entry.IsDir() && s.shouldSearch(dir) {
				subdirs = append(subdirs, dir)
			}
		}
	}
	return subdirs
}

func (s *agentSearch) shouldSearch(dir string) bool {
	isNetworkMount := s.isVolume(dir) && networkFileSystem.MatchString(s.mounts[dir].FSType)
	return !isNetworkMount && !strings.ContainsAny(filepath.Base(dir)[:1], "._") && !slices.Contains(skippedTrees, dir)
}

func isSticky(dir string) bool {
	stat, err := fsutil.Stat(dir)
	return err == nil && stat.Mode&unix.S_ISVTX != 0
}

func (s *agentSearch) isRegisteredByOthers(dir string) bool {
	return fsutil.Exists(filepath.Join(dir, s.profile.IdentityFiles[0])) && !fsutil.Exists(filepath.Join(dir, AgentMarkerFile))
}

// isAddedAfterImage reports whether the listener in dir is newer than the container, and onejob has never run it.
func (s *agentSearch) isAddedAfterImage(dir string) bool {
	listener, err := fsutil.Stat(s.profile.ListenerPath(dir))
	isNew := err == nil && !s.containerCreatedAt.IsZero() && listener.BirthTime.After(s.containerCreatedAt)
	return isNew && !fsutil.Exists(filepath.Join(dir, AgentMarkerFile))
}

func (s *agentSearch) isVolume(dir string) bool { return dir != "/" && s.mounts[dir] != nil }

// isUsableAgent reports whether dir has an agent that onejob can run without being told to. It warns of any other agent.
func (s *agentSearch) isUsableAgent(dir string) bool {
	var reason string
	switch {
	case !IsAgentDir(dir, s.profile):
		s.checkSearchPermission(dir)
		return false
	case s.isVolume(dir):
		reason = "it is on a volume, where a job can have installed it"
	case s.isRegisteredByOthers(dir):
		reason = "it was registered without onejob"
	case s.isAddedAfterImage(dir):
		reason = "it is not from the image, so a job can have installed it"
	default:
		return true
	}
	s.Warnf("ONEJOB_AGENT_DIR", "the agent in %s is not used, because %s", dir, reason).WithHint("set this variable to that directory to use it")
	return false
}

// checkSearchPermission warns if dir can contain an agent that onejob has no permission to see.
func (s *agentSearch) checkSearchPermission(dir string) {
	const leafLinkCount = 2 // the link count of a directory without subdirectories, such as an unused home
	if unix.Access(dir, unix.X_OK) != unix.EACCES || slices.Contains(systemDirs, dir) {
		return
	}
	if stat, err := fsutil.Stat(dir); err == nil && stat.LinkCount != leafLinkCount {
		s.Warnf("ONEJOB_AGENT_DIR", "no agent was found, but uid %d cannot search %s, which has mode %04o and belongs to uid %d", os.Geteuid(), dir, stat.Mode&0o777, stat.UID).
			WithHint("if the agent is there, run as uid %d or run chmod a+rx on that directory; otherwise set this variable to the directory to install it in", stat.UID)
	}
}

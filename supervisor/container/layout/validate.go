package layout

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

// validator tests the agent user's access to the directories. An error would fail every job, and a warning only some.
type validator struct {
	*Layout
	config.Diagnostics
	// isBeforeCreateDirs suppresses the problems that CreateDirs will fix.
	isBeforeCreateDirs bool
}

// ValidateAccess reports the file permissions that would make a job fail. It writes nothing.
func (l *Layout) ValidateAccess(isAfterCreateDirs bool) config.Diagnostics {
	v := &validator{Layout: l, Warnings: slices.Clone(l.workspaceDiagnostics.Warnings), isBeforeCreateDirs: !isAfterCreateDirs}
	v.validateAgentDir()
	if !l.settings.IsPlaceholder {
		v.validateWorkspace()
		v.validateJobHooks()
		v.validateHome()
		v.validateVolumes()
	}
	return v.Diagnostics
}

func (v *validator) addDiagnostic(isError bool, source, format string, args ...any) *config.Diagnostic {
	if isError {
		return v.Errorf(source, format, args...)
	}
	return v.Warnf(source, format, args...)
}

func (v *validator) validateAgentDir() {
	if dir := v.findUnreadableAncestor(v.AgentDir); dir != "" {
		v.Errorf("ONEJOB_AGENT_DIR", "the agent must be able to list every directory above its own, and uid %d cannot list %s", v.User.UID(), dir).
			WithHint("run chmod a+rx on that directory, or move the agent")
		return
	}
	for _, name := range []string{v.profile.ListenerName, v.profile.WorkerName} {
		if path := filepath.Join(v.InstallDir, v.profile.BinDir, name); fsutil.Exists(path) && !v.isExecutable(path) {
			v.Errorf("ONEJOB_AGENT_DIR", "uid %d cannot run %s", v.User.UID(), path).
				WithHint("run chmod -R a+rX on the agent directory, and chmod a+x on that file")
		}
	}
	for _, dir := range v.resolveLogDirs(v.LoadAgentEnv()) {
		if !v.isUsableDir(dir) {
			v.Errorf("", "the agent cannot write its logs to %s", dir).WithHint("%s", v.formatWriteAccessHint(dir))
		}
	}
}

// isExecutable tests path in InstallDir. It uses onejob's own permissions if the agent's user will run a copy, or
// cannot yet enter AgentDir, which CreateDirs will fix.
func (v *validator) isExecutable(path string) bool {
	appliesToUser := v.InstallDir == v.AgentDir && v.User.CanAccess(v.AgentDir, unix.X_OK)
	return unix.Access(path, unix.X_OK) == nil && (!appliesToUser || v.User.CanAccess(path, unix.X_OK))
}

func (v *validator) validateWorkspace() {
	w := v.workspace
	if !v.isUsableDir(w.dir) {
		v.Errorf(w.sourceVariable, "every job would fail, because %s is not writable", w.dir).WithHint("%s", v.formatWriteAccessHint(w.dir))
		return
	}
	if dir := v.findUnreadableAncestor(w.dir); dir != "" && len(v.Errors) == 0 {
		v.Errorf(w.sourceVariable, "every job would fail, because uid %d cannot list %s, which is above the workspace", v.User.UID(), dir).
			WithHint("run chmod a+rx on that directory")
	}
	if hasMountFlag(unix.ST_NOEXEC, findExistingAncestor(w.dir)) {
		v.Warnf(w.sourceVariable, "%s is mounted noexec, so a job cannot run the executables that it builds or downloads", w.dir).
			WithHint("mount it with the exec option")
	}
	for _, dir := range v.listUnwritableSubdirs(w.dir) {
		willBeChowned := isAgentSubdir(dir) && v.isUsableDir(dir)
		if !willBeChowned && v.User.CanAccess(w.dir, unix.X_OK) {
			v.addDiagnostic(filepath.Base(dir) == scriptsDirName, w.sourceVariable, "a job fails if it needs %s, which is not writable", dir).
				WithHint("%s", v.formatWriteAccessHint(dir))
		}
	}
	if !v.isUsableDir(w.toolCacheDir) {
		_, statErr := os.Stat(w.toolCacheDir) // the worker fails every job if it cannot create a missing tool cache
		v.addDiagnostic(statErr != nil, cmp.Or(w.toolCacheVariable, w.sourceVariable), "the tool cache %s is not writable, so a job cannot install a tool there", w.toolCacheDir).
			WithHint("%s", v.formatWriteAccessHint(w.toolCacheDir))
	}
}

func (v *validator) validateJobHooks() {
	env := v.LoadAgentEnv()
	for _, variable := range slices.Sorted(maps.Keys(v.profile.JobHookVariables)) {
		if path := env.Get(variable); filepath.IsAbs(path) && !v.User.CanAccess(path, unix.R_OK) {
			v.addDiagnostic(v.profile.JobHookVariables[variable], variable, "%s is missing, or uid %d cannot read it, so a job that needs it fails", path, v.User.UID()).
				WithHint("add it to the image, or unset the variable")
		}
	}
}

func (v *validator) validateHome() {
	home := v.fallbackHome
	if len(home.oversizedDirs) > 0 {
		v.Warnf("HOME", "%s is not writable, so jobs use a copy of its dot files in %s, without the subdirectories of %s, which are too large to copy",
			home.sourceDir, home.targetDir, strings.Join(home.oversizedDirs, ", ")).WithHint("mount a writable volume at %s", home.sourceDir)
	}
	willBeCreated := v.isBeforeCreateDirs && home.targetDir != ""
	if dir := findExistingAncestor(v.resolveConfigDir()); !willBeCreated && !v.canUserWriteDir(dir) {
		v.Warnf("HOME", "%s is not writable, so the agent cannot cache the service's URLs, and each connection is slower", dir).
			WithHint("%s", v.formatWriteAccessHint(dir))
	}
}

// isUsableDir reports whether the agent's user can create or write to dir, or will be able to after CreateDirs.
func (v *validator) isUsableDir(dir string) bool {
	dir = findExistingAncestor(dir)
	willBeChowned := v.isBeforeCreateDirs && v.User.IsSeparate() && isWritableDir(dir) && !v.IsSystemDir(dir)
	return isDir(dir) && (willBeChowned || v.canUserWriteDir(dir))
}

// findUnreadableAncestor returns the highest ancestor of dir that the agent's user cannot list, or "".
// Both vendors' agents fail if there is one.
func (v *validator) findUnreadableAncestor(dir string) (highestDir string) {
	for dir = findExistingAncestor(filepath.Dir(dir)); dir != "/"; dir = filepath.Dir(dir) {
		willBeChowned := v.isBeforeCreateDirs && dir == v.AgentDir
		if !willBeChowned && !v.User.CanAccess(dir, unix.R_OK|unix.X_OK) {
			highestDir = dir
		}
	}
	return highestDir
}

// formatWriteAccessHint returns the fix that makes dir writable for the agent's user.
func (l *Layout) formatWriteAccessHint(dir string) string {
	dir = findExistingAncestor(dir)
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || !isDir(dir) || dir == "/" || hasMountFlag(unix.ST_RDONLY, dir) {
		return "mount a writable volume there"
	}
	if stat.Uid == l.User.UID() {
		return "run chmod u+rwx on " + dir
	}
	return fmt.Sprintf("%s belongs to uid %d and the agent runs as %d, so run chown -R %[3]d on it, set the pod's fsGroup, or start as root with ONEJOB_USER=%[3]d",
		dir, stat.Uid, l.User.UID())
}

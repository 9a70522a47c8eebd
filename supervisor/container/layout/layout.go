// Package layout chooses and creates the agent's directories: the agent directory or its copy, the workspace, the home,
// the temporary directory and the tool cache. Call Resolve, which writes nothing, then AcquireLocks, then CreateDirs.
package layout

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/provider/driver"
)

// Layout holds the agent's directories, and the environment that names them.
type Layout struct {
	// AgentDir is where the agent runs. InstallDir is where it is or will be installed, and differs if AgentDir is a copy.
	AgentDir, InstallDir string
	Mounts               fsutil.Mounts
	// User is the account that the agent and its jobs run as.
	User *privilege.User
	// AcquireLocks locks the agent directory and the workspace. If another onejob has locked one, it chooses another
	// directory and returns a warning. Later calls return the first call's result.
	AcquireLocks func() (warnings []*config.Diagnostic, err error)

	settings    *config.Settings
	profile     driver.Profile
	hasCABundle bool
	runDir      string
	// environments is atomic because after a stop, the after hook reads it while an abandoned CreateDirs can still write it.
	environments *atomic.Pointer[environments]
	// nextAgentName is chosen in advance, because the workspace can be named after it.
	nextAgentName string
	locks         map[string]fsutil.Lock
	workspace     workspace
	fallbackHome  fallbackHome
	// fallbackDirs replace a home or temporary directory that is not writable.
	fallbackDirs []string
	// workspaceDiagnostics has the warnings of resolveWorkspace, which ValidateAccess reports.
	workspaceDiagnostics config.Diagnostics
}

// Resolve chooses the user and the directories, and adds errors to diagnostics. It leaves to ValidateAccess every
// problem that an earlier job can have caused, since the rollback may still fix it. caCertificates may be empty.
func Resolve(settings *config.Settings, profile driver.Profile, caCertificates []byte, diagnostics *config.Diagnostics) *Layout {
	mounts, err := fsutil.ReadMounts()
	diagnostics.AddError(err)
	installDir, warnings := FindAgentDir(settings.AgentDir, profile)
	diagnostics.Warnings = append(diagnostics.Warnings, warnings...)
	l := &Layout{
		InstallDir:    cmp.Or(installDir, makeAbsolute(cmp.Or(settings.AgentDir, "."))),
		Mounts:        mounts,
		User:          resolveUser(settings, profile, diagnostics),
		settings:      settings,
		profile:       profile,
		hasCABundle:   len(caCertificates) > 0,
		runDir:        fsutil.RealPath(cmp.Or(settings.RunDir, os.TempDir())),
		environments:  new(atomic.Pointer[environments]),
		nextAgentName: settings.ResolveAgentName(),
		locks:         map[string]fsutil.Lock{},
	}
	l.AcquireLocks = sync.OnceValues(l.acquireLocks)
	l.AgentDir = l.resolveAgentDir(diagnostics)
	l.resolveWorkspace(true)
	l.resolveEnvironment()
	if dir := l.workspace.dir; l.IsSystemDir(dir) && l.needsChown(dir) && !l.User.HasUntrustedSymlink(dir) {
		diagnostics.Errorf(l.workspace.sourceVariable, "%s is a system directory, and with ONEJOB_USER the jobs' user would become its owner", dir).
			WithHint("name a directory that only jobs use, such as /work")
	}
	return l
}

// resolveAgentDir returns InstallDir if the agent can run there, and otherwise the directory for a copy.
func (l *Layout) resolveAgentDir(diagnostics *config.Diagnostics) string {
	if !isDir(l.InstallDir) {
		diagnostics.Errorf(l.settings.Source("AGENT_DIR"), "%s is not a directory", l.InstallDir).
			WithHint("give the one that holds %s, or an empty one to install it in", l.profile.ListenerPath(""))
		return ""
	}
	if l.canRunInPlace() {
		return l.InstallDir
	}
	if err := l.checkRunDir(); err != nil {
		diagnostics.Errorf("ONEJOB_RUN_DIR", "the agent directory %s is not writable, so the agent must run from a copy, but %w", l.InstallDir, err)
	}
	return l.formatCopyDir(1)
}

// canRunInPlace accepts an InstallDir whose permissions a job has removed, because AcquireLocks restores them.
func (l *Layout) canRunInPlace() bool {
	if l.IsSystemDir(l.InstallDir) && (l.User.IsSeparate() || !l.HasAgent(l.InstallDir)) {
		return false
	}
	logDir := findExistingAncestor(l.formatDefaultLogDir(l.InstallDir))
	return l.isInstallDirRestrictedByJob() || isWritableDir(l.InstallDir) && isWritableDir(logDir)
}

// isInstallDirRestrictedByJob reports whether an agent has run in InstallDir, which onejob's user owns and cannot write.
func (l *Layout) isInstallDirRestrictedByJob() bool {
	stat, _ := fsutil.Stat(l.InstallDir) // a missing directory fails the next test
	isDenied := errors.Is(syscall.Access(l.InstallDir, accessWriteAndSearch), fs.ErrPermission)
	return isDenied && int(stat.UID) == os.Geteuid() && fsutil.Exists(filepath.Join(l.InstallDir, AgentMarkerFile))
}

// TakeAgentName returns the name for one registration attempt, and chooses the name for the next.
func (l *Layout) TakeAgentName() string {
	name := l.nextAgentName
	l.nextAgentName = l.settings.ResolveAgentName()
	return name
}

// clone returns a shallow copy whose environments are independent of the original's.
func (l *Layout) clone() *Layout {
	cloned := *l
	cloned.environments = new(atomic.Pointer[environments])
	cloned.environments.Store(l.environments.Load())
	return &cloned
}

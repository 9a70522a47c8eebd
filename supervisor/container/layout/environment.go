package layout

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/container/cacerts"
	"onejob/supervisor/provider/driver"
)

type environments struct{ agentEnv, hookEnv config.Env }

// Env is the environment of the agent and its jobs.
func (l *Layout) Env() config.Env { return l.environments.Load().agentEnv }

// HookEnv is the environment of the commands that run as onejob's own user.
func (l *Layout) HookEnv() config.Env { return l.environments.Load().hookEnv }

// LoadAgentEnv returns Env as the listener sees it after reading its environment file.
func (l *Layout) LoadAgentEnv() config.Env {
	return ApplyEnvFile(l.Env(), l.FindPackageDir(), l.profile)
}

// ApplyEnvFile returns env with the variables of profile.EnvFile in agentDir, which is "" if no agent is installed.
func ApplyEnvFile(env config.Env, agentDir string, profile driver.Profile) config.Env {
	if agentDir == "" {
		return env
	}
	return env.WithFile(filepath.Join(agentDir, profile.EnvFile))
}

// IsLoggingToStdout reports whether the listener and the worker copy their diagnostic logs to stdout.
func (l *Layout) IsLoggingToStdout() bool {
	return slices.Contains([]string{"1", "true", "$true"}, strings.ToLower(l.LoadAgentEnv().Get(l.profile.LogToStdoutVariable)))
}

// ImageTempDir is the temporary directory that the container was started with.
func (l *Layout) ImageTempDir() string { return cmp.Or(l.settings.Env.Get("TMPDIR"), "/tmp") }

// ResolvePattern returns the glob pattern within the directory that dirVariable names, or else within AgentDir.
func (l *Layout) ResolvePattern(pattern, dirVariable string) string {
	if dir := l.LoadAgentEnv().Get(dirVariable); filepath.IsAbs(dir) {
		return filepath.Join(dir, filepath.Base(pattern))
	}
	return filepath.Join(l.AgentDir, pattern)
}

// resolveEnvironment needs AgentDir and the workspace. It reads files that jobs can change, so CreateDirs repeats it.
func (l *Layout) resolveEnvironment() {
	l.fallbackDirs = nil
	env := l.settings.Env
	if l.User.UID() == 0 && env.Get(l.profile.AllowRootVariable) == "" {
		env = env.With(l.profile.AllowRootVariable, "1") // resolveUser has accepted root
	}
	if l.hasCABundle {
		env = cacerts.SetBundleVariables(env, l.AgentDir)
	}
	if !l.canUserWriteDir(l.ImageTempDir()) {
		env = env.With("TMPDIR", l.addFallbackDir("_tmp"))
	}
	env = l.resolveToolCache(env)
	l.environments.Store(&environments{hookEnv: env, agentEnv: l.resolveHome(env)})
}

func (l *Layout) addFallbackDir(name string) string {
	dir := filepath.Join(l.AgentDir, name)
	l.fallbackDirs = append(l.fallbackDirs, dir)
	return dir
}

package sandbox

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// ValidateHooks returns an error if jobs could modify a hook, and so run their own code outside the sandbox.
func (s *Sandbox) ValidateHooks(context.Context) error {
	for _, hook := range []string{s.Settings.BeforeHook, s.Settings.AfterHook} {
		if err := s.validateHook(hook); err != nil {
			return err
		}
	}
	return nil
}

// CheckHooks is ValidateHooks for "onejob check".
func (s *Sandbox) CheckHooks(ctx context.Context) []preflight.Result {
	if err := s.ValidateHooks(ctx); err != nil {
		return preflight.NewResult("", err)
	}
	return nil
}

// RestrictHook changes a hook's command so that it runs nothing that a job wrote outside the sandbox.
func (s *Sandbox) RestrictHook(command *proc.Command, isAfterHook bool) error {
	// The after hook reads the job's home directory, and with it code such as a git alias or Python's usercustomize.
	command.Sandboxed = isAfterHook && !s.Layout.User.IsSeparate() || s.canJobsReplaceOnejob()
	env := config.Env(command.Env)
	dirs := filepath.SplitList(env.Get("PATH"))
	trustedDirs := slices.DeleteFunc(slices.Clone(dirs), s.Layout.User.CanModify)
	if len(trustedDirs) < len(dirs) && s.mustProtectHooks() {
		path := cmp.Or(strings.Join(trustedDirs, ":"), "/usr/bin:/bin") // an empty PATH means the working directory
		s.Log.Info("the hook's PATH omits the directories that jobs can write", "path", path)
		command.Env = env.With("PATH", path)
	}
	return s.validateHook(command.Args[0])
}

func (s *Sandbox) validateHook(executable string) error {
	path, _ := exec.LookPath(executable) // starting a missing hook reports the error
	if path == "" || !s.Layout.User.CanModify(path) || !s.mustProtectHooks() {
		return nil
	}
	err := provider.Errorf(provider.InvalidConfig, "jobs can modify the hook %s or a directory above it, and so run code outside the sandbox", path)
	return hint.Wrap(err, "mount the hook read-only, or copy it to /usr/local/bin as root. Or set ONEJOB_TRUST_JOBS=true to accept that jobs can read the credential")
}

// mustProtectHooks is false if jobs would gain nothing by running as a hook.
func (s *Sandbox) mustProtectHooks() bool {
	user := s.Layout.User
	hasSecretToHide := !s.needsNoProtection() && !s.Settings.TrustJobs && len(s.Settings.Secrets) > 0
	return hasSecretToHide && !s.canJobsReplaceOnejob() && !dockerapi.IsAvailableToJobs(s.Settings, user) && !user.CanBecomeRoot(s.Reaper)
}

// canJobsReplaceOnejob is true for root jobs, for example. No hook can be protected from those, so both run in the
// sandbox of the last job.
func (s *Sandbox) canJobsReplaceOnejob() bool {
	user := s.Layout.User
	executable, err := os.Executable()
	return !user.IsSeparate() && (user.UID() == 0 || err == nil && user.CanModify(executable))
}

// Package sandbox prevents jobs from reading the credential. It runs the agent in a Landlock domain if that breaks
// nothing that the image offers, tries to read the credential as a job would, and fails the start if that succeeds.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/provider"
)

// Sandbox protects the secrets of one run. Call either Run or Check, once, after every other preparation step:
// it inspects the processes that those start, and the before hook can write a secret's file.
type Sandbox struct {
	Settings *config.Settings
	Layout   *layout.Layout
	Reaper   *proc.Reaper
	Log      *slog.Logger

	// sudo is nil if jobs have none. If it needs a password, jobs are assumed to know it.
	sudo        *privilege.Sudo
	diagnostics config.Diagnostics
	// checkResults caches the results of EnableForCheck.
	checkResults []preflight.Result
	// disablesSetuid is true if jobs are sandboxed, and setuid would work otherwise.
	disablesSetuid bool
	hasJobStarted  atomic.Bool

	// domain is nil if jobs are not sandboxed. It and the following fields are updated by RefreshDomain.
	domain, watchedDomain *landlockDomain
	refreshCount          int
	earliestRestart       time.Time
}

// Run creates the sandbox for the commands that have Sandboxed set. It returns an error if a job could read a secret.
func (s *Sandbox) Run(context.Context) error {
	for _, state := range s.protectSecrets() {
		if state.Err != nil {
			return state.Err
		}
		for _, warning := range s.diagnostics.Warnings {
			s.Log.Warn("configuration warning", "detail", warning)
		}
		s.Log.Info("secrets", "state", state.Text)
	}
	if s.disablesSetuid {
		go func() { s.logExecutables(s.searchPath()) }()
	}
	return nil
}

// HandleJobStart starts the work that must not delay the agent's start. It does not block.
func (s *Sandbox) HandleJobStart() {
	s.hasJobStarted.Store(true)
	s.logImageExecutables()
}

// EnableForCheck creates the sandbox ahead of Check, for a check that runs the agent. It lasts until the process exits.
func (s *Sandbox) EnableForCheck() {
	if s.checkResults == nil {
		s.checkResults = s.protectSecrets()
	}
}

// Check reports what Run would log or return.
func (s *Sandbox) Check(ctx context.Context) (results []preflight.Result) {
	s.EnableForCheck()
	state := s.checkResults
	if len(state) > 0 && state[0].Err != nil && s.Settings.BeforeHook != "" {
		return preflight.Warnf("unless ONEJOB_BEFORE_HOOK repairs this, onejob will not start: %s", state[0].Err)
	}
	for _, warning := range s.diagnostics.Warnings {
		results = append(results, preflight.Warnf("%s", warning)...)
	}
	return slices.Concat(results, state, s.checkExecutables(ctx))
}

// protectSecrets returns one result with the state of the secrets, or none if they need no protection.
func (s *Sandbox) protectSecrets() []preflight.Result {
	switch {
	case s.needsNoProtection():
		return nil
	case s.Settings.TrustJobs:
		return preflight.Warnf("not hidden from jobs, and jobs are not sandboxed, because %s is set", s.Settings.Source("TRUST_JOBS"))
	case len(s.Settings.Secrets) == 0:
		return preflight.Warnf("any job can authenticate as the container's managed or workload identity; give that identity access only to the agent pool")
	}
	s.Reaper.DisableSandbox() // the last job's, which the preceding steps have used
	s.sudo = s.Layout.User.DetectSudo(s.Reaper)
	if dockerapi.IsAvailableToJobs(s.Settings, s.Layout.User) {
		// A domain still helps if the daemon is on another host. It hides no file, as that has side effects for jobs.
		_, _ = s.enterDomain(nil, nil)
		return preflight.Warnf("not hidden, because jobs have a Docker daemon, through which they may be able to inspect this container and read the credential")
	}
	return preflight.NewResult(s.hideSecrets())
}

// needsNoProtection is true if no job runs, or if the secret is useless once the agent has started.
func (s *Sandbox) needsNoProtection() bool {
	return s.Settings.IsPlaceholder || slices.ContainsFunc(s.Settings.Secrets, func(secret *config.Secret) bool { return secret.SingleUse })
}

// hideSecrets describes how well the secrets are hidden, or returns an error if a job could read one.
func (s *Sandbox) hideSecrets() (state string, err error) {
	var exposures []exposure
	var secretFiles []string
	for _, secret := range s.Settings.Secrets {
		if s.detectMovedFile(secret) {
			err := provider.Errorf(provider.InvalidConfig, "%s: the last job may have moved the file to a path where the next job could read it", secret.Source)
			return "", hint.Wrap(err, "recreate the container, and give the secret as a variable, or in a directory that jobs cannot rename")
		}
		for _, fileExposure := range s.findFileExposures(secret) {
			exposures = append(exposures, fileExposure)
			secretFiles = append(secretFiles, fileExposure.path)
		}
		exposures = append(exposures, s.findProcessExposures(secret)...)
	}
	exposures, blocker := s.enterDomain(exposures, secretFiles)
	if len(exposures) > 0 {
		return "", newExposureError(exposures, blocker)
	}
	if blocker != nil {
		return fmt.Sprintf("hidden from jobs, with one exception: a HEALTHCHECK, exec probe or docker exec gets the container's environment variables, "+
			"and a job can read them while that command runs. The Landlock sandbox would prevent this, but is off because %s", blocker), nil
	}
	if dirs := s.listUnreadableDirs(secretFiles); len(dirs) > 0 {
		s.diagnostics.Warnf("", "a job cannot read the files and directories that it creates directly in %s, which is a side effect of hiding the secret's file",
			strings.Join(dirs, ", ")).WithHint("if jobs create any there, pass the secret as a variable")
	}
	return "hidden from jobs, which are confined", nil
}

// enterDomain creates a domain that hides secretFiles. It returns the exposures that remain open inside the domain,
// and the reason if it cannot create one.
func (s *Sandbox) enterDomain(exposures []exposure, secretFiles []string) ([]exposure, error) {
	domain, err := s.chooseDomain(secretFiles)
	if err != nil {
		return exposures, err
	}
	err = s.Reaper.EnableSandbox(func() error {
		if err := domain.restrictThread(); err != nil {
			return err
		}
		s.Layout.User.ImpersonateUnchecked(func() { exposures = slices.DeleteFunc(exposures, exposure.isBlocked) })
		return nil
	})
	if err != nil {
		return exposures, fmt.Errorf("the kernel rejected the Landlock rules: %w", err)
	}
	s.domain = domain
	s.disablesSetuid = !hasNoNewPrivs()
	return exposures, nil
}

// newExposureError lists exposures and their fixes. blocker is the reason that jobs are not sandboxed, or nil if they are.
func newExposureError(exposures []exposure, blocker error) error {
	var causes, hints []string
	for _, e := range exposures {
		causes = append(causes, fmt.Sprintf("%s: a job could read it from %s", e.secret.Source, e.description))
		if !slices.Contains(hints, e.hint) {
			hints = append(hints, e.hint)
		}
	}
	err := provider.Errorf(provider.InvalidConfig, "%s. onejob cannot hide it with a Landlock sandbox, because %s",
		strings.Join(causes, ". "), cmp.Or(blocker, errors.New("a sandboxed job has that access too")))
	return hint.Wrap(err, "%s. Or set ONEJOB_TRUST_JOBS=true to accept that jobs can read it", strings.Join(hints, ", and "))
}

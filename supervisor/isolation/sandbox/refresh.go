package sandbox

import (
	"slices"
	"time"

	"onejob/supervisor/linux/proc"
	"onejob/supervisor/retry"
)

// The delay between restarts increases, so that a file that is replaced constantly does not keep the agent offline.
const minRestartDelay, maxRestartDelay = time.Second, 10 * time.Minute

// RefreshDomain must be called before each start of the listener. A Landlock rule refers to an inode and cannot be
// changed, so if a file beside a secret has been replaced, it creates a new domain. Until stop is closed, it then calls
// requestRestart if another such file is replaced before a job starts.
func (s *Sandbox) RefreshDomain(requestRestart func(reason string), stop <-chan struct{}) {
	if s.domain == nil || len(s.domain.hiddenFiles) == 0 {
		return
	}
	if hiddenFiles := s.listFilesToHide(s.domain); s.domain.findReplacedSibling(hiddenFiles) != "" {
		if err := s.replaceDomain(hiddenFiles); err != nil {
			s.Log.Warn("cannot update the sandbox, so jobs cannot read a replaced file beside the secret", "error", err)
			return
		}
	}
	if s.watchedDomain != s.domain {
		s.watchedDomain = s.domain
		go s.watchSiblings(s.domain, s.earliestRestart, requestRestart, stop)
	}
}

// listFilesToHide returns the secrets' current paths, which a Kubernetes rotation changes, and those that domain hides,
// because a file can be missing during its rotation.
func (s *Sandbox) listFilesToHide(domain *landlockDomain) []string {
	paths := slices.Clone(domain.hiddenFiles)
	for _, secret := range s.Settings.Secrets {
		for _, fileExposure := range s.findFileExposures(secret) {
			paths = append(paths, fileExposure.path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (s *Sandbox) replaceDomain(hiddenFiles []string) error {
	if err := s.checkHidable(hiddenFiles); err != nil {
		return err
	}
	domain := &landlockDomain{hiddenFiles: hiddenFiles, siblingNames: s.domain.siblingNames}
	if err := s.Reaper.EnableSandbox(domain.restrictThread); err != nil {
		return err
	}
	s.domain = domain
	s.earliestRestart = time.Now().Add(retry.ComputeBackoff(minRestartDelay, maxRestartDelay, s.refreshCount))
	s.refreshCount++
	return nil
}

// watchSiblings calls requestRestart once, when a sibling that domain allows has been replaced.
func (s *Sandbox) watchSiblings(domain *landlockDomain, earliestRestart time.Time, requestRestart func(reason string), stop <-chan struct{}) {
	done := make(chan struct{})
	defer close(done)
	changed := make(chan struct{}, 1)
	notifyChange := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, dir := range listAncestorDirs(domain.hiddenFiles) {
		go proc.WatchDir(dir, done, notifyChange)()
	}
	replacedPath := domain.findReplacedSibling(s.listFilesToHide(domain))
	for replacedPath == "" {
		select {
		case <-changed:
		case <-stop:
			return
		}
		if s.hasJobStarted.Load() {
			return
		}
		replacedPath = domain.findReplacedSibling(s.listFilesToHide(domain))
	}
	select {
	case <-time.After(time.Until(earliestRestart)):
		requestRestart(replacedPath + " was replaced, and only a new sandbox can read it")
	case <-stop:
	}
}

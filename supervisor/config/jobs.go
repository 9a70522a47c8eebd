package config

import (
	"fmt"
	"onejob/supervisor/hint"
	"path/filepath"
	"strings"
	"time"
)

// The values of ONEJOB_DOCKER.
const (
	DockerOff     = "off"
	DockerRequire = "require"
	DockerStart   = "start"
)

// CleanMode is the scope that ONEJOB_CLEAN selects.
type CleanMode int

// CleanWritableLayer is the default.
const (
	CleanWritableLayer CleanMode = iota
	CleanAll
	CleanNothing
)

// String returns the value of ONEJOB_CLEAN that selects m.
func (m CleanMode) String() string {
	return [...]string{CleanWritableLayer: "container", CleanAll: "true", CleanNothing: "false"}[m]
}

// JobSettings describe the environment in which jobs run.
type JobSettings struct {
	// IsPlaceholder is true for an agent that only registers and runs no job.
	IsPlaceholder bool
	// IsControllerManaged is true if a controller created the registration.
	IsControllerManaged bool

	DockerMode        string
	DockerWaitTimeout time.Duration // 0 for auto

	CleanMode      CleanMode
	CleanKeepPaths []string
	TrustJobs      bool
}

// JobGroup declares the settings of the jobs' environment.
func (s *Settings) JobGroup() Group {
	return Group{"Docker and rollback", []Setting{
		{Name: "DOCKER", Value: Choice(&s.DockerMode, DockerOff, DockerRequire, DockerStart), Default: DockerOff, Help: "require: accept no job unless a Docker daemon responds. start: also start a daemon if none responds. With start, onejob check starts and stops one too"},
		{Name: "DOCKER_WAIT", Value: Func("DURATION", s.setDockerWait), Default: "auto", DefaultHelp: "2m if ONEJOB_DOCKER or DOCKER_HOST is set, otherwise off", Help: "How long to wait for the Docker daemon before registering. After this timeout, onejob exits if ONEJOB_DOCKER is require or start, and otherwise continues without Docker; off then skips the wait"},
		{Name: "CLEAN", Value: Func("", s.setClean), Default: CleanWritableLayer.String(), Help: "What is rolled back before each job. container: the container's own storage. true: also the agent, workspace, home and temporary directory on volumes. false: nothing"},
		{Name: "CLEAN_KEEP", Value: Func("PATHS", s.setCleanKeep), Help: "Absolute paths, separated by commas, that are excluded from the rollback"},
		{Name: "TRUST_JOBS", Value: Bool(&s.TrustJobs), Default: "false", Help: "Disable the job sandbox, and start even if a job could read the credential"},
	}}
}

func (s *Settings) setDockerWait(text string) error {
	if strings.EqualFold(text, "auto") {
		return nil
	}
	return OptionalTimeout(&s.DockerWaitTimeout).parse(text)
}

func (s *Settings) setClean(text string) error {
	isEnabled, err := ParseBool(text)
	switch {
	case strings.EqualFold(text, CleanWritableLayer.String()):
		s.CleanMode = CleanWritableLayer
	case err != nil:
		return hint.Wrap(fmt.Errorf("invalid value %q", text), "use container, true or false")
	case isEnabled:
		s.CleanMode = CleanAll
	default:
		s.CleanMode = CleanNothing
	}
	return nil
}

func (s *Settings) setCleanKeep(text string) error {
	for path := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		path = TrimValue(path)
		switch {
		case path == "":
		case !isSingleAbsolutePath(path):
			return hint.Wrap(fmt.Errorf("%q is not one absolute path", path), "separate paths with commas, and use no ~ or wildcard")
		default:
			s.CleanKeepPaths = append(s.CleanKeepPaths, filepath.Clean(path))
		}
	}
	return nil
}

// isSingleAbsolutePath rejects wildcards, and lists that are separated by colons or spaces.
func isSingleAbsolutePath(path string) bool {
	isList := strings.Contains(path, ":/") || strings.Contains(path, " /")
	return filepath.IsAbs(path) && !isList && !strings.ContainsAny(path, "*?")
}

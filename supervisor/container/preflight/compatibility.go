package preflight

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"strings"

	"onejob/supervisor/agent/install"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// VerifyCompatibility returns an error if the agent cannot run in this image, and logs a warning if its version is not
// the requested one.
func (c Checker) VerifyCompatibility(context.Context) error {
	warning, err := c.inspectAgent(c.Layout.AgentDir)
	if warning != nil {
		c.Log.Warn("configuration warning", "detail", warning)
	}
	return err
}

// CheckCompatibility is VerifyCompatibility for "onejob check", which makes no copy of the agent.
func (c Checker) CheckCompatibility(context.Context) []Result {
	switch warning, err := c.inspectAgent(c.Layout.InstallDir); {
	case err != nil:
		return NewResult("", err)
	case warning != nil:
		return Warnf("%s", warning)
	}
	return nil
}

func (c Checker) inspectAgent(dir string) (warning, err error) {
	listenerPath := c.Profile.ListenerPath(dir)
	if loader := findMissingLoader(listenerPath); loader != "" {
		err := provider.Errorf(provider.InvalidConfig, "%s needs the loader %.200q, which this image lacks, so it is built for another C library or architecture", listenerPath, loader)
		return nil, hint.Wrap(err, "use a base image that has this loader (Alpine has no glibc), or the vendor's package for this image")
	}
	requestedVersion := strings.TrimLeft(c.Settings.AgentVersion, "vV")
	installedVersion := layout.ReadAgentVersion(dir, c.Profile)
	isPinned := requestedVersion != "" && requestedVersion != install.LatestVersion
	if isPinned && installedVersion != "" && installedVersion != requestedVersion {
		warning = fmt.Errorf("%s: ignored: it requests version %s, but version %s is already installed", c.Settings.Source("AGENT_VERSION"), requestedVersion, installedVersion)
	}
	return hint.Wrap(warning, "run onejob install in the image to replace the agent, or unset this variable"), nil
}

// findMissingLoader returns the executable's ELF interpreter if that does not exist, and otherwise "". execve reports
// a missing interpreter as ENOENT, as if the executable itself were missing.
func findMissingLoader(executablePath string) string {
	file, err := elf.Open(executablePath)
	if err != nil {
		return "" // it may be a script
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			content, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096)) // execve reports a corrupt file
			loader, _, _ := strings.Cut(string(content), "\x00")
			if _, err := os.Stat(loader); err != nil {
				return loader
			}
		}
	}
	return ""
}

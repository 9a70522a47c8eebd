package expiry

import (
	"context"
	"fmt"
	"os"
	"time"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/container/preflight"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// Checker inspects the agent that is installed in InstallDir.
type Checker struct {
	Profile    driver.Profile
	InstallDir string
	// GetExpiry is nil if the service or the credential cannot provide expiry dates.
	GetExpiry provider.VersionExpiryFunc
	// IsUpdateEnabled is the value of ONEJOB_AGENT_UPDATE.
	IsUpdateEnabled bool
}

// InspectAgent returns the version and build time of the agent in dir. If that is a copy of InstallDir, the build time
// is read from the original, because copying changes the mtime.
func (c Checker) InspectAgent(dir string) InstalledAgent {
	agent := InstalledAgent{Version: layout.ReadAgentVersion(dir, c.Profile)}
	if layout.ReadAgentVersion(c.InstallDir, c.Profile) == agent.Version {
		dir = c.InstallDir
	}
	if manifest, err := os.Stat(c.Profile.ListenerPath(dir) + ".deps.json"); err == nil {
		agent.BuiltAt = manifest.ModTime()
	}
	return agent
}

// Check reports when the agent expires. Unlike a Watcher it also queries a recent version, which a security fix can
// make expire immediately.
func (c Checker) Check(ctx context.Context) []preflight.Result {
	agent := c.InspectAgent(c.InstallDir)
	switch {
	case !c.Profile.HasVersionExpiry, agent.Version == "":
		return nil
	case c.GetExpiry == nil && time.Since(agent.BuiltAt) <= minAgeToQuery:
		return nil
	case c.GetExpiry == nil:
		return preflight.Warnf("version %s was built on %s, and querying its expiry date needs an access token; rebuild the image at least monthly",
			agent.Version, agent.BuiltAt.UTC().Format(time.DateOnly))
	}
	expiresAt, err := c.GetExpiry(ctx, agent.Version)
	describeExpiry := func(verb string) error {
		cause := fmt.Errorf("version %s of the agent %s on %s", agent.Version, verb, expiresAt.UTC().Format("2006-01-02 at 15:04 MST"))
		return hint.Wrap(cause, "%s", getUpdateHint(c.IsUpdateEnabled))
	}
	switch {
	case provider.IsKind(err, provider.NotFound), err == nil && expiresAt.IsZero():
		return preflight.Passf("the service reports no expiry date for version %s", agent.Version)
	case err != nil:
		return preflight.Warnf("%s", err)
	case expiresAt.After(time.Now()):
		return preflight.Warnf("%s", describeExpiry("expires"))
	case c.IsUpdateEnabled:
		return preflight.Warnf("%s", describeExpiry("expired"))
	default:
		return preflight.NewResult("", provider.Errorf(provider.VersionUnsupported, "%w", describeExpiry("expired")))
	}
}

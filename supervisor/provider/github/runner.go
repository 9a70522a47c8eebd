package github

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// localRunner holds the state that all kinds of credential share, and implements the operations that need none.
type localRunner struct {
	*Platform
	driver.Dependencies
	rateLimits httpclient.RateLimitTracker
	identity   atomic.Pointer[runnerIdentity] // nil until Register succeeds
}

// runnerIdentity describes a registration, from the runner's .runner file.
type runnerIdentity struct {
	id        int64
	name      string
	brokerURL string
	targetURL string // the web URL of the repository, organisation or enterprise; it can be empty
	serverURL string // the pipelines service, which "remove" calls unless usesAdminFlow is true
	// usesAdminFlow is true if "remove" calls the REST API.
	usesAdminFlow bool
	// encodedJITConfig is "" if "configure" wrote the identity files.
	encodedJITConfig string
}

// getIdentity returns the identity of the latest registration, or the zero value if there is none.
func (r *localRunner) getIdentity() runnerIdentity {
	return *cmp.Or(r.identity.Load(), &runnerIdentity{})
}

func (r *localRunner) getAgentPath(fileName string) string {
	return filepath.Join(r.Agent.Dir(), fileName)
}

// clearIdentityFiles deletes the identity files of an earlier registration.
func (r *localRunner) clearIdentityFiles() error {
	if err := r.Agent.ClearIdentity(); err != nil {
		return provider.Errorf(provider.InvalidConfig, "%w", err)
	}
	return nil
}

func (r *localRunner) Capabilities() provider.Capabilities {
	return provider.Capabilities{RemovesAgentAfterJob: true, ProbeLease: r.ProbeLease, ReadMigration: r.ReadMigration}
}

func (r *localRunner) ListenerCommand() driver.ListenerCommand {
	env := r.Agent.Env().With("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE", "1")
	if jitConfig := r.getIdentity().encodedJITConfig; jitConfig != "" {
		env = env.With(jitConfigVariable, jitConfig) // not an argument, which every user can read
	}
	return driver.ListenerCommand{Args: []string{"run"}, Env: env}
}

func (r *localRunner) ProbeBroker(ctx context.Context) error {
	brokerURL := r.getIdentity().brokerURL
	if brokerURL == "" {
		return nil // without an address, the broker is assumed to be available
	}
	return httpclient.ProbeBroker(ctx, r.Transport, brokerURL)
}

// ReadMigration implements provider.Capabilities.ReadMigration. Like the runner, it checks only that the file or the JSON key exists.
func (r *localRunner) ReadMigration() provider.Migration {
	credentials, _ := fsutil.ReadFile(r.getAgentPath(".credentials"), 1<<20) // an unreadable file enables no migration
	if strings.Contains(strings.ToLower(string(credentials)), `"enableauthmigrationbydefault"`) {
		return provider.MigrationWithFallback
	}
	if _, err := os.Stat(r.getAgentPath(".runner_migrated")); err != nil {
		return provider.NoMigration
	}
	// From 2.339.0, a runner no longer falls back from .runner_migrated to .runner.
	var major, minor int
	_, _ = fmt.Sscanf(layout.ReadAgentVersion(r.Agent.Dir(), r.Profile()), "%d.%d", &major, &minor) // an unknown version is 0.0
	if cmp.Or(major-2, minor-339) >= 0 {
		return provider.MigrationWithoutFallback
	}
	return provider.MigrationWithFallback
}

// parseIdentity parses the contents of a .runner file. The service writes all its values as strings, and "configure" does not.
func parseIdentity(contents []byte) (runnerIdentity, error) {
	var fields struct {
		AgentID, UseRunnerAdminFlow json.RawMessage
		AgentName, GitHubURL        string
		ServerURL, ServerURLV2      string
	}
	if err := json.Unmarshal([]byte(fsutil.DecodeText(contents)), &fields); err != nil {
		return runnerIdentity{}, errors.New("the value contains no valid .runner file")
	}
	identity := runnerIdentity{
		name:          fields.AgentName,
		targetURL:     fields.GitHubURL,
		serverURL:     fields.ServerURL,
		usesAdminFlow: string(fields.UseRunnerAdminFlow) == "true",
	}
	identity.id, _ = config.ParsePositiveInt(strings.Trim(string(fields.AgentID), `"`)) // 0 if unknown
	switch {
	case fields.ServerURLV2 != "":
		identity.brokerURL = strings.TrimRight(fields.ServerURLV2, "/") + "/message"
	case fields.ServerURL != "":
		identity.brokerURL = strings.TrimRight(fields.ServerURL, "/") + "/_apis/connectionData"
	}
	return identity, nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// errNoFallback makes the listener exit with 1, and print nothing.
var errNoFallback = errors.New("no fallback from .runner_migrated")

// fallbacks is what a runner that is being migrated goes back to. It lives in the process, so a new one starts over.
type fallbacks struct {
	oldTokenURL string    // empty unless the new one is in use
	original    *settings // nil unless .runner_migrated is in use
	failures    int       // to get a session with .runner_migrated
}

func (b *githubBroker) beginMigration() {
	if c := b.oauth; c != nil && c.Data.EnableAuthMigrationByDefault != "" {
		b.oldTokenURL, c.Data.AuthorizationURL = c.Data.AuthorizationURL, c.Data.AuthorizationURLV2
	}
	if original := new(settings); b.exists(runnerFile+migrated) && b.load(runnerFile, original) == nil {
		b.original = original
	}
}

// leaveNewTokenURL follows the first error of any kind, and reports whether that is therefore retried.
func (b *githubBroker) leaveNewTokenURL() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.oldTokenURL == "" {
		return false
	}
	b.oauth.Data.AuthorizationURL, b.oldTokenURL, b.authorization = b.oldTokenURL, "", ""
	return true
}

// createSession goes back to .runner, with no wait, at the third failure of .runner_migrated. From 2.339.0 it
// returns errNoFallback instead.
func (b *githubBroker) createSession(ctx context.Context) error {
	err := b.requestSession(ctx)
	if b.original == nil {
		return err
	}
	if err == nil {
		b.original = nil
	} else if b.failures++; b.failures == 3 {
		if b.lacksSettingsFallback() {
			return errNoFallback
		}
		b.settings, b.original = *b.original, nil
		return b.requestSession(ctx)
	}
	return err
}

// lacksSettingsFallback reads the version from the manifest, which a test can rewrite.
func (b *githubBroker) lacksSettingsFallback() bool {
	manifest, _ := os.ReadFile(filepath.Join(b.bin, "Runner.Listener.deps.json")) // a missing manifest gives version 0
	_, version, _ := strings.Cut(string(manifest), "Runner.Listener/2.")
	var minor int
	_, _ = fmt.Sscanf(version, "%d", &minor)
	return minor >= 339
}

// Package setup tests container setup: credentials, proxies, hooks, the agent user, directories and the check command.
package setup

import (
	"os"
	"testing"

	"onejob/test/harness/fixture"
)

// TestMain isolates the network, so that no test can reach a real host or the status socket of another suite.
func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

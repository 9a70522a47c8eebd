// Package migration tests onejob as a replacement for other entrypoints, with their variables and commands.
package migration

import (
	"os"
	"testing"

	"onejob/test/harness/fixture"
)

// TestMain isolates the network, so that no test can reach a real host or the status socket of another suite.
func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

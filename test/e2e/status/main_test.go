// Package status tests the status command, the HTTP endpoints, the metrics and the final report.
package status

import (
	"os"
	"testing"

	"onejob/test/harness/fixture"
)

// TestMain isolates the network, so that no test can reach a real host or the status socket of another suite.
func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

// Package docker tests the use of an external Docker daemon. test/images covers a daemon that onejob starts.
package docker

import (
	"os"
	"testing"

	"onejob/test/harness/fixture"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// Package harness runs an entrypoint as PID 1 of new namespaces, with a fake or a real agent. It does not import
// testing, so that the demo, the soak test and the benchmarks can use it. Tests use package fixture.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// The environment variables that configure the harness.
const (
	// BinaryVariable is the path of a prebuilt onejob binary.
	BinaryVariable = "TEST_ONEJOB_BINARY"
	// PrebuiltDirVariable is a directory that contains all the binaries of the harness, for a machine without Go.
	PrebuiltDirVariable = "TEST_BUILT_DIR"
	// AgentDirVariable is the directory of a real GitHub runner to use instead of the fake agent.
	AgentDirVariable = "TEST_AGENT_DIR"
	// RequireAllVariable, if 1, makes a test fail instead of skip when a privilege or tool is missing.
	RequireAllVariable = "TEST_REQUIRE_ALL"
	// SkipsFileVariable is a file to which each unsupported test appends its reason.
	SkipsFileVariable = "TEST_SKIPS_FILE"
)

var isTempDirCreated atomic.Bool

// getTempDir returns the parent directory of the binaries and the agents. One file system permits hard links, and mode 0755 lets
// an agent run as another user.
var getTempDir = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "onejob-test-")
	if err != nil {
		return "", err
	}
	isTempDirCreated.Store(true)
	return dir, os.Chmod(dir, 0o755)
})

// Cleanup removes the temporary directory. Call it once, before the process exits.
func Cleanup() {
	if isTempDirCreated.Load() {
		dir, _ := getTempDir()
		_ = os.RemoveAll(dir) // best effort
	}
}

// BuildOnejob builds the binary under test on first use, and returns its path.
func BuildOnejob() (string, error) {
	if prebuilt := os.Getenv(BinaryVariable); prebuilt != "" {
		return filepath.Abs(prebuilt)
	}
	return buildOnejobOnce()
}

// BuildFakeAgent builds the fake agent on first use, and returns its path.
func BuildFakeAgent() (string, error) { return buildFakeAgentOnce() }

var (
	buildOnejobOnce    = newBuildOnce("onejob/cmd/onejob")
	buildFakeAgentOnce = newBuildOnce("onejob/test/fakeagent")
	buildEnterOnce     = newBuildOnce("onejob/test/harness/enter")
)

// newBuildOnce returns a function that builds pkg once. A child process writes the binary: if this process did, a concurrent fork
// could inherit the writable descriptor, and exec would fail with ETXTBSY.
func newBuildOnce(pkg string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		if built := os.Getenv(PrebuiltDirVariable); built != "" {
			return filepath.Join(built, filepath.Base(pkg)), nil
		}
		dir, err := getTempDir()
		if err != nil {
			return "", err
		}
		binary := filepath.Join(dir, filepath.Base(pkg))
		build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, pkg)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
		}
		return binary, nil
	})
}

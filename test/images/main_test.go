//go:build images

// Package images tests what is shipped: the Dockerfiles in real containers, and the binaries of a release.
//
// It uses the engine that DOCKER_HOST names, which must be on this machine, and pulls no image. Building reaches the
// archive that apt uses; the containers reach only the simulator.
//
// Each image is built when a test first asks for it. The stand-in bases are kept in onejob-test-images, in the user's
// cache directory; delete it for new ones. An engine that outlives the run keeps the other layers too, and several
// checkouts can share it.
package images

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"onejob/test/harness/fixture"
)

const (
	repository = "../.."
	version    = "v0.7.3"
)

var tempDir string

func TestMain(m *testing.M) {
	var err error
	if tempDir, err = os.MkdirTemp("", "onejob-images-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := fixture.Main(m)
	_ = os.RemoveAll(tempDir) // it is only a temporary directory
	os.Exit(code)
}

// copySourceOnce is a copy of the working tree, so that uncommitted changes are tested and the checkout stays clean.
var copySourceOnce = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(tempDir, "source")
	entries, err := os.ReadDir(repository)
	if err != nil {
		return "", err
	}
	args := []string{"-R", "--target-directory", dir}
	for _, entry := range entries {
		if !slices.Contains([]string{".git", ".tools", "bin", "dist"}, entry.Name()) {
			args = append(args, filepath.Join(repository, entry.Name()))
		}
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	_, err = runCommand("cp", args...)
	return dir, err
})

func runCommand(program string, args ...string) (string, error) {
	return runCommandIn("", nil, program, args...)
}

// runCommandIn gives the program's trimmed stdout. env is added to the caller's environment.
func runCommandIn(dir string, env []string, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	if err := cmd.Run(); err != nil {
		all := append(stdout.Bytes(), stderr.Bytes()...)
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, all[max(0, len(all)-4000):])
	}
	return strings.TrimSpace(stdout.String()), nil
}

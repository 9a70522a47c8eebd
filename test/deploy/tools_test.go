package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	repository = "../.."
	examples   = repository + "/docs/examples"
)

func requireTool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	stop := t.Skipf
	if os.Getenv("TEST_REQUIRE_ALL") == "1" {
		stop = t.Fatalf
	}
	stop("%s is not on PATH; scripts/deploy-tools.sh installs it", name)
	return ""
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

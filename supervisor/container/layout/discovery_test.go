package layout

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/driver"
)

var testProfile = driver.Profile{Name: "github", BinDir: "bin", ListenerName: "Runner.Listener", IdentityFiles: []string{".runner"}}

func TestFindAgent(t *testing.T) {
	for name, test := range map[string]struct {
		agentDirs                    []string
		expectedDir, expectedWarning string
	}{
		"nearest":   {[]string{"a/b/c", "opt/runner"}, "opt/runner", ""},
		"ambiguous": {[]string{"opt/a", "opt/b"}, "opt/a", "the first of the agents"},
		"max depth": {[]string{"var/lib/ci/runner"}, "var/lib/ci/runner", ""},
		"too deep":  {[]string{"var/lib/ci/runner/current"}, "", ""},
		"job files": {[]string{"tmp/runner", "home/.cache/runner", "_work/runner"}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			if err := os.Mkdir(root+"/tmp", 0o755|os.ModeSticky); err != nil {
				t.Fatal(err)
			}
			for _, dir := range test.agentDirs {
				createListener(t, filepath.Join(root, dir))
			}
			search := agentSearch{profile: testProfile}
			if dir := strings.TrimPrefix(search.findAgent(root), root+"/"); dir != test.expectedDir {
				t.Errorf("found %q, expected %q", dir, test.expectedDir)
			}
			if warnings := fmt.Sprint(search.Warnings); !strings.Contains(warnings, test.expectedWarning) || test.expectedWarning == "" && len(search.Warnings) > 0 {
				t.Errorf("warnings %s, expected %q", warnings, test.expectedWarning)
			}
		})
	}
}

func createListener(t *testing.T, dir string) {
	t.Helper()
	listener := testProfile.ListenerPath(dir)
	if err := errors.Join(os.MkdirAll(filepath.Dir(listener), 0o755), os.WriteFile(listener, nil, 0o755)); err != nil {
		t.Fatal(err)
	}
}

func TestFindAgentInHomeBeyondSearchDepth(t *testing.T) {
	homeDir := filepath.Join(t.TempDir(), "var/lib/ci/home")
	createListener(t, homeDir+"/actions-runner")
	search := agentSearch{profile: testProfile}
	search.profile.HomeSubdir = "actions-runner"
	if dir := search.findAgentInHomes([]string{t.TempDir(), homeDir}); dir != homeDir+"/actions-runner" {
		t.Errorf("found %q", dir)
	}
}

func TestFindAgentSkipsAgentThatIsNewerThanContainer(t *testing.T) {
	root := t.TempDir()
	createListener(t, root+"/home/runner")
	createListener(t, root+"/opt/ci/runner")
	if err := os.WriteFile(filepath.Join(root, "opt/ci/runner", AgentMarkerFile), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	search := agentSearch{profile: testProfile, containerCreatedAt: time.Now().Add(-time.Hour)}
	if dir := search.findAgent(root); dir != root+"/opt/ci/runner" {
		t.Errorf("found %q", dir)
	}
}

func TestFindAgentDoesNotAccessNetworkMount(t *testing.T) {
	root := t.TempDir()
	createListener(t, root+"/cache")
	search := agentSearch{profile: testProfile, mounts: fsutil.Mounts{root + "/cache": {FSType: "nfs4"}}}
	if dir := search.findAgent(root); dir != "" || len(search.Warnings) > 0 {
		t.Errorf("found %q, with the warnings %v", dir, search.Warnings)
	}
}

// BenchmarkSearchWithoutAgent is the worst case: it reads this machine's root file system to maxSearchDepth.
func BenchmarkSearchWithoutAgent(b *testing.B) {
	for b.Loop() {
		FindAgentDir("", driver.Profile{Name: "none", BinDir: "bin", ListenerName: "None.Listener"})
	}
}

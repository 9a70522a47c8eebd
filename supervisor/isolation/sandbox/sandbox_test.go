package sandbox

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/provider/driver"
	"onejob/test/harness/fixture"
)

// shortToken is below minSearchableLength, so that no test reads the processes of the host.
const shortToken = "token"

func newTestSandbox(t *testing.T, settings *config.Settings) (*Sandbox, *bytes.Buffer) {
	t.Helper()
	settings.AgentDir = t.TempDir()
	settings.WorkDir = "_work"
	settings.Env = config.Env{"HOME=" + t.TempDir()}
	logOutput := new(bytes.Buffer)
	return &Sandbox{
		Settings: settings,
		Layout:   layout.Resolve(settings, driver.Profile{}, nil, new(config.Diagnostics)),
		Log:      slog.New(slog.NewTextHandler(logOutput, nil)),
	}, logOutput
}

func writeToken(t *testing.T, path string) string {
	t.Helper()
	fixture.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(shortToken), 0o600)))
	return fsutil.RealPath(path)
}

func TestRunAndCheckReportTheSameStateWithoutASandbox(t *testing.T) {
	for name, test := range map[string]struct {
		settings      *config.Settings
		expectedState string
	}{
		"placeholder":       {&config.Settings{IsPlaceholder: true}, ""},
		"single-use secret": {&config.Settings{Secrets: []*config.Secret{{SingleUse: true}}}, ""},
		"trusted jobs":      {&config.Settings{TrustJobs: true, Secrets: []*config.Secret{{}}}, "ONEJOB_TRUST_JOBS is set"},
		"managed identity":  {&config.Settings{}, "any job can authenticate as"},
	} {
		t.Run(name, func(t *testing.T) {
			sandbox, logOutput := newTestSandbox(t, test.settings)
			fixture.Must(t, sandbox.Run(t.Context()))
			results := sandbox.Check(t.Context())
			if test.expectedState == "" {
				if len(results) > 0 || logOutput.Len() > 0 {
					t.Errorf("got results %v and log %q, want neither", results, logOutput)
				}
				return
			}
			if len(results) != 1 || !results[0].IsWarning {
				t.Fatalf("got %v, want one warning", results)
			}
			fixture.AssertContains(t, results[0].Text, test.expectedState)
			fixture.AssertContains(t, logOutput.String(), "msg=secrets", results[0].Text)
		})
	}
}

func TestHideSecretsRejectsAReadableFileIfJobsHaveSudo(t *testing.T) {
	path := writeToken(t, t.TempDir()+"/token")
	sandbox, _ := newTestSandbox(t, &config.Settings{Secrets: []*config.Secret{{Source: "ONEJOB_TOKEN_FILE", File: path}}})
	sandbox.sudo = new(privilege.Sudo)
	_, err := sandbox.hideSecrets()
	if err == nil {
		t.Fatal("got no error")
	}
	cause, fix := hint.Split(err)
	fixture.AssertContains(t, cause, "ONEJOB_TOKEN_FILE: a job could read it from "+path, "jobs have sudo")
	fixture.AssertContains(t, fix, "as a variable", "ONEJOB_TRUST_JOBS=true")
}

func TestHideSecretsWarnsOfAMissingFileAndExplainsWhyJobsAreNotSandboxed(t *testing.T) {
	sandbox, _ := newTestSandbox(t, &config.Settings{Secrets: []*config.Secret{{Source: "ONEJOB_TOKEN_FILE", File: t.TempDir() + "/missing"}}})
	sandbox.sudo = new(privilege.Sudo)
	state, err := sandbox.hideSecrets()
	fixture.Must(t, err)
	fixture.AssertContains(t, state, "HEALTHCHECK", "is off because jobs have sudo")
	if warnings := sandbox.diagnostics.Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].Error(), "cannot be read yet") {
		t.Errorf("got warnings %v", warnings)
	}
}

func TestCheckHidableRejectsAHardLinkAndAFileAmongTheJobsFiles(t *testing.T) {
	sandbox, _ := newTestSandbox(t, &config.Settings{})
	linkedPath := writeToken(t, t.TempDir()+"/token")
	fixture.Must(t, os.Link(linkedPath, linkedPath+".link"))
	for path, expected := range map[string]string{
		linkedPath: "has a hard link",
		writeToken(t, sandbox.Layout.WorkDir()+"/nested/token"): sandbox.Layout.WorkDir(),
	} {
		if err := sandbox.checkHidable([]string{path}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, want %q", path, err, expected)
		}
	}
	err := sandbox.checkHidable([]string{"/onejob-test-missing/token"})
	if isRoot := os.Geteuid() == 0; (err != nil) != isRoot {
		t.Errorf("got %v, want an error only if jobs are root", err)
	}
}

func TestDetectMovedFileDistinguishesARenameFromARotation(t *testing.T) {
	for name, test := range map[string]struct {
		modify  func(path string) error
		isMoved bool
	}{
		"unchanged": {func(string) error { return nil }, false},
		"rotated":   {func(path string) error { return fsutil.WriteFileAtomic(path, []byte("new")) }, false},
		"renamed":   {func(path string) error { return os.Rename(path, path+".old") }, true},
		"renamed and replaced": {func(path string) error {
			return errors.Join(os.Rename(path, path+".old"), os.WriteFile(path, nil, 0o600))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			sandbox, _ := newTestSandbox(t, &config.Settings{Repeat: true})
			secret := &config.Secret{File: writeToken(t, t.TempDir()+"/token")}
			if sandbox.detectMovedFile(secret) {
				t.Error("the first run detected a move")
			}
			fixture.Must(t, test.modify(secret.File))
			if got := sandbox.detectMovedFile(secret); got != test.isMoved {
				t.Errorf("got %t, want %t", got, test.isMoved)
			}
		})
	}
}

// runInDomain calls fn on a new thread in domain. The thread exits afterwards.
func runInDomain(t *testing.T, domain *landlockDomain, fn func()) {
	t.Helper()
	if queryLandlockABI() < minABIForRename {
		fixture.SkipUnsupported(t, "the kernel has no Landlock ABI 2")
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := domain.restrictThread()
		if err == nil {
			fn()
		}
		result <- err
	}()
	fixture.Must(t, <-result)
}

func TestDomainHidesOnlyTheSecretAndItsOtherVersions(t *testing.T) {
	dir := t.TempDir()
	secretPath := writeToken(t, dir+"/..2027_01/token")
	rotatedPath := writeToken(t, dir+"/..2027_02/token")
	siblingPath := writeToken(t, dir+"/other/file")
	fixture.Must(t, os.Symlink(secretPath, dir+"/link"))
	runInDomain(t, &landlockDomain{hiddenFiles: []string{secretPath}}, func() {
		for path, expected := range map[string]bool{secretPath: true, rotatedPath: true, dir + "/link": true, siblingPath: false} {
			if got := (exposure{path: path}).isBlocked(); got != expected {
				t.Errorf("%s: got blocked %t, want %t", path, got, expected)
			}
		}
		if err := os.Link(secretPath, dir+"/other/hard-link"); err == nil {
			t.Error("the secret was linked into a readable directory")
		}
	})
	if _, err := os.ReadFile(secretPath); errors.Is(err, fs.ErrPermission) {
		t.Error("a thread outside the domain cannot read the secret")
	}
}

func TestDomainAllowsARenameBetweenDirectories(t *testing.T) {
	sourcePath, targetDir := writeToken(t, t.TempDir()+"/file"), t.TempDir()
	runInDomain(t, &landlockDomain{}, func() {
		if err := os.Rename(sourcePath, targetDir+"/file"); err != nil {
			t.Error(err)
		}
	})
}

func TestListAncestorDirsListsEachOnce(t *testing.T) {
	got := listAncestorDirs([]string{"/run/secrets/token", "/run/key"})
	if expected := []string{"/run/secrets", "/run", "/"}; !slices.Equal(got, expected) {
		t.Errorf("got %v, want %v", got, expected)
	}
}

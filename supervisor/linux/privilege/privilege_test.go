package privilege

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/proc"
	"onejob/test/harness/fixture"
)

const jobUID = 1500

var getSharedReaper = sync.OnceValues(proc.NewReaper)

func newJobUser(t *testing.T) *User {
	t.Helper()
	fixture.RequireSecondUser(t)
	return &User{credential: &syscall.Credential{Uid: jobUID, Gid: jobUID, Groups: []uint32{1600}}}
}

// createPublicDir returns a temporary directory that, unlike t.TempDir, every user can enter.
func createPublicDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	fixture.Must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	return dir
}

func writeFile(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	fixture.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode), os.Chmod(path, mode)))
}

// enterEmptyRoot changes the root directory of the test's thread, which exits with the test.
func enterEmptyRoot(t *testing.T) {
	t.Helper()
	fixture.RequireSecondUser(t)
	root := createPublicDir(t)
	hostRoot, err := os.Open("/")
	fixture.Must(t, err)
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		fixture.SkipUnsupported(t, "cannot give a thread its own root directory: "+err.Error())
	}
	fixture.Must(t, errors.Join(unix.Chroot(root), unix.Chdir("/")))
	unix.Umask(0o022)
	t.Cleanup(func() { fixture.Must(t, errors.Join(hostRoot.Chdir(), unix.Chroot("."), hostRoot.Close())) })
}

func TestLookUpUserResolvesNamesAndIDs(t *testing.T) {
	enterEmptyRoot(t)
	writeFile(t, passwdPath, "root:x:0:0::/root:/bin/sh\nrunner:x:1001:121::/home/runner:/bin/sh\nalias:x:1001:121::/home/alias:/bin/sh\n", 0o644)
	writeFile(t, groupPath, "runner:x:121:\ndocker:x:999:runner\nstaff:x:50:\n", 0o644)
	for spec, expected := range map[string]string{
		"runner":       "runner /home/runner 1001:121 [999 121]",
		"1001":         "runner /home/runner 1001:121 [999 121]",
		"alias":        "alias /home/alias 1001:121 [121]",
		"runner:staff": "runner /home/runner 1001:50 [999 121]",
		"runner:77":    "runner /home/runner 1001:77 [999 121]",
		"runner:":      "runner /home/runner 1001:121 [999 121]",
		"1500":         "1500  1500:1500 []",
		"1500:docker":  "1500  1500:999 []",
		"nobody":       `there is no user "nobody"`,
		":staff":       `there is no user ""`,
		"-1":           `there is no user "-1"`,
		"4294967296":   `there is no user "4294967296"`,
		"runner:wheel": `there is no group "wheel"`,
	} {
		user, err := lookUpUser(spec)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s %s %d:%d %v", user.Name, user.HomeDir, user.UID(), user.GID(), user.credential.Groups)
		}
		if !strings.HasPrefix(got, expected) {
			t.Errorf("%q: got %q, want %q", spec, got, expected)
		}
	}
}

func TestResolveUserDoesNotSwitchToTheCurrentUID(t *testing.T) {
	for _, spec := range []string{"", fmt.Sprint(os.Geteuid())} {
		if user, err := ResolveUser(spec); err != nil || user.IsSeparate() || user.ResolveCredential() != nil {
			t.Errorf("%q: got %+v, %v", spec, user, err)
		}
	}
}

func TestResolveCredentialAddsTheSocketGroupUnlessAJobLinkedIt(t *testing.T) {
	user, dir := newJobUser(t), createPublicDir(t)
	writeFile(t, dir+"/socket", "", 0o660)
	fixture.Must(t, errors.Join(os.Chown(dir+"/socket", 0, 999), os.Symlink("socket", dir+"/link"), os.Lchown(dir+"/link", jobUID, jobUID)))
	for name, expected := range map[string][]uint32{"socket": {999, 1600}, "link": {1600}, "missing": {1600}} {
		user.DockerSocket = filepath.Join(dir, name)
		if got := user.ResolveCredential().Groups; !slices.Equal(got, expected) {
			t.Errorf("%s: got groups %v, want %v", name, got, expected)
		}
	}
}

func formatThreadIDs() string {
	groups, _ := unix.Getgroups()
	return fmt.Sprint(os.Getuid(), os.Geteuid(), os.Getgid(), os.Getegid(), groups)
}

func TestImpersonateSwitchesOnlyTheCallingThreadAndRestoresIt(t *testing.T) {
	user := newJobUser(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	originalIDs := formatThreadIDs()
	for expected, impersonate := range map[string]func(func()){
		"1500 1500 1500 1500 [1600]": user.ImpersonateUnchecked,
		"0 1500 1500 1500 [1600]":    user.ImpersonateDuringJob,
	} {
		impersonate(func() {
			if got := formatThreadIDs(); got != expected {
				t.Errorf("got IDs %s, want %s", got, expected)
			}
			otherThreadIDs := make(chan string)
			go func() { otherThreadIDs <- formatThreadIDs() }()
			if got := <-otherThreadIDs; got != originalIDs {
				t.Errorf("another thread has IDs %s, want %s", got, originalIDs)
			}
		})
		if got := formatThreadIDs(); got != originalIDs {
			t.Errorf("afterwards, got IDs %s, want %s", got, originalIDs)
		}
	}
}

func TestOpenFileFollowsAJobsSymlinkOnlyWithTheJobsPermissions(t *testing.T) {
	user, dir := newJobUser(t), createPublicDir(t)
	writeFile(t, dir+"/private", "", 0o600)
	fixture.Must(t, errors.Join(os.Symlink("private", dir+"/root-link"), os.Symlink("private", dir+"/job-link"), os.Lchown(dir+"/job-link", jobUID, jobUID)))
	file, err := user.OpenFile(dir+"/root-link", os.O_WRONLY)
	fixture.Must(t, errors.Join(err, file.Close()))
	if _, err := user.OpenFile(dir+"/job-link", os.O_WRONLY); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v, want a permission error", err)
	}
}

func TestFindTrustedExecutableRejectsWhatAJobCouldReplace(t *testing.T) {
	const tool = "/opt/tools/bin/tool"
	for name, test := range map[string]struct {
		modify    func() error
		isTrusted bool
	}{
		"unmodified":                   {func() error { return nil }, true},
		"owned by a job":               {func() error { return errors.Join(os.Chown(tool, jobUID, 0), os.Chmod(tool, 0o555)) }, false},
		"owned by an unmapped user":    {func() error { return errors.Join(os.Chown(tool, 65534, 65534), os.Chown("/opt", 65534, 65534)) }, true},
		"writable by a job's group":    {func() error { return errors.Join(os.Chown(tool, 0, 1600), os.Chmod(tool, 0o775)) }, false},
		"writable by another group":    {func() error { return errors.Join(os.Chown("/opt", 0, 50), os.Chmod("/opt", 0o775)) }, true},
		"not executable":               {func() error { return os.Chmod(tool, 0o644) }, false},
		"writable directory":           {func() error { return os.Chmod("/opt/tools/bin", 0o777) }, false},
		"ancestor with the sticky bit": {func() error { return os.Chmod("/opt", 0o777|fs.ModeSticky) }, true},
		"ancestor owned by a job":      {func() error { return os.Chown("/opt", jobUID, 0) }, false},
		"writable root":                {func() error { return os.Chmod("/", 0o777) }, false},
		"symlink to a trusted directory": {func() error {
			return errors.Join(os.Rename("/opt/tools/bin", "/opt/bin"), os.Symlink("../bin", "/opt/tools/bin"))
		}, true},
		"symlink to a trusted file": {func() error {
			return errors.Join(os.Rename(tool, "/opt/target"), os.Symlink("../../target", tool))
		}, true},
		"symlink into a writable directory": {func() error {
			return errors.Join(os.Rename(tool, "/shared/target"), os.Symlink("/shared/target", tool))
		}, false},
		"symlink through a writable directory": {func() error {
			return errors.Join(os.Rename(tool, "/opt/target"), os.Symlink("/opt/target", "/shared/link"), os.Symlink("/shared/link", tool))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", "/shared:opt/tools/bin:/opt/tools/bin")
			enterEmptyRoot(t)
			writeFile(t, tool, "", 0o755)
			writeFile(t, "/shared/tool", "", 0o755)
			fixture.Must(t, errors.Join(os.Chmod("/shared", 0o777), test.modify()))
			for _, query := range []string{"tool", tool} {
				path, err := newJobUser(t).FindTrustedExecutable(query)
				if test.isTrusted && path != tool || !test.isTrusted && !errors.Is(err, ErrNotTrusted) {
					t.Errorf("%s: got %q, %v", query, path, err)
				}
			}
		})
	}
}

func TestDetectSudoAssumesThatAnUntrustedSudoGrantsSomething(t *testing.T) {
	user := newJobUser(t)
	enterEmptyRoot(t)
	if sudo := user.DetectSudo(nil); sudo != nil {
		t.Errorf("without sudo, got %+v", sudo)
	}
	writeFile(t, "/usr/bin/sudo", "", 0o755)
	fixture.Must(t, os.Chmod("/usr", 0o777))
	if user.DetectSudo(nil) == nil || user.CanBecomeRoot(nil) {
		t.Error("an untrusted sudo must count as one that needs a password")
	}
}

func runShell(ctx context.Context, t *testing.T, user *User, script string) (string, error) {
	t.Helper()
	reaper, err := getSharedReaper()
	fixture.Must(t, err)
	stdout, err := user.runTrusted(ctx, reaper, user.ResolveCredential(), "sh", "-c", script)
	if errors.Is(err, ErrNotTrusted) {
		fixture.SkipUnsupported(t, err.Error())
	}
	return string(stdout), err
}

func TestRunPassesNeitherVariablesNorUntrustedDirectories(t *testing.T) {
	user, dir := newJobUser(t), createPublicDir(t)
	writeFile(t, dir+"/sh", "#!/bin/sh\necho replaced\n", 0o755)
	fixture.Must(t, os.Chmod(dir, 0o777))
	t.Setenv("PATH", dir)
	t.Setenv("INHERITED", "value")
	stdout, err := runShell(t.Context(), t, user, `echo "uid=$(id -u) inherited=$INHERITED path=$PATH"`)
	if err != nil || !strings.HasPrefix(stdout, "uid=1500 inherited= path=/") || strings.Contains(stdout, dir) {
		t.Errorf("got %q, %v", stdout, err)
	}
}

func TestRunQuotesOnlyTheLastLineOfStderr(t *testing.T) {
	stdout, err := runShell(t.Context(), t, new(User), "echo first >&2; echo cause >&2; echo data; exit 3")
	if _, isExitError := errors.AsType[*ExitError](err); !isExitError || err.Error() != "sh failed with exit code 3: cause" || stdout != "data\n" {
		t.Errorf("got %q, %v", stdout, err)
	}
}

func TestRunReturnsWhileADaemonKeepsItsOutputOpen(t *testing.T) {
	stdout, err := runShell(t.Context(), t, new(User), "sleep 600 & echo $!")
	var pid int
	if _, scanErr := fmt.Sscan(stdout, &pid); err != nil || scanErr != nil {
		t.Fatalf("got %q, %v", stdout, err)
	}
	fixture.Must(t, syscall.Kill(pid, syscall.SIGKILL))
}

func TestRunKillsTheCommandWhenTheContextIsCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := runShell(ctx, t, new(User), "sleep 600"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	reaper, _ := getSharedReaper()
	fixture.Must(t, reaper.WaitChildless(t.Context()))
}

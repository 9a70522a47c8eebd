package setup

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestHooksRunBeforeRegisteringAndAfterRemoving(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		before, after := r.NewJobBarrier(), r.NewJobBarrier()
		id := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start(
			"ONEJOB_BEFORE_HOOK="+r.WriteScript("before", "env\n"+before.Script()),
			"ONEJOB_AFTER_HOOK="+r.WriteScript("after", `env; echo "$ONEJOB_REPORT" >"$HOME/seen"`+"\n"+after.Script()+"\nexit 3"))
		before.WaitUntilReached()
		if got := r.Service.Calls(); len(got) != 0 {
			t.Errorf("calls before the first hook ended: %+v", got)
		}
		before.Release()
		after.WaitUntilReached()
		r.AssertJobResult(id, sim.Succeeded)
		r.AssertPool()
		after.Release()
		c.AssertExit(0)

		var report harness.Report
		seen, err := os.ReadFile(filepath.Join(r.Agent.Home, "seen"))
		fixture.Must(t, err)
		fixture.Must(t, json.Unmarshal(seen, &report))
		if report.Outcome != "completed" || report.Registration != "removed" {
			t.Errorf("the last hook saw %s", seen)
		}
		fixture.AssertContains(t, c.Output(), "ONEJOB_OUTCOME=completed", "ONEJOB_EXIT_CODE=0")
		fixture.AssertNotContains(t, c.Output(), r.Service.Token())
	})
}

func TestAFirstHookThatFailsRegistersNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ script, limit, want string }{
		"exits": {"echo no licence >&2; exit 3", "1m", "no licence"},
		"hangs": {"trap '' TERM INT; sleep 600", "300ms", "ONEJOB_HOOK_TIMEOUT"},
	} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			c := r.Start("ONEJOB_BEFORE_HOOK="+r.WriteScript("hook", test.script), "ONEJOB_HOOK_TIMEOUT="+test.limit)
			c.AssertStartFails(64, "ONEJOB_BEFORE_HOOK", test.want)
		})
	}
}

func TestALastHookThatHangsIsKilledAndChangesNoExitCode(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c, _ := r.RunJobWithLog(r.NewSpec("ONEJOB_AFTER_HOOK="+r.WriteScript("hook", "sleep 600"), "ONEJOB_HOOK_TIMEOUT=300ms"), "true")
	fixture.AssertContains(t, c.Output(), "ONEJOB_HOOK_TIMEOUT")
}

func TestAStopDuringTheFirstHookRegistersNothing(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	latch := r.NewJobBarrier()
	c := r.Start("ONEJOB_BEFORE_HOOK=" + r.WriteScript("hook", latch.Script()))
	latch.WaitUntilReached()
	c.Signal(syscall.SIGTERM)
	c.AssertStartFails(0)
}

func TestTheFirstHookMayWriteTheTokenFile(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		dir := r.SecretsDir()
		hook := r.WriteScript("hook", "mkdir -p "+dir+"; echo "+r.Service.Token()+" >"+dir+"/token")
		r.RunJobWithLog(r.NewSpec("ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+dir+"/token", "ONEJOB_BEFORE_HOOK="+hook), "test -f "+dir+"/token && ! cat "+dir+"/token")
	})
}

// listenAsDocker makes a socket that stands in for an engine's.
func listenAsDocker(t *testing.T, path string) {
	socket, err := net.Listen("unix", path)
	fixture.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() { _ = http.Serve(socket, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
}

// withoutDockerClient leaves only a shell on the PATH, so that onejob tries the socket itself.
func withoutDockerClient(t *testing.T, r *fixture.Fixture) []string {
	r.RequireFakeAgent()
	for _, name := range []string{"sh", "bash"} {
		if path, err := exec.LookPath(name); err == nil {
			fixture.Must(t, os.Symlink(path, filepath.Join(r.Agent.Home, name)))
		}
	}
	return []string{"PATH=" + r.Agent.Home, "DOCKER_HOST=unix://" + r.Agent.Home + "/docker.sock"}
}

func TestRegistrationWaitsForDocker(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start(append(withoutDockerClient(t, r), "ONEJOB_DOCKER_WAIT=5m")...)
	c.WaitForLine("waiting for Docker")
	r.AssertPool()
	listenAsDocker(t, r.Agent.Home+"/docker.sock")
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
	fixture.AssertNotContains(t, fixture.GetWarnings(c), "Docker")
}

func TestADockerThatNeverComesIsGivenUpOn(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c, _ := r.RunJobWithLog(r.NewSpec(append(withoutDockerClient(t, r), "ONEJOB_DOCKER_WAIT=300ms")...), "true")
	fixture.AssertContains(t, fixture.GetWarnings(c), "continuing without Docker")
}

func TestRootIsRefusedUnlessAllowed(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		spec := r.NewSpec()
		spec.AsRoot = true
		r.Run(spec).AssertStartFails(64, "would run as root", "_ALLOW_RUNASROOT=1")
	})
}

// asBuilder starts as root in an image with the user "builder", whose home is given.
func asBuilder(t *testing.T, r *fixture.Fixture, home string, env ...string) harness.Spec {
	fixture.RequireSecondUser(t)
	r.RequireFakeAgent()
	spec := r.NewSpec(append([]string{"ONEJOB_USER=builder", "DOCKER_HOST=unix://" + r.Agent.Home + "/docker.sock"}, env...)...)
	spec.AsRoot = true
	spec.Mounts = []harness.Mount{
		harness.Bind(r.WriteFile("passwd", "root:x:0:0::/root:/bin/sh\nbuilder:x:1500:1600::"+home+":/bin/sh\n"), "/etc/passwd"),
		harness.Bind(r.WriteFile("group", "root:x:0:\nbuilder:x:1600:\ncache:x:1700:builder\n"), "/etc/group"),
	}
	return spec
}

func TestTheAgentRunsAsTheGivenUserWithItsHomeAndGroups(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		home, socket, token := r.Agent.Home+"/builder", r.Agent.Home+"/docker.sock", r.WriteFile("token", r.Service.Token())
		spec := asBuilder(t, r, home, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+token, r.TrustSimulator())
		fixture.Must(t, os.Chmod(r.Agent.Dir, 0o755))
		fixture.Must(t, os.Chmod(token, 0o600))
		fixture.Must(t, os.Mkdir(home, 0o700))
		fixture.Must(t, os.Chown(home, 1500, 1600))
		listenAsDocker(t, socket)
		fixture.Must(t, os.Chown(socket, 0, 1800))
		fixture.Must(t, os.Chmod(socket, 0o660))

		_, log := r.RunJobWithLog(spec, fmt.Sprintf(`echo "$(id -u) $(id -G) $USER $HOME"
[ -w %s ] && [ -w "$HOME" ] && [ -r "$SSL_CERT_FILE" ] && [ ! -r %s ]`, socket, token))
		fixture.AssertContains(t, log, "1500 1600 1700 1800 builder "+home)
	})
}

func TestTheGivenUserMayUpdateTheAgentsFilesButGetsNoSecretAmongThem(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	spec := asBuilder(t, r, r.Agent.Home)
	script, secret := r.WriteFile("../agent/run.sh", "old"), r.WriteFile("../agent/token", "secret")
	fixture.Must(t, os.Chmod(script, 0o755))
	fixture.Must(t, os.Chmod(secret, 0o600))
	r.RunJobWithLog(spec, fmt.Sprintf("[ -w %s ] && [ ! -r %s ]", script, secret))
}

func TestAUserWhoseHomeIsRootsGetsOneThatItCanWrite(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RunJobWithLog(asBuilder(t, r, filepath.Dir(r.Agent.Home)), `[ -w "$HOME" ]`)
}

func TestAUserThatCannotBeHadIsRefused(t *testing.T) {
	t.Parallel()
	for user, want := range map[string]string{"no-such-user": "there is no user", "1500": "only root can change"} {
		fixture.RunSubtest(t, user, sim.PlatformGitHub, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) { r.Start("ONEJOB_USER="+user).AssertStartFails(64, want) })
	}
}

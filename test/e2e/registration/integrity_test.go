package registration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/config"
	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// forEachConfigurePlatform runs scenario on an overlay, with the settings for which "configure" receives the credential.
func forEachConfigurePlatform(t *testing.T, imageScript string, scenario func(*testing.T, *fixture.Overlay, []string)) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		env := []string{noRollback}
		if r.IsGitHub() {
			env = append(env, "ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN="+r.GitHub().IssueRegistrationToken())
		}
		if r.Agent.IsReal {
			proxyEnv, stop := r.GitHub().StartDefaultPortProxy()
			t.Cleanup(stop)
			env = append(env, proxyEnv...)
		}
		scenario(t, r.NewOverlay(imageScript), env)
	})
}

func TestConfigureSeesNoFileThatAJobWrote(t *testing.T) {
	const caStore = ".dotnet/corefx/cryptography/x509stores/root"
	const addressCache = `.config/Microsoft\VisualStudio Services`
	forEachConfigurePlatform(t, "echo image >agent/.proxybypass", func(t *testing.T, l *fixture.Overlay, env []string) {
		env = append(env, "XDG_CONFIG_HOME=/home/user/.config")
		l.RunJob(l.NewSpec(env...), `echo A=job >/agent/.env; touch /agent/.unknown /agent/license.html; cd; mkdir -p `+caStore+` '`+addressCache+`'`)

		barrier := l.Service.BlockRequest(sim.OpRegister, sim.Before)
		c := l.Run(l.NewSpec(env...))
		l.WaitForBlockedRequest(barrier)
		processDir := fmt.Sprint("/proc/", c.WaitForProcess(l.Agent.ListenerName()).PID)
		processEnv := config.Env(strings.Split(fixture.ReadFile(t, processDir+"/environ"), "\x00"))
		rootDir, homeDir := processDir+"/cwd", c.ToHostPath(processEnv.Get("HOME"))
		for path, isExpected := range map[string]bool{
			rootDir + "/.proxybypass": true, rootDir + "/license.html": true, homeDir + "/.config": true,
			rootDir + "/.env": false, rootDir + "/.unknown": false, homeDir + "/" + caStore: false, homeDir + "/" + addressCache: false,
		} {
			if _, err := os.Lstat(path); (err == nil) != isExpected {
				t.Errorf("%s: got the error %v, want existence to be %t", path, err, isExpected)
			}
		}
		if dir := processEnv.Get("XDG_CONFIG_HOME"); dir != "" {
			t.Errorf("configure has XDG_CONFIG_HOME=%s", dir)
		}
		if path := processEnv.Get("PATH"); !strings.HasPrefix(path, "/usr/bin:/bin:") {
			t.Errorf("configure has PATH=%s, want the system's directories first", path)
		}
		barrier.Release()

		c.WaitForPhase("idle")
		c.AssertLog(msgExcluded, fixture.Attrs{"paths": "/agent/.env"})
		if temporary, _ := filepath.Glob(c.ToHostPath("/agent/.onejob-root")); len(temporary) > 0 {
			t.Errorf("%s was not removed", temporary)
		}
		l.StopAndAssertEmptyPool(c) // on GitHub, "remove" is isolated too
	})
}

func TestAgentsOwnFilesCauseNoWarning(t *testing.T) {
	forEachConfigurePlatform(t, ":", func(_ *testing.T, l *fixture.Overlay, env []string) {
		const writeAddressCaches = `cd; mkdir -p '.config/Microsoft\VisualStudio Services' .config/GitHub/ActionsService; date | tee .config/*/* 2>/dev/null || true`
		for range 2 {
			c := l.RunJob(l.NewSpec(env...), writeAddressCaches)
			c.AssertNoLog(msgExcluded)
			c.AssertNoLog(msgReinstall)
		}
	})
}

func TestIsolatedConfigureStoresProxyPassword(t *testing.T) {
	l := fixture.NewParallel(t, sim.PlatformAzure).NewOverlay(":")
	for range 2 {
		l.RunJob(l.NewSpec("http_proxy=http://me:secret@127.0.0.1:1", "no_proxy=127.0.0.1"), "grep secret /agent/.proxycredentials && test ! -e /agent/.proxy")
	}
}

func TestIsolatedConfigureRunsAsSeparateUser(t *testing.T) {
	fixture.RequireSecondUser(t)
	l := fixture.NewParallel(t, sim.PlatformAzure).NewOverlay(":")
	spec := l.NewSpec("ONEJOB_USER=1500")
	spec.AsRoot = true
	for range 2 {
		l.RunJob(spec, `test "$(stat -c '%u %a' /agent/.credentials_rsaparams)" = "1500 600"`).AssertNoLog(msgReinstall)
	}
}

func TestDownloadedAgentIsDownloadedAtMostOnceMore(t *testing.T) {
	forEachConfigurePlatform(t, "rm -r agent/bin", func(t *testing.T, l *fixture.Overlay, env []string) {
		l.RequireFakeAgent()
		env = append(publishAgent(l.Fixture), env...)
		for _, downloadCount := range []int{1, 1, 0} {
			assertLogCount(t, l.RunJob(l.NewSpec(env...), "true"), msgDownload, downloadCount)
		}
		l.RunJob(l.NewSpec(append(env, "ONEJOB_TRUST_JOBS=true")...), "true").AssertNoLog(msgReinstall)
		asRoot := l.NewSpec(append(env, "RUNNER_ALLOW_RUNASROOT=1", "AGENT_ALLOW_RUNASROOT=1")...)
		asRoot.AsRoot = true
		l.RunJob(asRoot, "true").AssertNoLog(msgReinstall)
	})
}

// newSelfUpdatedOverlay returns a stopped container whose agent has updated itself and has run no job.
func newSelfUpdatedOverlay(t *testing.T, env ...string) *fixture.Overlay {
	l := fixture.NewParallel(t, sim.PlatformAzure).NewOverlay(":")
	update := behavior.EnvVariable + "=" + behavior.Encode(behavior.UpdateAt(behavior.Listening, 0).LimitToLaunches(1))
	c := l.Run(l.NewSpec(append(env, update)...))
	c.WaitForPhase("update")
	l.WaitUntil("the updated agent's session", func() bool { return l.Service.Counters().Listener[sim.OpSession] == 2 })
	l.StopAndAssertEmptyPool(c)
	return l
}

func TestSelfUpdatedAgentIsDownloadedOnce(t *testing.T) {
	l := newSelfUpdatedOverlay(t)
	publishAgent(l.Fixture) // with no setting, the service names the package
	for _, downloadCount := range []int{1, 0, 0} {
		assertLogCount(t, l.RunJob(l.NewSpec(), "true"), msgDownload, downloadCount)
	}
	// A modified archive fails its checksum.
	l.RunJob(l.NewSpec(noRollback), "echo job >>/agent/.onejob-package")
	assertLogCount(t, l.RunJob(l.NewSpec(noRollback), "true"), msgDownload, 1)
}

func TestFailedDownloadAfterSelfUpdateBlamesNoJob(t *testing.T) {
	t.Parallel()
	for exitCode, effect := range map[int]sim.Effect{64: sim.RespondStatus(http.StatusNotFound), 69: sim.Throttle(http.StatusTooManyRequests, time.Hour)} {
		t.Run(fmt.Sprint("exit code ", exitCode), func(t *testing.T) {
			l := newSelfUpdatedOverlay(t)
			env := publishAgent(l.Fixture)
			l.Service.InjectFault(sim.Fault{On: sim.OpDownload, Do: effect})
			c := l.Run(l.NewSpec(env...))
			c.AssertExit(exitCode)
			line := c.WaitForLine("as after a self-update").Text
			fixture.AssertContains(t, line, "cannot download")
			fixture.AssertNotContains(t, line, " job")
		})
	}
}

func TestAPIKeepsSelfUpdatedAgent(t *testing.T) {
	l := newSelfUpdatedOverlay(t, useAPI)
	// The fake update has no manifest, unlike a real package.
	l.RunShell(l.NewSpec(), "cp /agent/bin.5.277.0/*.deps.json /agent/bin/")
	l.RunJob(l.NewSpec(useAPI), "test -L /agent/bin").AssertNoLog(msgReinstall)
	assertNoConfigure(l.Fixture)
}

// wrapListener replaces the listener with a script that records its environment, runs extraCommand and exits with 1.
func wrapListener(extraCommand string) string {
	return `cd /agent/bin; rm Agent.Listener; printf '#!/bin/sh\nenv >>/fixture/recorded\n%s\nexit 1\n' '` + extraCommand + `' >Agent.Listener; chmod 755 Agent.Listener`
}

func TestFallbackVerifiesAgentFirst(t *testing.T) {
	t.Parallel()
	for name, response := range map[string]sim.APIRegistrationResponse{"service rejects": sim.APIBadRequest, "listener rejects": sim.APIAccepted} {
		fixture.RunSubtest(t, name, sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			l := r.NewOverlay(":")
			env := append(publishAgent(r), useAPI, noRollback)
			l.RunJob(l.NewSpec(env...), wrapListener(""))
			setAPIResponse(r, response)
			c := l.RunJob(l.NewSpec(env...), "true")
			assertLogCount(t, c, msgFallback, 1)
			assertLogCount(t, c, msgReinstall, 1)
			recorded, _ := os.ReadFile(r.Agent.Home + "/recorded") // missing if the script never ran
			r.AssertNoSecret(string(recorded))
			r.AssertPool()
		})
	}
}

func TestFallbackVerifiesAgentOfEarlierIteration(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	l := r.NewOverlay(":")
	c := l.Run(l.NewSpec(append(publishAgent(r), useAPI, noRollback, "ONEJOB_REPEAT=true")...))
	r.RunNextJob("touch /agent/bin/library")
	c.WaitForNthPhase("idle", 2)
	c.AssertNoLog(msgReinstall)
	setAPIResponse(r, sim.APIBadRequest)
	r.RunNextJob("true")
	c.AssertLog(msgReinstall, fixture.Attrs{"path": "/agent/bin"})
	c.WaitForNthPhase("idle", 3)
	r.StopAndAssertEmptyPool(c)
}

func TestFallbackIsRejectedWhileModifiedListenersProcessRuns(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	l := r.NewOverlay(":")
	env := append(publishAgent(r), useAPI, noRollback)
	l.RunJob(l.NewSpec(env...), wrapListener("setsid sleep 600 & sleep 0.2"))
	c := l.Run(l.NewSpec(env...))
	c.AssertExit(64)
	fixture.AssertContains(t, c.WaitForLine("configure does not receive the credential").Text, "ONEJOB_AZURE_REGISTRATION=configure")
	assertNoConfigure(r)
	r.AssertPool()
}

func TestFallbackDiscardsModifiedListenersCAs(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	l := r.NewOverlay(":")
	r.WriteFile("ca.pem", string(sim.CAPEM()))
	env := append(publishAgent(r), useAPI, noRollback, "ONEJOB_CA_FILE=/fixture/ca.pem")
	l.RunJob(l.NewSpec(env...), wrapListener(`echo untrusted-ca >>"$SSL_CERT_FILE"`))
	c := l.RunJob(l.NewSpec(env...), `grep -q CERTIFICATE "$SSL_CERT_FILE" && ! grep untrusted-ca "$SSL_CERT_FILE"`)
	assertLogCount(t, c, msgFallback, 1)
}

// Package secrets tests that no job gets the credential, and that jobs lose nothing by it.
package secrets

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
)

func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

const trustJobs = "ONEJOB_TRUST_JOBS=true"

// forEachPlatform is fixture.ForEachPlatform on a kernel with every Landlock feature that onejob uses.
func forEachPlatform(t *testing.T, scenario func(*testing.T, *fixture.Fixture)) {
	if version, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); int(version) < 6 {
		fixture.SkipUnsupported(t, "the sandbox is tested on Linux 6.12 or later, with Landlock on")
	}
	fixture.ForEachPlatform(t, scenario)
}

// wrapInShell starts onejob, as "$@", from a shell script that is PID 1.
func wrapInShell(script string, spec harness.Spec) harness.Spec {
	spec.Command = append([]string{"/bin/sh", "-c", script, "sh"}, spec.Command...)
	return spec
}

const initScript = `"$@"; exit`

func newTokenFileSpec(r *fixture.Fixture, path string, env ...string) harness.Spec {
	return r.NewSpec(append([]string{"ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE=" + path}, env...)...)
}

// runJobForLog runs a script that must succeed, as the container's one job.
func runJobForLog(r *fixture.Fixture, spec harness.Spec, script string) string {
	r.T.Helper()
	_, log := r.RunJobWithLog(spec, script)
	return log
}

// assertCheckAndStartFail checks that a start and onejob check fail with the same message.
func assertCheckAndStartFail(r *fixture.Fixture, spec harness.Spec, phrases ...string) {
	r.T.Helper()
	phrases = append(phrases, trustJobs)
	started := r.Run(spec)
	started.AssertStartFails(64, phrases...)
	check := r.Run(spec.WithArgs("check"))
	check.AssertExit(64)
	fixture.AssertContains(r.T, check.Output(), append(phrases, "FAIL  secrets")...)
	fixture.AssertNotContains(r.T, started.Output()+check.Output(), r.Service.Token())
}

// withRootOwnedScript makes the container's root the owner of a script in /usr/local/bin, and runs jobs as another user.
func withRootOwnedScript(r *fixture.Fixture, spec harness.Spec, name, script string) harness.Spec {
	fixture.RequireSecondUser(r.T)
	r.RequireFakeAgent()
	bin := filepath.Join(filepath.Dir(r.Agent.Home), "bin")
	fixture.Must(r.T, os.MkdirAll(bin, 0o755))
	r.WriteScript("../bin/"+name, script)
	spec.AsRoot, spec.Mounts = true, append(spec.Mounts, harness.Bind(bin, "/usr/local/bin"))
	spec.Env = append(spec.Env, "ONEJOB_USER=1500")
	return spec
}

// asRoot runs onejob and its jobs as the container's root.
func asRoot(spec harness.Spec) harness.Spec {
	spec.AsRoot, spec.Env = true, append(spec.Env, "RUNNER_ALLOW_RUNASROOT=1", "AGENT_ALLOW_RUNASROOT=1")
	return spec
}

func stopAndAssertSuccess(c *fixture.Container) {
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
}

// assertWarning checks that a start and onejob check both succeed with the same warning.
func assertWarning(r *fixture.Fixture, spec harness.Spec, phrases ...string) {
	r.T.Helper()
	fixture.AssertContains(r.T, r.RunJob(spec, "true").WaitForLine(phrases[0]).Text, append(phrases, "WARN")...)
	check := r.Run(spec.WithArgs("check"))
	check.AssertExit(0)
	fixture.AssertContains(r.T, check.WaitForLine(phrases[0]).Text, append(phrases, "warn  secrets")...)
}

package secrets

import (
	"os"
	"os/exec"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// What sudo 1.9 answers to a user who has a rule with a password, and to one who has no rule.
const (
	wantsPassword = `echo "sudo: a password is required" >&2; exit 1`
	hasNoRule     = `[ "$2" != -v ] || { echo "Sorry, user runner may not run sudo on host." >&2; exit 1; }; ` + wantsPassword
)

// untilAsleep waits for the daemon's exec.
const untilAsleep = "until grep -qsx sleep /proc/[0-9]*/comm; do :; done; "

const daemon = `sleep 600 & ` + untilAsleep + `exec "$@"`

const toUser = "setpriv --reuid 1500 --regid 1500 --clear-groups "

// dropped starts onejob from root's script, with a sudo that runs its own script first and then the command.
func dropped(r *fixture.Fixture, script, sudo string) harness.Spec {
	setpriv := r.Agent.Home + "/../bin/become"
	spec := withRootOwnedScript(r, r.NewSpec(), "sudo", sudo+`
shift; uid=0; case $1 in -l) exit;; -u) uid=${2#?}; shift 2;; esac
exec /usr/local/bin/become --reuid $uid --regid $uid --clear-groups "$@"`)
	fixture.Must(r.T, exec.Command("install", "--mode=4755", "/usr/bin/setpriv", setpriv).Run())
	fixture.Must(r.T, os.Chmod(r.Agent.Home, 0o777))
	spec.Env = append(spec.Env, "ONEJOB_USER")
	return wrapInShell("chown -R 1500 "+r.Agent.Dir+"; "+script, spec)
}

func TestADaemonThatWasStartedBeforeIsLookedAt(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		assertCheckAndStartFail(r, withRootOwnedScript(r, wrapInShell(daemon, r.NewSpec()), "sudo", "exit 0"), "the environment of sleep", "in ONEJOB_BEFORE_HOOK", "jobs have sudo")
		hook := "ONEJOB_BEFORE_HOOK=" + r.WriteScript("hook", "sleep 600 >/dev/null 2>&1 &")
		runJobForLog(r, withRootOwnedScript(r, r.NewSpec(hook), "sudo", "exit 0"), "true")
	})
}

func TestASandboxedJobCannotReadSuchADaemon(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		fixture.AssertNotContains(t, runJobForLog(r, wrapInShell(daemon, r.NewSpec()), readProcesses), r.Service.Token())
	})
}

func TestADaemonThatAnInitAdoptedIsLookedAt(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	script := `sh -c 'export ONEJOB_TOKEN=$(cat ` + r.WriteFile("token", r.Service.Token()) + `); (setsid sleep 600 &); ` + untilAsleep + `exec "$@"' sh "$@"; exit`
	assertCheckAndStartFail(r, withRootOwnedScript(r, wrapInShell(script, r.NewSpec("ONEJOB_TOKEN")), "sudo", "exit 0"), "the environment of sleep", "in ONEJOB_BEFORE_HOOK")
}

func TestWhatOnlySudoCanReadIsRefusedIfItReallyCan(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	assertCheckAndStartFail(r, dropped(r, toUser+initScript, ""), "the environment of sh (PID 1)", "drop --init")
	assertCheckAndStartFail(r, dropped(r, `setpriv --reuid 1600 --regid 1600 --clear-groups sleep 600 & `+untilAsleep+`exec `+toUser+`"$@"`, ""), "the environment of sleep")
	runJobForLog(r, dropped(r, toUser+initScript, `[ "$2" = -l ] || exit 1`), "true") // it allows other commands only

	fetched := dropped(r, "ONEJOB_TOKEN=$(cat "+r.WriteFile("token", r.Service.Token())+") "+toUser+initScript, "")
	fetched.Env = append(fetched.Env, "ONEJOB_TOKEN")
	log := runJobForLog(r, fetched, "/usr/local/bin/sudo -n cat /proc/1/environ")
	fixture.AssertContains(t, log, "PATH=")
	fixture.AssertNotContains(t, log, r.Service.Token())
}

func TestJobsWhoseSudoWantsAPasswordAreNotSandboxed(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const printNoNewPrivs = "grep NoNewPrivs /proc/self/status"
		assertCheckAndStartFail(r, withRootOwnedScript(r, wrapInShell(initScript, r.NewSpec()), "sudo", wantsPassword), "the environment of sh (PID 1)", "jobs have sudo")
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, r.NewSpec(), "sudo", wantsPassword), printNoNewPrivs), "NoNewPrivs:\t0")
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, r.NewSpec(), "sudo", hasNoRule), printNoNewPrivs), "NoNewPrivs:\t1")
		for _, doas := range []string{`echo "doas: Authentication required" >&2; exit 1`, `/usr/bin/printenv PATH`} {
			fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, r.NewSpec(), "doas", doas), printNoNewPrivs), "NoNewPrivs:\t0")
		}
	})
}

func TestWhatOnlyAPasswordCouldReadIsWarnedOf(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	assertWarning(r, dropped(r, toUser+initScript, wantsPassword), "may be able to read it from the environment of sh (PID 1)", "drop --init")
}

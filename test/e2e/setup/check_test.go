package setup

import (
	"os"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestCheckShowsEachSettingsSourceAndRegistersNothing(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.Run(r.NewSpec("RUNNER_NAME=peer", "AZP_AGENT_NAME=peer", "ONEJOB_IDLE_TIMEOUT=1m").WithArgs("check", "--idle-timeout", "5m"))
		c.AssertExit(0)
		fixture.AssertContains(t, strings.Join(strings.Fields(c.Output()), " "),
			"ONEJOB_IDLE_TIMEOUT 5m (--idle-timeout)", "ONEJOB_TOKEN (secret) (ONEJOB_TOKEN)", "ONEJOB_NAME peer (", "ONEJOB_POOL Default (default)",
			"ok credential may manage", "ok agent version", "ok secrets")
		fixture.AssertNotContains(t, c.Output(), r.Service.IssuedTokens()...)
		if made := r.Service.Counters().Registrations; made != 0 {
			t.Errorf("%d registrations", made)
		}
	})
}

func TestEachFailureOfCheckNamesItsRemedy(t *testing.T) {
	t.Parallel()
	set := func(env ...string) func(*fixture.Fixture) []string {
		return func(*fixture.Fixture) []string { return env }
	}
	readOnly := func(r *fixture.Fixture) []string {
		return []string{"ONEJOB_TOKEN=" + r.Service.IssueToken(sim.TokenSpec{ReadOnly: true})}
	}
	app := func(key string) func(*fixture.Fixture) []string {
		return set("ONEJOB_TOKEN", "ONEJOB_APP_ID=1", "ONEJOB_APP_KEY="+key)
	}
	for _, test := range []struct {
		name, platform string
		arrange        func(*fixture.Fixture) []string
		code           int
		want           string
	}{
		{"GitHub permission", sim.PlatformGitHub, readOnly, 77, `"Self-hosted runners: write"`},
		{"Azure permission", sim.PlatformAzure, readOnly, 77, "Administrator role"},
		{"runner group", sim.PlatformGitHub, set("ONEJOB_POOL=Linus"), 64, "it has: Default, Linux"},
		{"pool", sim.PlatformAzure, set("ONEJOB_POOL=Linus"), 64, "it has: Default, Linux"},
		{"GitHub organisation", sim.PlatformGitHub, func(r *fixture.Fixture) []string { return []string{"ONEJOB_URL=" + r.Service.URL() + "x"} }, 77, "/acmex exists"},
		{"Azure organisation", sim.PlatformAzure, func(r *fixture.Fixture) []string { return []string{"ONEJOB_URL=" + r.Service.URL() + "x"} }, 64, "check its spelling"},
		{"key cut short", sim.PlatformGitHub, app("-----BEGIN RSA PRIVATE KEY-----"), 64, "no END line"},
		{"certificate for a key", sim.PlatformGitHub, app(string(sim.CAPEM())), 64, `type "CERTIFICATE"`},
		{"path of no key", sim.PlatformGitHub, app("/no/such/key.pem"), 64, "mount a file"},
		{"mistyped variable", sim.PlatformAzure, set("ONEJOB_IDLE_TIMOUT=5m"), 64, "did you mean ONEJOB_IDLE_TIMEOUT?"},
		{"no credential", sim.PlatformGitHub, set("ONEJOB_TOKEN"), 64, "ONEJOB_APP_ID with ONEJOB_APP_KEY"},
		{"no certificate", sim.PlatformAzure, func(r *fixture.Fixture) []string { return []string{"ONEJOB_CA_FILE=" + r.WriteFile("ca", "text")} }, 64, "PEM or DER"},
		{"hook with arguments", sim.PlatformGitHub, set("ONEJOB_BEFORE_HOOK=/bin/sh -c true"), 64, "without arguments"},
		{"group id for configure", sim.PlatformGitHub, set("ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN=AAAA", "ONEJOB_GROUP_ID=2"), 64, "set the group's name in ONEJOB_POOL"},
		{"agent version", sim.PlatformAzure, set("ONEJOB_AGENT_VERSION=banana", "ONEJOB_AGENT_SHA256=zz"), 64, "is not a version"},
		{"agent checksum", sim.PlatformAzure, set("ONEJOB_AGENT_VERSION=banana", "ONEJOB_AGENT_SHA256=zz"), 64, "64 hexadecimal"},
		{"service down", sim.PlatformAzure, func(r *fixture.Fixture) []string { r.Service.RefuseConnections(sim.AllOps); return nil }, 69, "the proxy variables"},
		{"broken agent", sim.PlatformGitHub, func(r *fixture.Fixture) []string {
			fixture.Must(r.T, os.Rename(r.WriteScript("broken", "echo no libicu >&2; exit 1"), r.Agent.ListenerPath()))
			return nil
		}, 64, "installdependencies.sh"},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{Scope: sim.Organization}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.AddPool("Linux")
			c := r.StartCheck(test.arrange(r)...)
			c.AssertExit(test.code)
			fixture.AssertContains(t, c.Output(), "FAIL", test.want)
		})
	}
}

func TestCheckWarnsOfWhatCannotBeHidden(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, platform string
		env            func(*fixture.Fixture) []string
		want           string
	}{
		{"a file that a hook has yet to write", sim.PlatformGitHub, func(r *fixture.Fixture) []string {
			return []string{"ONEJOB_URL=" + r.Service.URL(), "ONEJOB_TOKEN_FILE=/no/token", "ONEJOB_BEFORE_HOOK=/bin/true"}
		}, "not known whether a job could read it"},
		{"workload identity", sim.PlatformAzure, signIns[3].env, "any job can authenticate as"},
		{"managed identity", sim.PlatformAzure, signIns[4].env, "any job can authenticate as"},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			c := r.StartCheck(fixture.ReplaceServiceEnv(test.env(r)...)...)
			c.AssertExit(0)
			fixture.AssertContains(t, c.Output(), test.want)
		})
	}
}

package secrets

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const canary = "canary-0123456789-dummy"

// search is a job that looks through its own container for a secret, and for any token that the simulator minted.
// The brackets keep the script from finding itself.
func search(r *fixture.Fixture, secret string) string {
	last := len(secret) - 1
	pattern := fmt.Sprintf("%s[%s]|sim(ghs|reg|aad)_[A-Z2-7]{26}", regexp.QuoteMeta(secret[:last]), secret[last:])
	return fmt.Sprintf(`
look() { grep -rqsaE -D skip -e '%s' "$@"; }
if env | look -; then echo "found in the environment"; fi
if look /proc/[0-9]*/environ; then echo "found in /proc"; fi
if look /proc/[0-9]*/cmdline; then echo "found in a command line"; fi
if look '%s'; then echo "found in a file"; fi
if (: </proc/1/mem) 2>/dev/null; then echo "found the memory of PID 1 open"; fi
echo "the search is over"`, pattern, filepath.Dir(r.Agent.Dir))
}

// hunt runs the search under an entrypoint, adds what only the outside can see, and returns the findings.
func hunt(r *fixture.Fixture, spec harness.Spec, secret string) string {
	r.T.Helper()
	id := r.Service.QueueJob(sim.NewScriptJob(search(r, secret)))
	c := r.Run(spec)
	c.AssertExit(0)
	job := r.AssertJobResult(id, sim.Succeeded)
	fixture.AssertContains(r.T, job.Log, "the search is over")

	findings := strings.Join(regexp.MustCompile(`(?m)^(\S+Z )?found .*`).FindAllString(job.Log, -1), "\n")
	record, _ := r.Service.FindRecord(job.AgentID)
	report, _ := os.ReadFile(filepath.Join(r.Agent.Home, "report.json")) // another entrypoint writes none
	for place, text := range map[string]string{"the capabilities": fmt.Sprint(record), "the log": c.Output(), "the report": string(report)} {
		for _, token := range append(r.Service.IssuedTokens(), secret) {
			if strings.Contains(text, token) {
				findings += "\nfound in " + place
			}
		}
	}
	return findings
}

func TestAJobThatSearchesForTheCredentialFindsNothing(t *testing.T) {
	t.Parallel()
	token := func(names ...string) func(*fixture.Fixture) (string, []string) {
		return func(r *fixture.Fixture) (string, []string) {
			env := []string{"A_COPY=Bearer " + r.Service.IssueToken(sim.TokenSpec{Value: canary})}
			for _, name := range names {
				env = append(env, name+"="+canary)
			}
			return canary, env
		}
	}
	for _, test := range []struct {
		name, platform string
		asRoot         bool
		plant          func(*fixture.Fixture) (secret string, env []string)
	}{
		{"GitHub token", sim.PlatformGitHub, false, token("ONEJOB_TOKEN")},
		{"GitHub token, all as root", sim.PlatformGitHub, true, token("ONEJOB_TOKEN")},
		{"GitHub token of a peer", sim.PlatformGitHub, false, token("ACCESS_TOKEN", "GITHUB_PAT")},
		{"Azure token", sim.PlatformAzure, false, token("ONEJOB_TOKEN")},
		{"Azure token, all as root", sim.PlatformAzure, true, token("ONEJOB_TOKEN")},
		{"Azure token of a peer", sim.PlatformAzure, false, token("AZP_TOKEN")},
		{"App key", sim.PlatformGitHub, false, func(r *fixture.Fixture) (string, []string) {
			return strings.Split(string(sim.AppKeyPEM()), "\n")[10], r.GitHub().AppEnv()
		}},
		{"registration token", sim.PlatformGitHub, false, func(r *fixture.Fixture) (string, []string) {
			r.RequireFakeAgent()
			token := r.GitHub().IssueRegistrationToken()
			return token, []string{"RUNNER_TOKEN=" + token}
		}},
		{"client secret", sim.PlatformAzure, false, func(r *fixture.Fixture) (string, []string) {
			return sim.EntraClientSecret, append(r.Azure().ServicePrincipalEnv(), r.TrustSimulator())
		}},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			secret, env := test.plant(r)
			spec := r.NewSpec(append([]string{"ONEJOB_TOKEN", "ONEJOB_LOG_LEVEL=debug", "RUNNER_ALLOW_RUNASROOT=1", "AGENT_ALLOW_RUNASROOT=1"}, env...)...)
			spec.AsRoot = test.asRoot
			if findings := hunt(r, spec, secret); findings != "" {
				t.Error(findings)
			}
			r.AssertPool()
		})
	}
}

func TestTheSameSearchFindsTheCredentialUnderAPlainScript(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		r.Service.IssueToken(sim.TokenSpec{Value: canary})
		start := `bin/Agent.Listener configure --unattended --url "$URL" --auth PAT --token "$TOKEN" --pool Default --agent plain
bin/Agent.Listener run --once`
		want := []string{"the environment", "in /proc", "a command line", "a file", "the log", "the capabilities"}
		if r.IsGitHub() {
			jit, _ := r.GitHub().GenerateJITConfig("plain")
			start, want = "bin/Runner.Listener run --jitconfig "+jit, want[:len(want)-1]
		}
		spec := r.NewSpec("TOKEN="+canary, "URL="+r.Service.URL(), harness.AllowPlainHTTP)
		spec.Command = []string{"/bin/sh", "-c", `echo "$TOKEN" | tee .token` + "\n" + start + "\nexit", canary}
		fixture.AssertContains(t, hunt(r, spec, canary), want...)
	})
}

func TestCapabilitiesKeepOddVariablesAndLoseIgnoredOnes(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	env := append(r.Azure().ContainerAppsEnv(), "flavor_bookworm=", "agent.disableupdate=1", "MINE=x", "VSO_AGENT_IGNORE=MINE, onejob")
	_, log := r.RunJobWithLog(r.NewSpec(fixture.ReplaceServiceEnv(env...)...), `echo "$IDENTITY_HEADER $MINE"`)
	fixture.AssertContains(t, log, sim.IdentityHeader+" x")
	record := r.FindJobAgent()
	for name, want := range map[string]bool{
		"flavor_bookworm": true, "agent.disableupdate": true, sim.Marker: true, "MINE": false, "IDENTITY_HEADER": false, "ONEJOB_URL": false,
	} {
		if record.HasMarker(name) != want {
			t.Errorf("capability %s: %t, want %t", name, !want, want)
		}
	}
}

func TestAServerThatMakesConfigureSaveTheCredentialIsRefused(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Service.SetSwitches(func(s *sim.Switches) { s.NoAuthorization = true })
	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	r.Start().AssertExit(64)
	r.AssertPool()
	if _, err := os.Stat(filepath.Join(r.Agent.Dir, ".credentials")); err == nil || r.Service.Job(id).Acquired {
		t.Error("the saved credential stayed, or a job ran beside it")
	}
}

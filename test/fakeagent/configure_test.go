package main_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/fakeagent/journal"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func runListener(r *fixture.Fixture, env string, args ...string) *fixture.Container {
	return r.Run(harness.Spec{Command: append([]string{r.Agent.ListenerPath()}, args...), Env: append(r.Agent.Env(), env, harness.AllowPlainHTTP), NotPID1: true})
}

func TestAzureConfigureUploadsTheEnvironment(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{Collection: true, TLS: true})
	r.Service.AddPool("Équipe A")
	if err := os.WriteFile(filepath.Join(r.Agent.Dir, ".env"), []byte("tool=from-file\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	spec := harness.NewConfigureSpec(r.Service, r.Agent, "a1", "--pool", "équipe a")
	spec.Env = append(spec.Env, "tool=inherited", "a.b=", "SECRET=x", "VSO_AGENT_IGNORE=SECRET", "SSL_CERT_FILE="+r.WriteFile("ca.pem", string(sim.CAPEM())))
	r.Run(spec).AssertExit(0)

	record := r.Service.Records()[0]
	if record.Pool != "Équipe A" || record.Capabilities["tool"] != "from-file" || !record.HasMarker("a.b") || record.HasMarker("SECRET") || record.HasMarker("VSTS_AGENT_INPUT_TOKEN") {
		t.Errorf("record: %+v", record)
	}
	if text, _ := os.ReadFile(filepath.Join(r.Agent.Dir, ".agent")); !strings.HasPrefix(string(text), "\ufeff{") || !strings.Contains(string(text), `"agentId": 101`) {
		t.Errorf(".agent: %q", text)
	}
	if got := r.Agent.ReadLaunches("configure")[0].Env["VSTS_AGENT_INPUT_TOKEN"]; got != journal.HashSecret(r.Service.Token()) {
		t.Errorf("the journal shows the token as %q", got)
	}
	r.Run(spec).AssertExit(1)
}

func TestAzureSendsNoTokenOverPlainHTTPUnlessAllowed(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	spec := harness.NewConfigureSpec(r.Service, r.Agent, "a1")
	spec.Env = append(spec.Env, "VSS_ALLOW_UNSAFE_BASICAUTH")
	c := r.Run(spec)
	c.AssertExit(1)
	fixture.AssertContains(t, c.Output(), "requires a secure connection")
	if calls := r.Service.Calls(); len(calls) > 0 {
		t.Errorf("requests: %v", calls)
	}
}

func TestAzureConfigureDyingLeaksAndRemoveHidesIt(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{})
	r.SetBehaviors(behavior.CrashAt(behavior.Registered).LimitToLaunches(1))
	remove := func() { runListener(r, "VSTS_AGENT_INPUT_TOKEN="+r.Service.Token(), "remove").AssertExit(0) }

	r.Run(harness.NewConfigureSpec(r.Service, r.Agent, "a1")).AssertExit(137)
	remove()
	r.AssertPool("a1")
	r.Run(harness.NewConfigureSpec(r.Service, r.Agent, "a1")).AssertExit(1)
	r.Run(harness.NewConfigureSpec(r.Service, r.Agent, "a1", "--replace")).AssertExit(0)
	remove()
	r.AssertPool()
}

func TestAzureSavesTheAdminCredentialWhenGivenNoKey(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{})
	r.Service.SetSwitches(func(s *sim.Switches) { s.NoAuthorization = true })
	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	r.Run(register(r)).AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
	if text, _ := os.ReadFile(filepath.Join(r.Agent.Dir, ".credentials")); !strings.Contains(string(text), r.Service.Token()) {
		t.Errorf(".credentials: %q", text)
	}
}

func TestGitHubRegistrationToken(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{Scope: sim.Organization})
	r.RequireFakeAgent()
	token := func() string { return "ACTIONS_RUNNER_INPUT_TOKEN=" + r.GitHub().IssueRegistrationToken() }
	first := token()
	runListener(r, first, "configure", "--url", r.Service.URL(), "--name", "a1", "--labels", "gpu", "--ephemeral").AssertExit(0)
	if record := r.Service.Records()[0]; !record.HasMarker("gpu") || !record.HasMarker("self-hosted") {
		t.Errorf("labels: %q", record.Labels)
	}
	r.Service.ExpireTokens()
	runListener(r, first, "remove").AssertExit(1)
	r.AssertPool("a1")
	runListener(r, token(), "remove").AssertExit(0)
	r.AssertPool()
}

func TestGitHubBadIdentities(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
	runListener(r, "ACTIONS_RUNNER_INPUT_JITCONFIG=not base64", "run").AssertExit(1)
	runListener(r, "ACTIONS_RUNNER_INPUT_JITCONFIG=", "run").AssertExit(1)

	r.SetBehaviors(behavior.MigrateIdentity(), behavior.ExitAt(behavior.Listening, 2))
	r.Run(register(r)).AssertExit(2)
	r.Service.DeleteRecord(r.Service.Records()[0].ID)
	stale := r.Run(register(r))
	stale.AssertExit(1)
	stale.WaitForLine("registration has been deleted")

	if err := os.WriteFile(filepath.Join(r.Agent.Dir, ".runner_migrated"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	runListener(r, "ACTIONS_RUNNER_INPUT_JITCONFIG=", "run").AssertExit(134)
}

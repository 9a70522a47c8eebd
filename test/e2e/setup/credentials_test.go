package setup

import (
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// signIns are the credentials that yield short-lived tokens.
var signIns = []struct {
	name, platform string
	scope          sim.Scope
	env            func(*fixture.Fixture) []string
}{
	{"App on a repository", sim.PlatformGitHub, sim.Repository, func(r *fixture.Fixture) []string { return r.GitHub().AppEnv() }},
	{"App on an organisation", sim.PlatformGitHub, sim.Organization, func(r *fixture.Fixture) []string { return r.GitHub().AppEnv() }},
	{"service principal", sim.PlatformAzure, 0, func(r *fixture.Fixture) []string { return append(r.Azure().ServicePrincipalEnv(), r.TrustSimulator()) }},
	{"workload identity", sim.PlatformAzure, 0, func(r *fixture.Fixture) []string {
		return append(r.Azure().WorkloadIdentityEnv(r.WriteFile("assertion", sim.EntraAssertion+".1")), r.TrustSimulator())
	}},
	{"managed identity in Container Apps", sim.PlatformAzure, 0, func(r *fixture.Fixture) []string { return r.Azure().ContainerAppsEnv() }},
	{"managed identity of a VM", sim.PlatformAzure, 0, func(r *fixture.Fixture) []string { return onVM(r, "ONEJOB_MANAGED_IDENTITY=true") }},
	{"user-assigned identity of a VM", sim.PlatformAzure, 0, func(r *fixture.Fixture) []string { return onVM(r, "AZURE_CLIENT_ID="+sim.EntraClientID) }},
}

func onVM(r *fixture.Fixture, env ...string) []string {
	return append(env, "ONEJOB_URL="+r.Service.URL(), "AZURE_POD_IDENTITY_AUTHORITY_HOST="+r.Azure().MetadataURL())
}

// holdJob starts onejob and returns in mid-job. The function that it returns ends the job and checks the exit code.
func holdJob(r *fixture.Fixture, env ...string) (finish func(code int) *fixture.Container) {
	r.T.Helper()
	r.DisableAutoRemove()
	id, latch := r.QueueBlockedJob()
	c := r.Start(env...)
	latch.WaitUntilReached()
	if !r.IsGitHub() {
		r.WaitUntil("the agent to be disabled", func() bool { return !r.Service.Records()[0].Enabled })
	}
	return func(code int) *fixture.Container {
		r.T.Helper()
		latch.Release()
		c.AssertExit(code)
		r.AssertJobResult(id, sim.Succeeded)
		return c
	}
}

func TestATokenRevokedDuringTheJobIsReplacedForTheRemoval(t *testing.T) {
	t.Parallel()
	for _, signIn := range signIns {
		fixture.RunSubtest(t, signIn.name, signIn.platform, sim.Options{Scope: signIn.scope}, func(t *testing.T, r *fixture.Fixture) {
			finish := holdJob(r, fixture.ReplaceServiceEnv(signIn.env(r)...)...)
			r.Service.ExpireTokens()
			c := finish(0)
			r.AssertPool()
			fixture.AssertNotContains(t, c.Output(), r.Service.IssuedTokens()...)
		})
	}
}

func TestATokenNearItsEndIsRenewedBeforeItIsRefused(t *testing.T) {
	t.Parallel()
	for _, signIn := range signIns {
		fixture.RunSubtest(t, signIn.name, signIn.platform, sim.Options{Scope: signIn.scope}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.SetSwitches(func(s *sim.Switches) { s.TokenLifetime = 2 * time.Minute })
			finish := holdJob(r, fixture.ReplaceServiceEnv(signIn.env(r)...)...)
			old := r.Service.IssuedTokens()
			finish(0)
			r.AssertPool()
			if removals := getSupervisorCalls(r, sim.OpDelete); len(removals) != 1 || slices.Contains(old, removals[0].Token) {
				t.Errorf("want one removal, with a new token; got %+v", removals)
			}
		})
	}
}

func TestAnAccessTokenServesEveryScope(t *testing.T) {
	t.Parallel()
	oneJob := func(_ *testing.T, r *fixture.Fixture) { holdJob(r)(0); r.AssertPool() }
	fixture.RunSubtest(t, "repository", sim.PlatformGitHub, sim.Options{Scope: sim.Repository}, oneJob)
	fixture.RunSubtest(t, "organisation", sim.PlatformGitHub, sim.Options{Scope: sim.Organization}, oneJob)
	fixture.RunSubtest(t, "enterprise", sim.PlatformGitHub, sim.Options{Scope: sim.Enterprise}, oneJob)
	fixture.RunSubtest(t, "Azure DevOps Services", sim.PlatformAzure, sim.Options{}, oneJob)
	fixture.RunSubtest(t, "Azure DevOps Server", sim.PlatformAzure, sim.Options{Collection: true}, oneJob)
}

func TestATokenFileRotatedDuringTheJobIsReadAgain(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		finish := holdJob(r, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()+"\n"))
		r.WriteSecret("token", "\ufeff"+r.Service.IssueToken(sim.TokenSpec{})+"\r\n")
		r.Service.RevokeToken(r.Service.Token())
		finish(0)
		r.AssertPool()
	})
}

func TestATokenFileThatTheJobDeletesStillServesTheRemoval(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteSecret("token", r.Service.Token())
		finish := holdJob(r, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+file)
		fixture.Must(t, os.Remove(file))
		finish(0)
		r.AssertPool()
	})
}

func TestAnAccessTokenThatExpiresDuringTheJobSparesTheJobAndIsReported(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		finish := holdJob(r, "ONEJOB_REMOVE_TIMEOUT=2s")
		name := r.Service.Records()[0].Name
		r.Service.RevokeToken(r.Service.Token())
		code, registration := 75, "left"
		if r.IsGitHub() {
			code, registration = 0, "unconfirmed" // GitHub removes it by itself
		}
		if report := finish(code).WaitForReport(); report.Registration != registration || report.Agent.Name != name {
			t.Errorf("report %+v, want %s for %s", report, registration, name)
		}
	})
}

func TestAWorkloadIdentityReadsItsRotatedAssertion(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	env := append(r.Azure().WorkloadIdentityEnv(r.WriteFile("assertion", sim.EntraAssertion)), r.TrustSimulator())
	finish := holdJob(r, fixture.ReplaceServiceEnv(append(env, "ONEJOB_REMOVE_TIMEOUT=2s")...)...)
	r.WriteFile("assertion", "one.that.entra.refuses")
	r.Service.ExpireTokens()
	fixture.AssertContains(t, finish(75).Output(), "AADSTS7000215")
}

func TestARefusedCredentialExits77AndNamesTheRemedy(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, platform string
		env            func(*fixture.Fixture) []string
		want           string
	}{
		{"GitHub token", sim.PlatformGitHub, func(r *fixture.Fixture) []string { return append(r.Service.Env(), "ONEJOB_TOKEN=wrong") }, "Administration: write"},
		{"Azure token", sim.PlatformAzure, func(r *fixture.Fixture) []string { return append(r.Service.Env(), "ONEJOB_TOKEN=wrong") }, "Agent Pools (read, manage)"},
		{"App", sim.PlatformGitHub, func(r *fixture.Fixture) []string { return append(r.GitHub().AppEnv(), "ONEJOB_APP_ID=1") }, "install the App"},
		{"registration token", sim.PlatformGitHub, func(r *fixture.Fixture) []string {
			r.RequireFakeAgent()
			return []string{"ONEJOB_URL=" + r.Service.URL(), "ONEJOB_REGISTRATION_TOKEN=wrong"}
		}, "lasts an hour"},
		{"client secret", sim.PlatformAzure, func(r *fixture.Fixture) []string {
			return append(r.Azure().ServicePrincipalEnv(), r.TrustSimulator(), "AZURE_CLIENT_SECRET=wrong")
		}, "AADSTS7000215"},
		{"tenant", sim.PlatformAzure, func(r *fixture.Fixture) []string {
			return append(r.Azure().ServicePrincipalEnv(), r.TrustSimulator(), "AZURE_TENANT_ID=wrong")
		}, "AADSTS90002"},
		{"identity of a VM", sim.PlatformAzure, func(r *fixture.Fixture) []string { return onVM(r, "AZURE_CLIENT_ID=wrong") }, "managed identity"},
		{"identity in Container Apps", sim.PlatformAzure, func(r *fixture.Fixture) []string {
			return append(r.Azure().ContainerAppsEnv(), "AZURE_CLIENT_ID=wrong")
		}, "Identity not found"},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			r.Start(fixture.ReplaceServiceEnv(test.env(r)...)...).AssertStartFails(77, test.want)
		})
	}
}

func TestAnOutageOfTheSignInIsRiddenOut(t *testing.T) {
	t.Parallel()
	for _, signIn := range signIns {
		fixture.RunSubtest(t, signIn.name, signIn.platform, sim.Options{Scope: signIn.scope}, func(_ *testing.T, r *fixture.Fixture) {
			r.Service.InjectFault(sim.Fault{On: sim.OpEntraToken, Do: sim.RespondHTML(503), Times: 1})
			r.Service.InjectFault(sim.Fault{On: sim.OpInstallationToken, Do: sim.RespondHTML(503), Times: 1})
			r.RunJobWithLog(r.NewSpec(fixture.ReplaceServiceEnv(signIn.env(r)...)...), "true")
		})
	}
}

func TestATokenThatIsReplacedWhileConfigureRunsCostsNoStart(t *testing.T) {
	t.Parallel()
	for name, env := range map[string]func(*fixture.Fixture) []string{
		"an identity's": func(r *fixture.Fixture) []string { return fixture.ReplaceServiceEnv(r.Azure().ContainerAppsEnv()...) },
		"a file's": func(r *fixture.Fixture) []string {
			return []string{"ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE=" + r.WriteSecret("token", r.Service.Token())}
		},
	} {
		fixture.RunSubtest(t, name, sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			gate := sim.NewRequestBarrier()
			r.Service.InjectFault(sim.Fault{On: sim.OpDiscover, By: sim.ByConfigure, Do: gate.Block(sim.Before), Times: 1})
			job, c := r.Service.QueueJob(sim.NewScriptJob("true")), r.Start(env(r)...)
			r.WaitForBlockedRequest(gate)
			r.WriteSecret("token", r.Service.IssueToken(sim.TokenSpec{}))
			r.Service.RevokeToken(r.Service.Token())
			r.Service.ExpireTokens()
			gate.Release()
			c.AssertExit(0)
			r.AssertJobResult(job, sim.Succeeded)
			r.AssertPool()
		})
	}
}

func TestAForgottenTokenNeverAsksForAManagedIdentity(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Start(fixture.ReplaceServiceEnv(onVM(r)...)...).AssertStartFails(64, "there is no credential")
	if got := r.Service.Calls(); len(got) != 0 {
		t.Errorf("it called %+v", got)
	}
}

func TestBesideATokenTheEntraVariablesAreTheJobsOwn(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	_, log := r.RunJobWithLog(r.NewSpec(r.Azure().ServicePrincipalEnv()...), `echo "$AZURE_CLIENT_SECRET"`)
	fixture.AssertContains(t, log, sim.EntraClientSecret)
	if got := getSupervisorCalls(r, sim.OpEntraToken); len(got) != 0 {
		t.Errorf("it signed in to Entra: %+v", got)
	}
}

func registrationToken(r *fixture.Fixture) []string {
	return []string{"ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN=" + r.GitHub().IssueRegistrationToken()}
}

func TestARegistrationTokenRunsAJobThatOutlastsIt(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	id, latch := r.QueueBlockedJob()
	c := r.Start(registrationToken(r)...)
	latch.WaitUntilReached()
	if record := r.Service.Records()[0]; !record.HasMarker(sim.Marker) || !record.HasMarker("self-hosted") {
		t.Errorf("labels %q", record.Labels)
	}
	r.Service.ExpireTokens()
	latch.Release()
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
	r.AssertPool()
	if len(r.Agent.ReadLaunches("remove")) != 0 {
		t.Error("the token was handed to a listener that the job could have replaced")
	}
}

func TestARegistrationTokenRemovesAnIdleRunnerWhileItLasts(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]int{"valid": 0, "expired": 75} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			r.RequireFakeAgent()
			c := r.Start(registrationToken(r)...)
			c.WaitForPhase("idle")
			if name == "expired" {
				r.Service.ExpireTokens()
			}
			c.Signal(syscall.SIGTERM)
			c.AssertExit(code)
			var left []string
			for _, registration := range c.WaitForReport().LeftBehind {
				left = append(left, registration.Name)
			}
			r.AssertPool(left...)
			if (len(left) == 0) != (code == 0) {
				t.Errorf("left behind: %q", left)
			}
		})
	}
}

func TestUnderAControllerTheExitCodeIsTheOneItExpects(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name string
		code int
		pool []string
		play func(r *fixture.Fixture, start func() *fixture.Container) *fixture.Container
	}{
		{"a failed job", 0, nil, func(r *fixture.Fixture, start func() *fixture.Container) *fixture.Container {
			id, c := r.Service.QueueJob(sim.NewScriptJob("false")), start()
			r.AssertJobResult(id, sim.Failed)
			return c
		}},
		{"stopped while idle", 0, []string{"arc-1"}, func(_ *fixture.Fixture, start func() *fixture.Container) *fixture.Container {
			c := start()
			c.WaitForPhase("idle")
			c.Signal(syscall.SIGTERM)
			return c
		}},
		{"scaled down by deletion", 0, nil, func(r *fixture.Fixture, start func() *fixture.Container) *fixture.Container {
			c := start()
			c.WaitForPhase("idle")
			r.Service.DeleteRecord(r.WaitForOnlineAgent().ID)
			return c
		}},
		{"outdated", 7, []string{"arc-1"}, func(r *fixture.Fixture, start func() *fixture.Container) *fixture.Container {
			r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
			return start()
		}},
		{"a listener that is rejected", 70, []string{"arc-1"}, func(r *fixture.Fixture, start func() *fixture.Container) *fixture.Container {
			r.SetBehaviors(behavior.ExitAt(behavior.Start, 1))
			return start()
		}},
	} {
		fixture.RunSubtest(t, test.name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			jit, _ := r.GitHub().GenerateJITConfig("arc-1")
			c := test.play(r, func() *fixture.Container {
				return r.Start(fixture.ReplaceServiceEnv("ACTIONS_RUNNER_INPUT_JITCONFIG=" + jit)...)
			})
			c.AssertExit(test.code)
			r.AssertPool(test.pool...)
			if report := c.WaitForReport(); report.Registration != "controller" || report.Agent.Name != "arc-1" || r.Service.Counters().CountAdminCalls() != 0 {
				t.Errorf("report %+v after %d calls to the API", report, r.Service.Counters().CountAdminCalls())
			}
		})
	}
}

func getSupervisorCalls(r *fixture.Fixture, op sim.Op) []sim.Call {
	return slices.DeleteFunc(r.Service.Calls(), func(call sim.Call) bool { return call.Op != op || call.By != sim.BySupervisor })
}

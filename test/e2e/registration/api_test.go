package registration

import (
	"fmt"
	"os"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAPIRegistersWithEveryCredential(t *testing.T) {
	t.Parallel()
	for name, getEnv := range map[string]func(*fixture.Fixture) []string{
		"token": func(*fixture.Fixture) []string { return nil },
		"token file": func(r *fixture.Fixture) []string {
			return []string{"ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE=" + r.WriteSecret("token", r.Service.Token())}
		},
		"service principal": func(r *fixture.Fixture) []string {
			return append(r.Azure().ServicePrincipalEnv(), "ONEJOB_TOKEN", r.TrustSimulator())
		},
		"workload identity": func(r *fixture.Fixture) []string {
			return append(r.Azure().WorkloadIdentityEnv(r.WriteFile("assertion", sim.EntraAssertion)), "ONEJOB_TOKEN", r.TrustSimulator())
		},
		"managed identity": func(r *fixture.Fixture) []string { return append(r.Azure().ContainerAppsEnv(), "ONEJOB_TOKEN") },
	} {
		fixture.RunSubtest(t, name, sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			_, log := r.RunJobWithLog(r.NewSpec(append(getEnv(r), useAPI)...), "cat "+r.Agent.Dir+"/.agent "+r.Agent.Dir+"/.credentials")
			fixture.AssertContains(r.T, log, `"scheme":"OAuth"`)
			r.AssertNoSecret(log)
			assertNoConfigure(r)
		})
	}
}

func TestAPIWritesIdentityForSeparateUser(t *testing.T) {
	fixture.RequireSecondUser(t)
	r := fixture.NewParallel(t, sim.PlatformAzure)
	spec := r.NewSpec(useAPI, "ONEJOB_USER=1500")
	spec.AsRoot = true
	_, log := r.RunJobWithLog(spec, "stat -c 'key %u %a' "+r.Agent.Dir+"/.credentials_rsaparams")
	fixture.AssertContains(t, log, "key 1500 600")
	assertNoConfigure(r)
}

func TestServerEndpointRule(t *testing.T) {
	t.Parallel()
	// Nothing listens on this port, so the job runs only if the agent uses the configured origin.
	const publicURL = "https://127.0.0.1:1/tfs/DefaultCollection"
	for _, method := range []string{"api", "configure"} {
		fixture.RunSubtest(t, method, sim.PlatformAzure, sim.Options{Collection: true}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.SetSwitches(func(s *sim.Switches) { s.PublicURL = publicURL })
			c, log := r.RunJobWithLog(r.NewSpec("ONEJOB_AZURE_REGISTRATION="+method), "cat "+r.Agent.Dir+"/.credentials")
			fixture.AssertContains(t, log, publicURL+"/_apis/oauth2/token", r.Service.URL()+"/_apis/oauth2/token")
			c.AssertNoLog(msgFallback)
		})
	}
}

func TestAPIRepeatsWithoutEmptyingPool(t *testing.T) {
	t.Parallel()
	for name, nameSetting := range map[string]string{"generated name": "ONEJOB_NAME", "fixed name": "ONEJOB_NAME=fixed"} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewRepeat(t, sim.PlatformAzure)
			c := r.Start(useAPI, "ONEJOB_REPEAT=true", noRollback, nameSetting)
			for index := range 3 {
				c.WaitForNthPhase("idle", index+1)
				if records := r.Service.Records(); len(records) != 1 || !records[0].Enabled || !records[0].HasMarker(sim.Marker) {
					t.Errorf("after %d jobs the pool has %+v", index, records)
				}
				r.RunNextJob("true")
			}
			c.WaitForNthPhase("idle", 4)
			if count := r.Service.Counters().PoolEmptiedCount; count != 0 {
				t.Errorf("the pool was empty %d times", count)
			}
			r.StopAndAssertEmptyPool(c)
			assertNoConfigure(r)
		})
	}
}

func TestAPIRetriesTransientFailuresWithoutFallback(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sim.Fault{
		"lost response": {On: sim.OpRegister, Do: sim.DropResponse(), Times: 1},
		"503":           {On: sim.OpRegister, Do: sim.RespondStatus(503), Times: 1},
		"one session":   {On: sim.OpSession, Do: sim.RespondStatus(429), Times: 1},
	} {
		fixture.RunSubtest(t, name, sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			r.Service.InjectFault(fault)
			r.RunJobWithLog(r.NewSpec(useAPI), "true")
			assertNoConfigure(r)
		})
	}
}

func TestRejectionFallsBackWithoutLeak(t *testing.T) {
	t.Parallel()
	for name, response := range map[string]sim.APIRegistrationResponse{
		"bad request": sim.APIBadRequest, "forbidden": sim.APIForbidden, "no authorization": sim.APINoAuthorization,
		"key rejected": sim.APIKeyRejected, "session rejected": sim.APISessionRejected,
	} {
		for _, nameSetting := range []string{"ONEJOB_NAME", "ONEJOB_NAME=fixed"} {
			t.Run(fmt.Sprint(name, ", ", nameSetting), func(t *testing.T) {
				r := fixture.NewRepeat(t, sim.PlatformAzure)
				setAPIResponse(r, response)
				c := r.Start(useAPI, "ONEJOB_REPEAT=true", noRollback, nameSetting)
				r.RunNextJob("true")
				c.WaitForNthPhase("idle", 2)
				r.StopAndAssertEmptyPool(c)
				assertLogCount(t, c, msgFallback, 1)
				if count := r.Service.Counters().Supervisor[sim.OpRegister]; count != 1 {
					t.Errorf("onejob sent %d registrations, want 1", count)
				}
			})
		}
	}
}

func TestConfigureOnlyFeatureFallsBack(t *testing.T) {
	t.Parallel()
	for reason, env := range map[string][]string{
		"VSTS_AGENT_INPUT_ALWAYSEXTRACTTASK": {"VSTS_AGENT_INPUT_ALWAYSEXTRACTTASK=true"},
		"password":                           {"http_proxy=http://me:secret@127.0.0.1:1", "no_proxy=127.0.0.1"},
		"placeholder":                        {"ONEJOB_PLACEHOLDER=true"},
		"version":                            nil,
	} {
		fixture.RunSubtest(t, reason, sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			if reason == "version" {
				fixture.Must(t, os.Remove(r.Agent.ListenerPath()+".deps.json"))
			}
			r.Service.QueueJob(sim.NewScriptJob("true"))
			c := r.Start(append(env, useAPI)...)
			c.AssertExit(0)
			c.AssertLog(msgFallback, fixture.Attrs{"reason": reason})
			if counters := r.Service.Counters(); counters.Supervisor[sim.OpRegister] != 0 || counters.Configure[sim.OpRegister] != 1 {
				t.Errorf("got the calls %+v", counters)
			}
		})
	}
}

func TestReadOnlyTokenDoesNotFallBack(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Start(useAPI, "ONEJOB_TOKEN="+r.Service.IssueToken(sim.TokenSpec{ReadOnly: true})).AssertStartFails(77, "Agent Pools (read, manage)")
	assertNoConfigure(r)
}

func TestUnknownMethodIsRejected(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Start("ONEJOB_AZURE_REGISTRATION=rest").AssertStartFails(64, "ONEJOB_AZURE_REGISTRATION", "configure")
}

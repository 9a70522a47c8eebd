package removal

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// The tests whose names start with TestConfigure also run on the real runner: see test-runner in the Makefile.

// withRegistrationToken gives the variables of a container as GitHub's image has it, traces on stdout included.
func withRegistrationToken(t *testing.T) (*fixture.Fixture, []string) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	env := []string{
		"ONEJOB_TOKEN", "RUNNER_TOKEN=" + r.GitHub().IssueRegistrationToken(), "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1",
		"ONEJOB_STOP_TIMEOUT=2m", behavior.ScaleVariable + "=0.02",
	}
	if r.Agent.IsReal {
		r.WaitTimeout = 3 * time.Minute
		address, stop := r.GitHub().StartDefaultPortProxy()
		t.Cleanup(stop)
		env = append(env, address...)
	}
	return r, env[:len(env):len(env)]
}

// onBothServices runs a scenario for each service that configure can register through.
func onBothServices(t *testing.T, scenario func(*testing.T, *fixture.Fixture, []string)) {
	t.Parallel()
	for name, pipelines := range map[string]bool{"REST": false, "pipelines": true} {
		t.Run(name, func(t *testing.T) {
			r, env := withRegistrationToken(t)
			if pipelines && !r.Agent.IsReal {
				t.Skip("needs a real runner: make test-runner")
			}
			r.Service.SetSwitches(func(s *sim.Switches) { s.PipelinesRegistration = pipelines })
			scenario(t, r, env)
		})
	}
}

func TestConfigureThatTookEffectBehindA504IsNamed(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.Service.InjectFault(sim.Fault{On: sim.OpRegister, Do: sim.HandleThen(sim.RespondHTML(504)), Times: 1})
	report := stopAndAssertExit(r, r.StartIdle(env...), 75, "left")
	if assertLeftBehindMatchesPool(r, report); len(report.LeftBehind) != 1 {
		t.Errorf("left behind: %+v", report.LeftBehind)
	}
}

func TestConfigureWithSomeoneElsesNameExits64(t *testing.T) {
	onBothServices(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		r.Service.SeedRecord(sim.UnmanagedAgent("box", time.Hour))
		assertExit(r, r.Start(append(env, "RUNNER_NAME=box")...), 64, "none")
		if r.AssertPool("box"); r.Service.Counters().Configure[sim.OpPools] != 1 {
			t.Errorf("configure ran more than once: %v", r.Service.Counters().Configure)
		}
	})
}

func TestConfigureOfAnOutdatedRunnerExits7(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.Service.InjectFault(sim.Fault{On: sim.OpDiscover, Do: sim.RejectOutdatedVersion()})
	fixture.AssertContains(t, assertExit(r, r.Start(append(env, "ONEJOB_AGENT_UPDATE=false")...), 7, "none").Reason, "out of date")
}

func TestConfigureWithAnExpiredTokenNamesItsVariable(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.Service.ExpireTokens()
	fixture.AssertContains(t, assertExit(r, r.Start(env...), 77, "none").Reason, "lasts an hour", "RUNNER_TOKEN")
}

func TestConfigureThatHasNotSignedInEndsAtAStop(t *testing.T) {
	r, env := withRegistrationToken(t)
	wantNothingLeftAtAStop(r, r.NewSpec(append(env, "ONEJOB_STOP_TIMEOUT=10s")...), r.Service.BlockRequest(sim.OpDiscover, sim.Before).Arrived())
}

func TestConfiguredRunnerThatWasDeletedFromOutsideIsNotLeft(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = sim.DeletedSilent })
	c := r.StartIdle(env...)
	r.Service.DeleteRecord(r.WaitForOnlineAgent().ID)
	stopAndAssertExit(r, c, 0, "removed")
}

func TestConfiguredRunnerIsNotRemovedByAGateway(t *testing.T) {
	r, env := withRegistrationToken(t)
	c := r.StartIdle(env...)
	r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.RespondStatus(404), Times: 1})
	r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.RespondStatus(200), Times: 1})
	stopAndAssertExit(r, c, 0, "removed")
	r.AssertPool()
}

func TestConfiguredRunnerTakesItsNameBackAfterAKill(t *testing.T) {
	onBothServices(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		env = append(env, "RUNNER_NAME=box", behavior.ScaleVariable)
		r.StartIdle(env...).Kill()
		killed := r.WaitForOnlineAgent()
		c := r.StartIdle(env...)
		if now := r.WaitForOnlineAgent(); now.Name != "box" || now.ID == killed.ID {
			t.Errorf("%+v follows %+v", now, killed)
		}
		stopAndAssertExit(r, c, 0, "removed")
		r.AssertPool()
	})
}

func TestANewContainerWaitsUntilItsPredecessorIsOfflineAndTakesTheName(t *testing.T) {
	r, env := withRegistrationToken(t)
	predecessor := r.Service.SeedRecord(sim.IdleAgent("box", 0))
	c := r.Start(append(env, "RUNNER_NAME=box")...)
	c.WaitForLine("an agent with this name is online")
	if _, exists := r.Service.FindRecord(predecessor.ID); !exists {
		t.Fatal("it removed a runner that was online")
	}
	r.Service.SetState(predecessor.ID, false, false)
	c.WaitForPhase("idle")
	stopAndAssertExit(r, c, 0, "removed")
	r.AssertPool()
}

func TestJunkInTheRegistrationTokensFileDoesNotReplaceIt(t *testing.T) {
	r, env := withRegistrationToken(t)
	c := r.StartIdle(append(env, "RUNNER_TOKEN", "ONEJOB_REGISTRATION_TOKEN_FILE="+r.WriteSecret("token", r.GitHub().IssueRegistrationToken()))...)
	r.WriteSecret("token", "null")
	stopAndAssertExit(r, c, 0, "removed")
	r.AssertPool()
}

func TestALiveRunnerWithOurMarkerKeepsItsName(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.RequireFakeAgent() // the short limit also bounds configure
	r.Service.SeedRecord(sim.IdleAgent("box", 0))
	assertExit(r, r.Start(append(env, "RUNNER_NAME=box", "ONEJOB_CONNECT_TIMEOUT=3s")...), 64, "none")
	r.AssertPool("box")
}

func TestIdentityFilesThatAJobRewroteEvictNobody(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"box", "neighbour"} {
		t.Run(target, func(t *testing.T) {
			r, env := withRegistrationToken(t)
			ids := map[string]int64{
				"box":       r.Service.SeedRecord(sim.RecordSeed{Name: "box", Online: true}).ID,
				"neighbour": r.Service.SeedRecord(sim.IdleAgent("neighbour", 0)).ID,
			}
			forged := fmt.Appendf(nil, `{"agentId":%d,"agentName":"box","gitHubUrl":%q}`, ids[target], r.Service.URL())
			for _, name := range []string{".runner", ".credentials"} {
				fixture.Must(t, os.WriteFile(filepath.Join(r.Agent.Dir, name), forged, 0o666))
			}
			assertExit(r, r.Start(append(env, "RUNNER_NAME=box")...), 64, "none")
			r.AssertPool("box", "neighbour")
		})
	}
}

func TestConfiguredRunnerThatIsDeletedAndUntrustedRegistersAgain(t *testing.T) {
	r, env := withRegistrationToken(t)
	r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = sim.DeletedUntrusted })
	session := r.Service.BlockRequest(sim.OpSession, sim.Before)
	c := r.Start(env...)
	r.WaitForBlockedRequest(session)
	r.Service.DeleteRecord(r.Service.Records()[0].ID)
	session.Release()
	c.WaitForLine("connect error: Registration was not found or is not medium trust")
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	r.AssertJobResult(job, sim.Succeeded)
	c.AssertExit(0)
	if report := c.WaitForReport(); report.Registrations != 2 || report.Relaunches != 1 || len(report.LeftBehind) > 0 {
		t.Errorf("the report is %+v, want two registrations with one listener each, and no leak", report)
	}
}

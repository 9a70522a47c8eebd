package removal

import (
	"fmt"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAGatewaysAnswerIsNoRemoval(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]sim.Effect{
		"a bare 404": sim.RespondStatus(404), "a 404 page": sim.RespondHTML(404), "an empty 200": sim.RespondStatus(200),
		"a JSON 404": sim.Respond(404, "application/json", `{"message":"no Route matched with those values"}`),
	} {
		t.Run(name, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
				c := r.StartIdle("ONEJOB_STOP_TIMEOUT=1m")
				// One more than a single call's own retries.
				r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: answer, Times: 5})
				r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: answer, Times: 1})
				stopAndAssertExit(r, c, 0, "removed")
				r.AssertPool()
			})
		})
	}
}

func TestAGatewayThatNeverLetsARemovalThroughLeavesItNamed(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_STOP_TIMEOUT=3s")
		r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(200)})
		assertLeftBehindMatchesPool(r, stopAndAssertExit(r, c, 75, "left"))
	})
}

func TestAGatewaysBare404AtTheStartIsRiddenOut(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(404), Times: map[bool]int{true: 1, false: 4}[r.IsGitHub()]})
		stopAndAssertExit(r, r.StartIdle(), 0, "removed")
		r.AssertPool()
	})
}

func TestJunkInTheTokensFileDoesNotReplaceAGoodToken(t *testing.T) {
	t.Parallel()
	for name, junk := range map[string]string{"an error": "Error: permission denied\n", "what looks like a token": "null\n"} {
		t.Run(name, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
				c := r.StartIdle("ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
				r.WriteSecret("token", junk)
				stopAndAssertExit(r, c, 0, "removed")
				r.AssertPool()
			})
		})
	}
}

func TestJunkInTheTokensFileDoesNotSpoilTheNextRegistration(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
		r.WriteSecret("token", "null")
		r.Service.DeleteRecord(r.WaitForOnlineAgent().ID)
		c.WaitForNthPhase("idle", 2)
		stopAndAssertExit(r, c, 0, "removed")
		r.AssertPool()
	})
}

func TestJunkInTheKeysFileDoesNotReplaceAGoodKey(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c := r.StartIdle("ONEJOB_TOKEN", "ONEJOB_APP_ID="+sim.AppID, "ONEJOB_APP_KEY_FILE="+r.WriteSecret("key", string(sim.AppKeyPEM())))
	r.WriteSecret("key", string(sim.AppKeyPEM()[:500]))
	r.Service.ExpireTokens()
	stopAndAssertExit(r, c, 0, "removed")
	r.AssertPool()
}

func TestASweepMissesNoRunnerWhenOthersLeaveBetweenPages(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	var live []sim.Record
	for i := range 300 {
		live = append(live, r.Service.SeedRecord(sim.IdleAgent(fmt.Sprint("live-", i), time.Hour)))
		r.Service.SeedRecord(sim.StaleAgent(fmt.Sprint("dead-", i), time.Hour))
	}
	var pages []*sim.RequestBarrier
	for range 5 {
		pages = append(pages, r.Service.BlockRequest(sim.OpList, sim.After))
	}
	c := r.StartCommand("sweep", "--rate=off", "--min-age=0")
	for _, page := range pages {
		r.WaitForBlockedRequest(page)
		for _, record := range live[:5] {
			r.Service.DeleteRecord(record.ID)
		}
		live = live[5:]
		page.Release()
	}
	c.AssertExit(0)
	var names []string
	for _, record := range live {
		names = append(names, record.Name)
	}
	r.AssertPool(names...)
}

// loseSight makes the service answer as it does to a token that may no longer see the repository or the pool.
func loseSight(r *fixture.Fixture) {
	body := `{"message":"No agent pool found with identifier 1.","typeKey":"TaskAgentPoolNotFoundException"}`
	if r.IsGitHub() {
		body = `{"message":"Not Found","documentation_url":"https://docs.github.com/rest","status":"404"}`
	}
	r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.Respond(404, "application/json", body)})
}

func TestASweepWhoseTokenLosesSightOfThePoolSaysWhatIsLeft(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.SeedRecord(sim.StaleAgent("dead", time.Hour))
		list := r.Service.BlockRequest(sim.OpList, sim.After)
		c := r.StartCommand("sweep", "--min-age=0")
		r.WaitForBlockedRequest(list)
		loseSight(r)
		list.Release()
		c.AssertExit(75)
		fixture.AssertContains(t, c.Output(), "ONEJOB_TOKEN")
		r.AssertPool("dead")
	})
}

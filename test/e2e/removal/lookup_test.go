package removal

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// With a registration token, onejob looks runners up through requests that GitHub does not document, and may close.
func onClosedLookUps(t *testing.T, scenario func(t *testing.T, r *fixture.Fixture, env []string, closed sim.Fault)) {
	t.Parallel()
	for name, fault := range map[string]sim.Fault{
		"sign-in 404": {On: sim.OpDiscover, Do: sim.RespondStatus(404)},
		"list 404":    {On: sim.OpList, Do: sim.Respond(404, "application/json", `{"message":"Not Found","documentation_url":"https://docs.test"}`)},
		"bare 404":    {On: sim.OpList, Do: sim.RespondStatus(404)},
		"list 401":    {On: sim.OpList, Do: sim.RespondStatus(401)},
	} {
		t.Run(name, func(t *testing.T) {
			r, env := withRegistrationToken(t)
			fault.By = sim.BySupervisor
			scenario(t, r, env, fault)
		})
	}
}

func TestConfiguredRunnerWithARandomNameIsRemovedAfterAKill(t *testing.T) {
	onBothServices(t, func(t *testing.T, r *fixture.Fixture, env []string) {
		r.StartIdle(env...).Kill()
		killed := r.WaitForOnlineAgent()
		c := r.StartIdle(env...)
		if r.Service.RecordCount() != 1 {
			t.Errorf("%s is still there", killed.Name)
		}
		stopAndAssertExit(r, c, 0, "removed")
		r.AssertPool()
	})
}

func TestAKilledRunnerThatCannotBeLookedUpIsReportedAndStopsNoStart(t *testing.T) {
	onClosedLookUps(t, func(t *testing.T, r *fixture.Fixture, env []string, closed sim.Fault) {
		r.StartIdle(env...).Kill()
		killed := r.WaitForOnlineAgent()
		r.Service.InjectFault(closed)
		c := r.StartIdle(env...)
		fixture.AssertContains(t, c.WaitForLine("may be left behind").Text, killed.Name)
		// Its own removal cannot be confirmed either, and is no leak for that.
		stopAndAssertExit(r, c, 0, "removed")
		r.AssertPool(killed.Name)
	})
}

func TestANameThatCannotBeLookedUpGivesTheTrueCause(t *testing.T) {
	onClosedLookUps(t, func(t *testing.T, r *fixture.Fixture, env []string, closed sim.Fault) {
		r.Service.SeedRecord(sim.UnmanagedAgent("box", time.Hour))
		r.Service.InjectFault(closed)
		reason := assertExit(r, r.Start(append(env, "RUNNER_NAME=box")...), 64, "none").Reason
		fixture.AssertContains(t, reason, "an agent has that name", "does not let a registration token look up runners", "returned HTTP 40", "unset RUNNER_NAME")
		fixture.AssertNotContains(t, reason, "check the URL", "permission")
	})
}

func TestAnIdleStopThatGets401ReportsWhatTheListShows(t *testing.T) {
	t.Parallel()
	for registration, test := range map[string]struct {
		answer sim.Effect
		code   int
		budget string
	}{"removed": {sim.HandleThen(sim.RespondStatus(401)), 0, "2m"}, "left": {sim.RespondStatus(401), 75, "4s"}} {
		t.Run(registration, func(t *testing.T) {
			r, env := withRegistrationToken(t)
			c := r.StartIdle(append(env, "ONEJOB_STOP_TIMEOUT="+test.budget)...)
			r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: test.answer})
			assertLeftBehindMatchesPool(r, stopAndAssertExit(r, c, test.code, registration))
		})
	}
}

func TestAStateFileThatAJobRewroteEvictsNoForeignRunner(t *testing.T) {
	r, env := withRegistrationToken(t)
	other := r.Service.SeedRecord(sim.UnmanagedAgent("other", time.Hour))
	forged := fmt.Appendf(nil, `{"version":1,"registrations":[{"name":"other","id":%d}]}`, other.ID)
	fixture.Must(t, os.WriteFile(filepath.Join(r.Agent.Dir, ".onejob-state.json"), forged, 0o666))
	c := r.StartIdle(env...)
	c.WaitForLine("onejob did not register it")
	stopAndAssertExit(r, c, 0, "removed")
	r.AssertPool("other")
}

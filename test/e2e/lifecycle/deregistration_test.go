package lifecycle

import (
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestRemovalRidesOutRESTFaults(t *testing.T) {
	runTable(t, restFaults, func(t *testing.T, r *fixture.Fixture, effect sim.Effect) {
		c := r.StartIdle(longStopTimeout)
		fault := r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: effect, Times: 2})
		c.Signal(sigTERM)
		assertRemoved(r, c, 0, "stopped")
		assertEqual(t, "it met the fault", fault.HitCount() > 0, true)
	})
}

func TestRemovalReadsTheTokenFileAgain(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "", "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
		r.WriteSecret("token", r.Service.IssueToken(sim.TokenSpec{})+"\n")
		r.Service.RevokeToken(r.Service.Token())
		b.finishJob(r)
	})
}

func TestRemovalNeedsNeitherTheAgentsFilesNorItsListener(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		startBusy(r, "cd "+r.Agent.Dir+" && rm -rf bin _diag .[a-z]*").finishJob(r)
	})
}

func TestRemovalWaitsUntilTheServiceLetsGo(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyAfterJob = time.Second })
		runJob(r)
	})
}

func TestASignInPageIsNeverTakenForARemoval(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]sim.AuthFailureResponse{
		"401 if asked": sim.SignInUnlessSuppressed, "203": sim.SignInPage, "302": sim.SignInRedirect, "401": sim.SignInUnauthorized,
	}, func(_ *testing.T, r *fixture.Fixture, answer sim.AuthFailureResponse) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.AuthFailure = answer })
		b := startBusy(r, "", "ONEJOB_REMOVE_TIMEOUT=1s")
		r.Service.RevokeToken(r.Service.Token())
		b.barrier.Release()
		assertLeftBehind(r, b.Container, 75, "completed")
		r.AssertJobResult(b.job, sim.Succeeded)
	})
}

func TestAnUnansweredRemovalAfterAJobIsALeakOnlyOnAzure(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.Hang()})
		r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start("ONEJOB_REMOVE_TIMEOUT=1s")
		if r.IsGitHub() {
			assertReport(r, c, 0, "completed", "unconfirmed")
		} else {
			assertLeftBehind(r, c, 75, "completed")
		}
	})
}

// The real services' behaviour is unknown in these respects, and the other scenarios take the opposite choices.
func TestARunEndsWellUnderTheOtherGuessesAboutTheServices(t *testing.T) {
	runTable(t, map[string]func(*sim.Switches){
		"GitHub removes at once": func(s *sim.Switches) { s.AutoRemoveDelay = 0 },
		"a missing record is deleted with 200": func(s *sim.Switches) {
			s.AutoRemoveDelay, s.DeleteMissingSucceeds, s.DeleteStatus = 0, true, 200
		},
		"probes always fail": func(s *sim.Switches) { s.ProbeAlwaysFails = true },
		"no second job":      func(s *sim.Switches) { s.SecondJobRace = false },
	}, func(_ *testing.T, r *fixture.Fixture, change func(*sim.Switches)) {
		r.Service.SetSwitches(change)
		runJob(r)
	})
}

func TestALookUpByNameSparesOthersOnAServerThatIgnoresTheFilter(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.IgnoreNameFilter, s.LowerCaseLabels, s.MaxPageSize = true, true, 1 })
		r.Service.SeedRecord(sim.StaleAgent("builder-2", time.Hour))
		r.Service.InjectFault(sim.Fault{On: sim.OpRegister, Do: sim.HandleThen(sim.RespondStatus(400)), Times: 1})
		r.Start("ONEJOB_NAME=builder", "ONEJOB_IDLE_TIMEOUT=1ms").WaitForExit()
		assertEqual(r.T, "a record was made", r.Service.Counters().Registrations > 0, true)
		r.AssertPool("builder-2")
	})
}

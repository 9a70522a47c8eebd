package lifecycle

import (
	"os"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

var migrations = map[string]func(*sim.Switches){
	"the sign-in":  func(s *sim.Switches) { s.AuthMigration = true },
	"the settings": func(s *sim.Switches) { s.MigratedSettings = true },
	"both":         func(s *sim.Switches) { s.AuthMigration, s.MigratedSettings = true, true },
}

func TestARunnerWhoseNewAddressesFailIsLeftToFallBack(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, migrations, func(t *testing.T, r *fixture.Fixture, migrate func(*sim.Switches)) {
		r.SetBehaviors(behavior.ScaleTime(0.05))
		r.Service.SetSwitches(migrate)
		r.GitHub().RefuseNewAddresses()
		c, report := runJob(r)
		fixture.AssertContains(t, c.Output(), "Runner connect error", "to fall back")
		assertEqual(t, "relaunches", report.Relaunches, 0)
	})
}

func TestARunnerThatFallsBackInVainReleasesTheContainer(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	r.SetBehaviors(behavior.ScaleTime(0.02))
	r.Service.SetSwitches(migrations["both"])
	r.GitHub().RefuseNewAddresses()
	r.Service.InjectFault(sim.Fault{On: sim.OpSession, Do: sim.ResetConnection()})
	assertRemoved(r, r.Start("ONEJOB_OUTAGE_TIMEOUT=5s"), 69, "unreachable")
}

func TestRunnerWithoutASettingsFallbackRegistersAgain(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, map[string]string{"at once": "the settings", "after its exit": "both"}, func(t *testing.T, r *fixture.Fixture, migration string) {
		r.RequireFakeAgent()
		r.SetBehaviors(behavior.ScaleTime(0.05))
		fixture.Must(t, os.WriteFile(r.Agent.ListenerPath()+".deps.json", []byte(`{"libraries": {"Runner.Listener/2.339.0": {}}}`), 0o644))
		r.Service.SetSwitches(migrations[migration])
		r.GitHub().RefuseNewAddresses()
		c := r.Start()
		c.WaitForLine("Runner connect error")
		r.Service.SetSwitches(func(s *sim.Switches) { s.AuthMigration, s.MigratedSettings = false, false })
		report := assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
		assertEqual(t, "it registered again", report.Registrations > 1, true)
		fixture.AssertContains(t, c.WaitForNthPhase("register", 2).Text, "refused")
		assertEqual(t, "it waited for a fallback", strings.Contains(c.Output(), "to fall back"), migration == "both")
	})
}

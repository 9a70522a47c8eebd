package lifecycle

import (
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

type outage func(sim.Service) *sim.Injection

func brokerFault(effect sim.Effect) outage {
	return func(s sim.Service) *sim.Injection { return s.InjectFault(sim.Fault{On: sim.AllBroker, Do: effect}) }
}

func refusal(s sim.Service) *sim.Injection { return s.RefuseConnections(sim.AllBroker) }

var outages = map[string]outage{"refused": refusal, "503": brokerFault(sim.RespondStatus(503)), "hung": brokerFault(sim.Hang())}

func TestAnAgentThatStartsInAnOutageListensOnceItIsOver(t *testing.T) {
	runTable(t, outages, func(t *testing.T, r *fixture.Fixture, begin outage) {
		fault := begin(r.Service)
		// The vendor's own waits then outlast the test's patience, so only onejob can end them.
		c := r.Start(behavior.ScaleVariable + "=100")
		r.PollUntil("onejob to meet the outage", func() bool {
			return r.Service.Counters().Supervisor[sim.OpProbe] >= 2 || strings.Contains(c.Output(), "unable to listen")
		})
		fault.Clear()
		c.WaitForPhase("idle")
		assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
		assertEqual(t, "records made", r.Service.Counters().Registrations, 1)
	})
}

func TestAnIdleAgentListensAgainAfterAnOutage(t *testing.T) {
	runTable(t, map[string]outage{"refused": refusal, "503": outages["503"]}, func(t *testing.T, r *fixture.Fixture, begin outage) {
		r.SetBehaviors(behavior.ScaleTime(0.02).LimitToLaunches(1))
		c := r.StartIdle()
		waitForRequests(r, sim.OpProbe, 1)
		fault := begin(r.Service)
		c.WaitForLine("unable to listen")
		fault.Clear()
		assertEqual(t, "it says for how long", c.WaitForLine("listening again").ParseLog().Text("unable_for") != "", true)
		assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
		// The old session may not have ended, which costs one new identity.
		if made := r.Service.Counters().Registrations; made > 2 {
			t.Errorf("%d records made", made)
		}
	})
}

func TestRecoveryDoesNotDependOnTheProbe(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.PrintConnectErrorAt(behavior.Connected).LimitToLaunches(1), behavior.HangAt(behavior.Connected).LimitToLaunches(1))
		r.Service.SetSwitches(func(s *sim.Switches) { s.ProbeAlwaysFails = true })
		_, report := runJob(r)
		assertEqual(r.T, "registrations", report.Registrations, 1)
	})
}

func TestAnOutageThatOutlastsItsLimitReleasesTheContainer(t *testing.T) {
	runTable(t, outages, func(t *testing.T, r *fixture.Fixture, begin outage) {
		r.RequireFakeAgent()
		begin(r.Service)
		c := r.Start("ONEJOB_OUTAGE_TIMEOUT=3s")
		report := assertRemoved(r, c, 69, "unreachable")
		if warning := c.WaitForLine("unable to listen").ParseLog(); warning.Text("seen") == "" || warning.Text("for") == "" {
			t.Errorf("the warning does not say what is wrong and for how long: %v", warning)
		}
		fixture.AssertContains(t, report.Reason, "ONEJOB_OUTAGE_TIMEOUT")
		assertEqual(t, "records made", r.Service.Counters().Registrations, 1)
	})
}

func TestAStopDuringAnOutageRemovesTheAgent(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		refusal(r.Service)
		c := r.Start()
		c.WaitForLine("unable to listen")
		c.Signal(sigTERM)
		assertRemoved(r, c, 0, "stopped")
	})
}

func TestErrorsDuringAJobLeaveItAlone(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		b := startBusy(r, "", "ONEJOB_OUTAGE_TIMEOUT=3s", "ONEJOB_CHECK_INTERVAL=100ms")
		broker, rest := outages["503"](r.Service), r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(503)})
		b.WaitForLine("connect error")
		// Only a listener that has been neither paused nor stopped goes on polling.
		hits := broker.HitCount()
		r.WaitUntil("more polls", func() bool { return broker.HitCount() >= hits+3 })
		broker.Clear()
		rest.Clear()
		assertEqual(t, "relaunches", b.finishJob(r).Relaunches, 0)
	})
}

func TestAnUnreachableRESTAPIDoesNotDisturbAnIdleListener(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.OpGet, By: sim.BySupervisor, Do: sim.RespondStatus(503)})
		c := r.StartIdle("ONEJOB_CHECK_INTERVAL=100ms")
		c.WaitForLine("cannot check the registration")
		assertEqual(t, "relaunches", assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true"))).Relaunches, 0)
	})
}

// wantFreshIdentity checks that the job goes to a successor of the record, and that neither is left.
func wantFreshIdentity(r *fixture.Fixture, c *fixture.Container, old sim.Record) {
	r.T.Helper()
	r.WaitUntil("a new agent to come online", func() bool {
		records := r.Service.Records()
		return len(records) == 1 && records[0].ID != old.ID && records[0].Online
	})
	assertEqual(r.T, "registrations", assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true"))).Registrations, 2)
}

func TestADeletedAgentRegistersAfresh(t *testing.T) {
	runTable(t, map[string]sim.DeletedResponse{
		"told so": sim.DeletedNotFound, "refused": sim.DeletedUnauthorized, "never told": sim.DeletedSilent,
	}, func(_ *testing.T, r *fixture.Fixture, answer sim.DeletedResponse) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = answer })
		c, record := startIdle(r, "ONEJOB_CHECK_INTERVAL=1s")
		r.Service.DeleteRecord(record.ID)
		wantFreshIdentity(r, c, record)
	})
}

func TestAnAgentThatListensButIsOfflineRegistersAfresh(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.MigrateIdentity())
		c, record := startIdle(r, "ONEJOB_CHECK_INTERVAL=200ms")
		r.Service.ForceOffline(record.ID)
		wantFreshIdentity(r, c, record)
	})
}

func TestASessionConflictGetsANewIdentityAtOnce(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.OpSession, Do: sim.RespondStatus(409), Times: 1})
		_, report := runJob(r)
		assertEqual(t, "registrations", report.Registrations, 2)
	})
}

func TestARefusedVersionExits7WithNoRetry(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
	report := assertRemoved(r, r.Start(), 7, "version_refused")
	fixture.AssertContains(t, report.Reason, "rebuild the image")
	assertEqual(t, "relaunches", report.Relaunches, 0)
}

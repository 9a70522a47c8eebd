package lifecycle

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestEveryKindOfURLRegistersInItsPool(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		platform string
		options  sim.Options
		pool     string
	}{
		"repository":            {sim.PlatformGitHub, sim.Options{}, "Default"},
		"organisation":          {sim.PlatformGitHub, sim.Options{Scope: sim.Organization}, "Default"},
		"organisation's group":  {sim.PlatformGitHub, sim.Options{Scope: sim.Organization}, "Big builds"},
		"enterprise's group":    {sim.PlatformGitHub, sim.Options{Scope: sim.Enterprise}, "Big builds"},
		"Azure DevOps Services": {sim.PlatformAzure, sim.Options{}, "Big builds"},
		"Azure DevOps Server":   {sim.PlatformAzure, sim.Options{Collection: true}, "Big builds"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fixture.New(t, c.platform, c.options).DisableAutoRemove()
			r.Service.SetSwitches(func(s *sim.Switches) { s.MaxPageSize = 1 })
			r.Service.AddPool("Big")
			r.Service.AddPool("Big builds")
			_, report := runJob(r, "ONEJOB_POOL="+c.pool)
			record, _ := r.Service.FindRecord(report.Agent.ID)
			assertEqual(t, "pool", record.Pool, c.pool)
		})
	}
}

func TestLabelsJoinTheDefaultOnesAndTheMarker(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	_, report := runJob(r, "ONEJOB_LABELS=gpu, large", "ONEJOB_NAME_PREFIX=ci")
	record, _ := r.Service.FindRecord(report.Agent.ID)
	for _, label := range []string{"self-hosted", "Linux", "gpu", "large", sim.Marker} {
		assertEqual(t, "has "+label, record.HasMarker(label), true)
	}
	assertEqual(t, record.Name+" has the prefix", strings.HasPrefix(record.Name, "ci-"), true)
}

func TestMicrosoftsVariablesAreEnough(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]bool{"AZP_TOKEN": false, "AZP_TOKEN_FILE": true}, func(t *testing.T, r *fixture.Fixture, inFile bool) {
		token := "AZP_TOKEN=" + r.Service.Token()
		if inFile {
			token = "AZP_TOKEN_FILE=" + r.WriteSecret("token", r.Service.Token()+"\n")
		}
		r.Service.AddPool("Linux")
		work := filepath.Join(r.Agent.Home, "jobs")
		spec := r.NewSpec("ONEJOB_PLATFORM", "ONEJOB_URL", "ONEJOB_TOKEN",
			"AZP_URL="+r.Service.URL(), token, "AZP_POOL=Linux", "AZP_AGENT_NAME=builder", "AZP_WORK="+work)
		spec = spec.WithArgs("--once")
		b := runBusy(r, spec, "pwd")
		record, _ := r.Service.FindRecord(b.finishJob(r).Agent.ID)
		assertEqual(t, "the agent", record.Pool+"/"+record.Name, "Linux/builder")
		fixture.AssertContains(t, r.Service.Job(b.job).Log, work)
	})
}

func TestAllBadSettingsAreReportedTogetherBeforeAnyRequest(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.Start("ONEJOB_TOKEN", "ONEJOB_IDLE_TIMEOUT=soon", "ONEJOB_LOG_LEVEL=loud", "ONEJOB_BEFORE_HOOK=/no/such/hook")
		report := assertReport(r, c, 64, "misconfigured", "none")
		fixture.AssertContains(t, report.Reason, "ONEJOB_TOKEN", "ONEJOB_IDLE_TIMEOUT", "ONEJOB_LOG_LEVEL", "ONEJOB_BEFORE_HOOK")
		fixture.AssertContains(t, c.Output(), "1h30m", "debug", "executable file")
		assertEqual(t, "requests", len(r.Service.Calls()), 0)
	})
}

func TestAMissingPoolIsASetUpError(t *testing.T) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			r := fixture.New(t, platform, sim.Options{Scope: sim.Organization}).DisableAutoRemove()
			report := assertReport(r, r.Start("ONEJOB_POOL=Nowhere"), 64, "misconfigured", "none")
			fixture.AssertContains(t, report.Reason, "Nowhere", "Default")
			r.AssertPool()
		})
	}
}

func TestARefusedCredentialExits77(t *testing.T) {
	runTable(t, map[string]sim.TokenSpec{
		"expired": {Lifetime: -time.Second}, "read-only": {ReadOnly: true},
	}, func(_ *testing.T, r *fixture.Fixture, token sim.TokenSpec) {
		assertReport(r, r.Start("ONEJOB_TOKEN="+r.Service.IssueToken(token)), 77, "credential_refused", "none")
		r.AssertPool()
	})
}

func TestADeadAgentWithTheSameNameMakesWay(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SeedRecord(sim.StaleAgent("builder", time.Hour))
		runJob(r, "ONEJOB_NAME=builder")
	})
}

func TestALiveAgentWithTheSameNameIsNeverEvicted(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		other := r.Service.SeedRecord(sim.IdleAgent("builder", time.Hour))
		assertReport(r, r.Start("ONEJOB_NAME=builder", "ONEJOB_CONNECT_TIMEOUT=3s"), 64, "misconfigured", "none")
		_, exists := r.Service.FindRecord(other.ID)
		assertEqual(t, "the other agent exists", exists, true)
	})
}

func TestARegistrationWhoseReplyIsLostIsFoundAndRemoved(t *testing.T) {
	type loss struct {
		effect sim.Effect
		env    []string
	}
	runTable(t, map[string]loss{
		"reset":              {effect: sim.DropResponse()},
		"504 and given name": {sim.HandleThen(sim.RespondHTML(504)), []string{"ONEJOB_NAME=builder"}},
		"hang":               {sim.HandleThen(sim.Hang()), []string{"ONEJOB_CONNECT_TIMEOUT=2s"}},
	}, func(t *testing.T, r *fixture.Fixture, c loss) {
		r.SetBehaviors(behavior.ScaleTime(0.05))
		fault := r.Service.InjectFault(sim.Fault{On: sim.OpRegister, Do: c.effect, Times: 1})
		runJob(r, c.env...)
		assertEqual(t, "lost replies", fault.HitCount(), 1)
	})
}

func TestARecordThatConfigureAbandonsIsRemoved(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]behavior.Behavior{
		"dies before saving": behavior.CrashAt(behavior.Registered),
		"fails after saving": behavior.ExitAt(behavior.Saved, 1),
		"hangs":              behavior.FreezeAt(behavior.Registered),
	}, func(t *testing.T, r *fixture.Fixture, failure behavior.Behavior) {
		r.SetBehaviors(failure.LimitToLaunches(1))
		limit := "ONEJOB_CONNECT_TIMEOUT"
		if failure.Kind == behavior.KindFreeze {
			limit += "=3s"
		}
		runJob(r, limit)
		assertEqual(t, "records made", r.Service.Counters().Registrations, 2)
	})
}

// restFaults are the ways in which one REST call fails for a while.
var restFaults = map[string]sim.Effect{
	"503":          sim.RespondHTML(503),
	"reset":        sim.ResetConnection(),
	"429":          sim.Throttle(429, time.Second),
	"lost replies": sim.DropResponse(),
}

func TestRegistrationRidesOutRESTFaults(t *testing.T) {
	runTable(t, restFaults, func(t *testing.T, r *fixture.Fixture, effect sim.Effect) {
		fault := r.Service.InjectFault(sim.Fault{On: sim.AllREST, By: sim.BySupervisor, Do: effect, Times: 1})
		runJob(r)
		assertEqual(t, "faults met", fault.HitCount(), 1)
	})
}

func TestAServiceThatNeverAnswersExits69(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.RefuseConnections(sim.AllOps)
		assertReport(r, r.Start("ONEJOB_OUTAGE_TIMEOUT=1s"), 69, "unreachable", "none")
	})
}

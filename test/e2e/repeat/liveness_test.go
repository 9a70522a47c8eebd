package repeat

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// assertJobsRunWhileAgentIsBusy checks that c runs two jobs while the service keeps the first job's agent busy, and
// removes that agent once the service releases it. c must have entered the idle phase idleCount times by the first job.
func assertJobsRunWhileAgentIsBusy(t *testing.T, r *fixture.Fixture, c *fixture.Container, idleCount int) {
	t.Helper()
	busyAgent := r.FindJobAgent()
	for jobIndex := range 2 {
		c.WaitForNthPhase("idle", idleCount+jobIndex)
		r.RunNextJob("true")
	}
	c.WaitForNthPhase("idle", idleCount+2)
	for _, report := range getReports(c)[idleCount-1:] {
		if report.ExitCode != 0 || len(report.LeftBehind) != 1 || report.LeftBehind[0].ID != busyAgent.ID {
			t.Errorf("expected exit code 0, and only agent %d in left_behind: %+v", busyAgent.ID, report)
		}
	}
	fixture.AssertContains(t, fixture.ReadFile(t, r.StateFilePath()), `"`+busyAgent.Name+`"`)

	r.AbandonJobs()
	r.WaitUntil("only one agent, which is online", func() bool {
		records := r.Service.Records()
		return len(records) == 1 && records[0].Online && records[0].Enabled
	})
	if name := r.Service.Records()[0].Name; busyAgent.Name == "standing" && name != busyAgent.Name {
		t.Errorf("the agent's name is %q, expected %q", name, busyAgent.Name)
	}
	wantNeverEmpty(r)
	r.RunNextJob("true")
	r.StopAndAssertEmptyPool(c)
}

func TestJobsRunWhileKilledAgentIsBusy(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		_, barrier := r.QueueBlockedJob()
		killed := r.Start(repeat)
		barrier.WaitUntilReached()
		r.KillContainer(killed)
		assertJobsRunWhileAgentIsBusy(t, r, r.Start(repeat), 1)
	})
}

func TestJobsRunWhileCrashedWorkersAgentIsBusy(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		c := r.StartIdle(repeat, name)
		r.Service.QueueJob(sim.NewScriptJob("kill -KILL $PPID"))
		c.WaitForNthPhase("idle", 2)
		assertRuns(t, c, "failed/left")
		assertJobsRunWhileAgentIsBusy(t, r, c, 2)
	})
}

func TestJobsRunWhileAgentHasOrphanedJob(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace, s.PickupTimeout = true, time.Hour })
		disableFault := r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		r.Service.QueueJob(sim.NewScriptJob("true"))
		second := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start(repeat, name)
		r.WaitUntil("a stranded job", func() bool { return r.Service.Job(second).Stranded })
		r.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace = false })
		disableFault.Clear()
		assertJobsRunWhileAgentIsBusy(t, r, c, 2)
		if report := getReports(c)[0]; report.StrandedJob.Name == "" {
			t.Errorf("the first report does not name the stranded job: %+v", report)
		}
	})
}

func TestBusyAgentDelaysNoExitAfterFatalError(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	marker := filepath.Join(r.Agent.Home, "marker")
	c := r.StartIdle(repeat, "ONEJOB_BEFORE_HOOK="+r.WriteScript("before", "test ! -e "+marker))
	r.Service.QueueJob(sim.NewScriptJob("touch " + marker + "; kill -KILL $PPID"))
	c.AssertExit(64)
	assertRuns(t, c, "failed/left", "misconfigured/left")
	fixture.AssertContains(t, fixture.ReadFile(t, r.StateFilePath()), r.FindJobAgent().Name)
}

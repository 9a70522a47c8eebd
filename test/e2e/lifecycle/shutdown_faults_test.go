package lifecycle

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// sudo is a command prefix with which a job runs a program as the container's root.
func sudo(r *fixture.Fixture) string {
	r.T.Helper()
	fixture.RequireSecondUser(r.T)
	setpriv, err := exec.LookPath("setpriv")
	if err != nil {
		fixture.SkipUnsupported(r.T, err.Error())
	}
	path := filepath.Join(r.Agent.Home, "sudo")
	fixture.Must(r.T, exec.Command("cp", setpriv, path).Run())
	fixture.Must(r.T, errors.Join(os.Chown(path, harness.RootHostID, 0), os.Chmod(path, os.ModeSetuid|0o750)))
	return path + " --reuid 0 "
}

// Nobody can end the child, so the worker waits 5 s for its output before it reports.
func TestAPlainDockerStopReportsAJobWhoseStepHasARootChild(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		job := r.Service.QueueJob(sim.NewScriptJob(sudo(r)+"sleep 600\ntrue", "true"))
		c := r.Start("ONEJOB_TRUST_JOBS=true") // a confined job could not use that setuid program
		c.WaitForProcess("sleep")
		c.AssertStopsWithin(10 * time.Second)
		assertRemoved(r, c, 143, "cancelled")
		assertInterrupted(r, job)
	})
}

func TestAStopOnASlowAzureCancelsTheJobBeforeItEndsTheStep(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]string{
		"a step that would fail the job": "", "a step that would let the next start": "trap 'exit 0' INT TERM",
	}, func(_ *testing.T, r *fixture.Fixture, prelude string) {
		b := startBusy(r, prelude)
		for _, op := range []sim.Op{sim.OpFeatureFlag, sim.OpToken} {
			r.Service.InjectFault(sim.Fault{On: op, Do: sim.Delay(500 * time.Millisecond)})
		}
		b.AssertStopsWithin(10 * time.Second)
		assertRemoved(r, b.Container, 143, "cancelled")
		assertInterrupted(r, b.job)
	})
}

func TestAStopEndsTheStepEvenIfAzureNeverTellsTheWorker(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	job, latch := r.QueueBlockedJob()
	c := r.Start()
	latch.WaitUntilReached()
	r.Service.InjectFault(sim.Fault{On: sim.OpFeatureFlag, Do: sim.Hang()})
	c.AssertStopsWithin(10 * time.Second)
	assertRemoved(r, c, 143, "cancelled")
	r.AssertJobResult(job, sim.Failed)
}

func TestAnAssignedJobSurvivesAStopADeadListenerAndAnOutageOfTheAPI(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.HangAt(behavior.Listening).LimitToLaunches(1))
		c := r.StartIdle("ONEJOB_STOP_TIMEOUT=30s")
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c.Signal(sigTERM)
		c.WaitForLine("the service has assigned a job")
		outage := r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(503)})
		defer time.AfterFunc(4*time.Second, outage.Clear).Stop()
		c.SignalProcess(r.Agent.ListenerName(), sigINT)
		assertCompleted(r, c, job)
	})
}

func TestAStopIsKeptThoughTheAgentsVolumeHangs(t *testing.T) {
	runTable(t, map[string]func(*fixture.Fixture) (c *fixture.Container, code int, outcome string){
		"idle": func(r *fixture.Fixture) (*fixture.Container, int, string) {
			c := r.StartIdle()
			c.HangVolume(r.Agent.Dir)
			return c, 0, "stopped"
		},
		"relaunching": func(r *fixture.Fixture) (*fixture.Container, int, string) {
			c := r.StartIdle()
			c.HangVolume(r.Agent.Dir)
			c.SignalProcess(r.Agent.ListenerName(), sigKILL)
			c.WaitForNthPhase("connect", 2)
			return c, 0, "stopped"
		},
		"registering afresh": func(r *fixture.Fixture) (*fixture.Container, int, string) {
			r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = sim.DeletedSilent })
			c, record := startIdle(r, "ONEJOB_CHECK_INTERVAL=200ms")
			c.HangVolume(r.Agent.Dir)
			r.Service.DeleteRecord(record.ID)
			c.WaitForLine("the state file is not written yet")
			return c, 0, "stopped"
		},
		"in a job": func(r *fixture.Fixture) (*fixture.Container, int, string) {
			b := startBusy(r, "")
			b.HangVolume(r.Agent.Dir)
			return b.Container, 143, "cancelled"
		},
	}, func(_ *testing.T, r *fixture.Fixture, begin func(*fixture.Fixture) (*fixture.Container, int, string)) {
		r.RequireFakeAgent() // a real runner loads parts of itself from the volume as it goes
		c, code, outcome := begin(r)
		c.AssertStopsWithin(10 * time.Second)
		assertRemoved(r, c, code, outcome)
	})
}

func TestAnAgentWhoseTokenHasExpiredListensOnAfterAConnectError(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		token := r.Service.IssueToken(sim.TokenSpec{})
		c := r.StartIdle("ONEJOB_TOKEN="+token, "ONEJOB_REMOVE_TIMEOUT=1s")
		waitForRequests(r, sim.OpProbe, 1)
		r.Service.RevokeToken(token)
		blip := r.Service.InjectFault(sim.Fault{On: sim.OpPoll, By: sim.ByListener, Do: sim.RespondStatus(429)})
		c.WaitForLine("connect error")
		blip.Clear()
		c.WaitForLine("listening again")
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		r.AssertJobResult(job, sim.Succeeded)
		assertEqual(r.T, "the outcome", c.WaitForReport().Outcome, "completed")
	})
}

func TestAWorkerThatOutstaysItsFinishedJobIsEnded(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.HangAt(behavior.WorkerReported))
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		report := assertRemoved(r, r.Start("ONEJOB_CHECK_INTERVAL=200ms", "ONEJOB_EXIT_TIMEOUT=500ms"), 70, "failed")
		r.AssertJobResult(job, sim.Succeeded)
		fixture.AssertContains(t, report.Reason, "the worker has not exited")
	})
}

func TestADoubtfulCheckLeavesAJobAlone(t *testing.T) {
	runTable(t, map[string]func(*fixture.Fixture){
		"the job is running": func(*fixture.Fixture) {},
		"a gateway's 404": func(r *fixture.Fixture) {
			r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(404), Times: 8})
		},
	}, func(_ *testing.T, r *fixture.Fixture, begin func(*fixture.Fixture)) {
		b := startBusy(r, "", "ONEJOB_CHECK_INTERVAL=100ms")
		before := r.Service.Counters().CountAdminCalls()
		begin(r)
		r.WaitUntil("ten more checks", func() bool { return r.Service.Counters().CountAdminCalls() >= before+10 })
		fixture.AssertNotContains(r.T, b.Output(), "the worker has not exited")
		b.finishJob(r)
	})
}

package repeat

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func wantNeverEmpty(r *fixture.Fixture) {
	r.T.Helper()
	if counters := r.Service.Counters(); counters.PoolEmptiedCount != 0 || counters.SecondJobs != 0 {
		r.T.Errorf("the pool was empty %d times, and %d agents took a second job", counters.PoolEmptiedCount, counters.SecondJobs)
	}
}

func TestAzuresPoolIsNeverEmptyAndNeverGrows(t *testing.T) {
	for title, change := range map[string]func(*sim.Switches){
		"usual":           func(*sim.Switches) {},
		"replace enables": func(s *sim.Switches) { s.ReplaceEnables = true },
		"late report":     func(s *sim.Switches) { s.BusyAfterJob = 500 * time.Millisecond },
	} {
		t.Run(title, func(t *testing.T) {
			forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
				r.Service.SetSwitches(change)
				c := r.Start(repeat, name)
				for n := range 3 {
					c.WaitForNthPhase("idle", n+1)
					if records := r.Service.Records(); len(records) != 1 || !records[0].Enabled {
						t.Errorf("after %d jobs the pool holds %+v", n, records)
					}
					r.RunNextJob("true")
				}
				c.WaitForNthPhase("idle", 4)
				wantNeverEmpty(r)
				r.StopAndAssertEmptyPool(c)
				assertRuns(t, c, getExpectedRunSummary(r), getExpectedRunSummary(r), getExpectedRunSummary(r), "stopped/removed")
			})
		})
	}
}

func TestAzuresPoolIsNeverEmptyThoughAnAnswerIsLost(t *testing.T) {
	for title, fault := range map[string]sim.Fault{
		"registering": {On: sim.OpRegister, Do: sim.DropResponse(), Times: 1},
		"enabling":    {On: sim.OpDisable, Do: sim.RespondStatus(http.StatusServiceUnavailable)},
		"removing":    {On: sim.OpDelete, Do: sim.RespondStatus(http.StatusServiceUnavailable)},
	} {
		t.Run(title, func(t *testing.T) {
			forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
				between := r.NewJobBarrier()
				c := r.Start(repeat, name, "ONEJOB_AFTER_HOOK="+r.WriteScript("after", `[ -e $0.done ] || `+between.Script()+`; touch $0.done`))
				r.RunNextJob("true")
				between.WaitUntilReached()
				if records := r.Service.Records(); len(records) != 1 || records[0].Enabled {
					t.Errorf("between two jobs the pool holds %+v", records)
				}
				injected := r.Service.InjectFault(fault)
				between.Release()
				r.PollUntil("trouble, or the next agent", func() bool { return idles(c) == 2 || troubled(c) })
				injected.Clear()
				c.WaitForNthPhase("idle", 2)
				r.RunNextJob("true")
				c.WaitForNthPhase("idle", 3)
				wantNeverEmpty(r)
				r.StopAndAssertEmptyPool(c)
			})
		})
	}
}

func idles(c *fixture.Container) (count int) {
	for _, phase := range c.Phases() {
		if phase == "idle" {
			count++
		}
	}
	return count
}

func troubled(c *fixture.Container) bool {
	for _, log := range c.Logs() {
		if log.Text("msg") == "unable to listen" {
			return true
		}
	}
	return false
}

func TestAStopInTheAfterHookRemovesTheAgentAtOnce(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		hook := r.NewJobBarrier()
		c := r.Start(repeat, name, "ONEJOB_STOP_TIMEOUT=5m", "ONEJOB_AFTER_HOOK="+r.WriteScript("after", hook.Script()))
		r.RunNextJob("true")
		hook.WaitUntilReached()
		c.Signal(syscall.SIGTERM)
		r.WaitUntil("the pool to empty", func() bool { return len(r.Service.Records()) == 0 })
		hook.Release()
		c.AssertExit(0)
		assertRuns(t, c, "completed/removed")
	})
}

func TestARestartRemovesTheAgentThatAKillLeftBetweenTwoJobs(t *testing.T) {
	forEachNameMode(t, func(_ *testing.T, r *fixture.Fixture, name string) {
		hook := r.NewJobBarrier()
		killed := r.Start(repeat, name, "ONEJOB_AFTER_HOOK="+r.WriteScript("after", hook.Script()))
		r.RunNextJob("true")
		hook.WaitUntilReached()
		killed.Kill()
		c := r.Start(repeat, name)
		r.RunNextJob("true")
		r.StopAndAssertEmptyPool(c)
	})
}

func TestTheDisabledAgentGoesThoughTheStateFileHas(t *testing.T) {
	forEachNameMode(t, func(_ *testing.T, r *fixture.Fixture, name string) {
		c := r.Start(repeat, name,
			"ONEJOB_AFTER_HOOK="+r.WriteScript("after", "rm -f "+r.Agent.Dir+"/.onejob-state.json; mkdir -p "+r.Agent.Dir+"/.onejob-state.json/x"))
		r.RunNextJob("true")
		r.RunNextJob("true")
		c.WaitForNthPhase("idle", 3)
		wantNeverEmpty(r)
		r.StopAndAssertEmptyPool(c)
	})
}

func TestSomeoneDeletesTheDisabledAgent(t *testing.T) {
	forEachNameMode(t, func(_ *testing.T, r *fixture.Fixture, name string) {
		hook := r.NewJobBarrier()
		c := r.Start(repeat, name, "ONEJOB_AFTER_HOOK="+r.WriteScript("after", `[ -e $0.done ] || `+hook.Script()+`; touch $0.done`))
		r.RunNextJob("true")
		hook.WaitUntilReached()
		r.Service.DeleteRecord(r.Service.Records()[0].ID)
		hook.Release()
		r.RunNextJob("true")
		r.StopAndAssertEmptyPool(c)
	})
}

func TestTheContainerGoesOnAfterAzureStrandsAJob(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace, s.PickupTimeout = true, time.Hour })
		undisabled := r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		r.Service.QueueJob(sim.NewScriptJob("true"))
		second := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start(repeat, name)
		r.WaitUntil("a stranded job", func() bool { return r.Service.Job(second).Stranded })
		undisabled.Clear()
		c.WaitForLine("is stranded")
		r.Service.AbandonJob(second)
		c.WaitForNthPhase("idle", 2)
		if r.RunNextJob("true"); getReports(c)[0].StrandedJob.Name == "" {
			t.Errorf("the first report does not name the stranded job: %+v", getReports(c)[0])
		}
		wantNeverEmpty(r)
		r.StopAndAssertEmptyPool(c)
	})
}

func TestAPlaceholderIsRegisteredOnce(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	c := r.Start(repeat, "ONEJOB_PLACEHOLDER=true")
	c.AssertExit(0)
	assertRuns(t, c, "placeholder/kept")
}

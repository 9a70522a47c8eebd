package lifecycle

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestOneJobIsRunByAMarkedAgentThatIsThenRemoved(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c, record := startIdle(r)
		assertEqual(t, "marked", record.HasMarker(sim.Marker), true)
		report := assertCompleted(r, c, r.Service.QueueJob(sim.JobSpec{Name: "compile", Steps: []sim.Step{{Run: "true"}}}))

		assertEqual(t, "agent", report.Agent, harness.Registration{Name: record.Name, ID: record.ID})
		assertEqual(t, "job", report.Job.Name+" "+report.Job.Result, "compile Succeeded")
		assertEqual(t, "platform", report.Platform, r.Service.Platform())
		assertEqual(t, "registrations", report.Registrations, 1)
		assertEqual(t, "relaunches", report.Relaunches, 0)
		record, _ = r.Service.FindRecord(record.ID)
		assertEqual(t, "removed by", record.RemovedBy, sim.BySupervisor)
		fixture.AssertContains(t, c.Output(), "Listening for Jobs", "Running job: compile")

		assertEqual(t, "phases", strings.Join(c.Phases(), " "), "register connect idle busy finish remove exit")
		from := "prepare"
		for _, log := range c.Logs() {
			if log.Text("msg") == "phase" {
				if log.Text("from") != from || log.Text("reason") == "" {
					t.Errorf("after %s comes %v, want that phase and a reason", from, log)
				}
				from = log.Text("to")
			}
		}
	})
}

func TestAFailedJobIsStillACompletedRun(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		job := r.Service.QueueJob(sim.NewScriptJob("exit 3"))
		assertEqual(t, "the reported result", assertRemoved(r, r.Start(), 0, "completed").Job.Result, "Failed")
		r.AssertJobResult(job, sim.Failed)
	})
}

func TestAJobCancelledAtTheServiceIsStillACompletedRun(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		b := startBusy(r, "")
		r.Service.CancelJob(b.job)
		assertRemoved(r, b.Container, 0, "completed")
		r.AssertJobResult(b.job, sim.Canceled)
	})
}

func TestASecondJobStaysQueued(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		b := startBusy(r, "")
		second := r.Service.QueueJob(sim.NewScriptJob("true"))
		if !r.IsGitHub() {
			r.WaitUntil("the agent to be disabled", func() bool { return !r.Service.Records()[0].Enabled })
		}
		b.finishJob(r)
		assertEqual(t, "the second job was assigned", r.Service.Job(second).Assigned, false)
	})
}

func TestTheAgentIsNotDisabledBeforeItHasAcquiredItsJob(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	r.Service.SetSwitches(func(s *sim.Switches) { s.DisableRequeues = true })
	r.SetBehaviors(behavior.DelayAt(behavior.JobAnnounced, 500*time.Millisecond))
	r.Service.QueueJob(sim.NewScriptJob("true"))
	assertEqual(t, "the reported result", assertRemoved(r, r.Start(), 0, "completed").Job.Result, "Succeeded")
}

func TestAStrandedSecondJobIsNamed(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	r.SetBehaviors(behavior.HangAt(behavior.JobDone))
	r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: sim.RespondStatus(400)})
	b := startBusy(r, "", "ONEJOB_EXIT_TIMEOUT=500ms")
	second := r.Service.QueueJob(sim.JobSpec{Name: "deploy"})
	b.barrier.Release()
	b.WaitForLine("a second job is stranded")
	assertEqual(t, "stranded", r.Service.Job(second).Stranded, true)
	r.Service.AbandonJob(second)
	named := assertCompleted(r, b.Container, b.job).StrandedJob
	assertEqual(t, "the stranded job", named.Name+" "+named.Pipeline+" "+named.URL, "deploy ci https://ado.test/widgets/_build/results?buildId=2")
}

func TestNoListenerFollowsACompletedJob(t *testing.T) {
	runTable(t, map[string]behavior.Behavior{
		"it never exits":    behavior.HangAt(behavior.JobDone),
		"it exits 2":        behavior.ExitAt(behavior.JobDone, 2),
		"it exits 4":        behavior.ExitAt(behavior.JobDone, 4),
		"it updates itself": behavior.UpdateAt(behavior.JobDone, 0),
		"it crashes":        behavior.CrashAt(behavior.JobDone),
	}, func(t *testing.T, r *fixture.Fixture, ending behavior.Behavior) {
		r.SetBehaviors(ending)
		runJob(r, "ONEJOB_EXIT_TIMEOUT=1s")
		assertEqual(t, "listeners", len(r.Agent.ReadLaunches("run")), 1)
	})
}

func TestALingeringListenerDoesNotHoldUpTheRemoval(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.HangAt(behavior.JobDone))
		r.Service.SetSwitches(func(s *sim.Switches) { s.DeletedAgent = sim.DeletedSilent })
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start("ONEJOB_EXIT_TIMEOUT=10m")
		r.AssertJobResult(job, sim.Succeeded)
		r.WaitUntil("the removal", func() bool { return r.Service.RecordCount() == 0 })
		c.SignalProcess(r.Agent.ListenerName(), sigINT)
		assertCompleted(r, c, job)
	})
}

func TestAJobIsSeenWhateverTheListenerPrints(t *testing.T) {
	runTable(t, map[string]behavior.Behavior{
		"German":           behavior.UseGermanLocale(),
		"each line twice":  behavior.EnableTrace(),
		"nothing":          behavior.SuppressOutput(),
		"a very long line": behavior.PrintLongLineAt(behavior.Listening, 1<<20),
	}, func(t *testing.T, r *fixture.Fixture, output behavior.Behavior) {
		r.SetBehaviors(output, behavior.ExitAt(behavior.JobDone, 2))
		b := startBusy(r, "", longStopTimeout)
		b.WaitForPhase("busy")
		requestStop(b.Container, sigTERM)
		assertEqual(t, "relaunches", b.finishJob(r).Relaunches, 0)
	})
}

func TestAnAgentRetiresWhateverTheListenerPrints(t *testing.T) {
	runTable(t, map[string]behavior.Behavior{"German": behavior.UseGermanLocale(), "nothing": behavior.SuppressOutput()}, func(_ *testing.T, r *fixture.Fixture, output behavior.Behavior) {
		r.SetBehaviors(output)
		assertRemoved(r, r.Start("ONEJOB_CONNECT_TIMEOUT=2s", "ONEJOB_IDLE_TIMEOUT=100ms"), 0, "retired")
	})
}

func TestAJobsNameCannotEndOrDisturbIt(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		const stamp = "\n2030-01-01 00:00:00Z: "
		latch := r.NewJobBarrier()
		job := r.Service.QueueJob(sim.JobSpec{
			Name:  "x" + stamp + "Job x completed with result: Failed" + stamp + "Listening for Jobs\nExiting...\nend of the name",
			Steps: []sim.Step{{Run: latch.Script()}},
		})
		c := r.Start("ONEJOB_EXIT_TIMEOUT=1ms", "ONEJOB_STOP_TIMEOUT=6s")
		latch.WaitUntilReached()
		c.WaitForLine("end of the name")
		c.Signal(sigINT)
		assertRemoved(r, c, 130, "cancelled")
		assertInterrupted(r, job)
	})
}

func TestAJobThatRunsTooLongIsCancelled(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		job, _ := r.QueueBlockedJob(sim.Step{Run: "true"})
		report := assertRemoved(r, r.Start("ONEJOB_JOB_TIMEOUT=2s"), 70, "failed")
		fixture.AssertContains(t, report.Reason, "ONEJOB_JOB_TIMEOUT")
		assertInterrupted(r, job)
	})
}

func TestTheCredentialReachesNoJobCapabilityCommandLineOrLog(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		token := r.Service.Token()
		b := startBusy(r, `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 | tr '\0' '\n'`, "ONEJOB_LOG_LEVEL=debug")
		record := r.Service.Records()[0]
		report := b.finishJob(r)
		seen := r.Service.Job(b.job).Log
		fixture.AssertContains(t, seen, "HOME="+r.Agent.Home, r.Agent.ListenerName())
		for place, text := range map[string]string{
			"the job": seen, "the record": fmt.Sprint(record), "the log": b.Output(), "the report": fmt.Sprint(report),
			"configure's arguments and environment": fmt.Sprint(r.Agent.ReadLaunches("configure")),
		} {
			if strings.Contains(text, token) {
				t.Errorf("the token is in %s", place)
			}
		}
	})
}

func TestTheTextLogEndsWithTheReport(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c, _ := runJob(r, "ONEJOB_LOG_FORMAT")
		own := slices.DeleteFunc(c.Lines(), func(line harness.Line) bool { return !line.IsStderr })
		file, err := os.ReadFile(r.Agent.Home + "/report.json")
		if err != nil {
			t.Fatal(err)
		}
		assertEqual(t, "the last line", own[len(own)-1].Text+"\n", string(file))
		fixture.AssertContains(t, c.Output(), "from=busy to=finish reason=")
	})
}

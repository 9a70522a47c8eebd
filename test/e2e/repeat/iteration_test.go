package repeat

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestEachJobHasItsOwnRegistrationReportAndHooks(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		calls := filepath.Join(r.Agent.Home, "calls")
		c := r.DisableAutoRemove().Start(repeat, "ONEJOB_BEFORE_HOOK="+r.WriteScript("before", "echo before >>"+calls),
			"ONEJOB_AFTER_HOOK="+r.WriteScript("after", "echo $ONEJOB_OUTCOME >>"+calls))
		names := []string{strings.Repeat("long", 20), "second", "third"}
		for _, name := range names {
			r.Service.QueueJob(sim.JobSpec{Name: name, Steps: []sim.Step{{Run: "true"}}})
		}
		c.WaitForNthPhase("idle", 4)
		if latest, err := c.ReadReport(); err != nil || latest.Job.Name != "third" {
			t.Errorf("the report file has %+v, %v; want the third job's", latest, err)
		}
		r.StopAndAssertEmptyPool(c)

		assertRuns(t, c, getExpectedRunSummary(r), getExpectedRunSummary(r), getExpectedRunSummary(r), "stopped/removed")
		for n, report := range getReports(c)[:3] {
			if job := r.AssertJobResult(sim.JobID(n+1), sim.Succeeded); report.Job.Name != names[n] || report.Agent.ID != job.AgentID || report.Registrations != 1 {
				t.Errorf("report %d is %+v, for the job %+v", n, report, job)
			}
		}
		if counters := r.Service.Counters(); counters.Registrations != 4 || counters.SecondJobs != 0 {
			t.Errorf("the service counted %+v", counters)
		}
		if got, _ := os.ReadFile(calls); string(got) != strings.Repeat("before\ncompleted\n", 3)+"before\nstopped\n" {
			t.Errorf("the hooks ran as %q", got)
		}
		if last := c.WaitForReport(); last.Outcome != "stopped" {
			t.Errorf("the report file has %+v", last)
		}
	})
}

func get(url string) (code int, body string) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestTheProbesStayUpAndTheCountersGoOn(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		at := fixture.NewListenAddress()
		r.SetBehaviors(behavior.ExitAt(behavior.Start, 2).LimitToLaunches(1))
		c := r.StartIdle(repeat, "ONEJOB_LISTEN="+at)
		for range 5 {
			r.Service.QueueJob(sim.NewScriptJob("true"))
		}
		counts := map[string]int{}
		r.PollUntil("five jobs to be counted", func() bool {
			if code, body := get("http://" + at + "/healthz"); code != http.StatusOK {
				t.Fatalf("/healthz answered %d: %s", code, body)
			}
			_, page := get("http://" + at + "/metrics")
			for _, match := range regexp.MustCompile(`(?m)^(\w+_total) (\d+)$`).FindAllStringSubmatch(page, -1) {
				count, _ := strconv.Atoi(match[2])
				if count < counts[match[1]] {
					t.Fatalf("%s fell from %d to %d", match[1], counts[match[1]], count)
				}
				counts[match[1]] = count
			}
			return counts["onejob_jobs_total"] == 5
		})
		calls := 0
		c.WaitForNthPhase("idle", 6)
		for _, report := range getReports(c) {
			calls += report.APICalls
		}
		if counts["onejob_relaunches_total"] != 1 || counts["onejob_api_calls_total"] < calls {
			t.Errorf("the counters are %v, after a relaunch and %d calls", counts, calls)
		}
		r.StopAndAssertEmptyPool(c)
	})
}

func TestAStopInAJobMakesItTheLast(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.DisableAutoRemove().Start(repeat, "ONEJOB_STOP_TIMEOUT=5m")
		r.RunNextJob("true")
		last, latch := r.QueueBlockedJob()
		latch.WaitUntilReached()
		waiting := r.Service.QueueJob(sim.NewScriptJob("true"))
		c.WaitForNthPhase("busy", 2)
		c.Signal(syscall.SIGTERM)
		c.WaitForLine("stop requested")
		latch.Release()
		c.AssertExit(0)
		r.AssertJobResult(last, sim.Succeeded)
		r.AssertPool()
		assertRuns(t, c, getExpectedRunSummary(r), "completed/removed")
		if job := r.Service.Job(waiting); job.Acquired {
			t.Errorf("a job was taken after the stop: %+v", job)
		}
	})
}

func TestNoStopIsLostBetweenTwoRuns(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.DisableAutoRemove()
		for _, cue := range []string{`"to":"finish"`, `"to":"remove"`, `"to":"exit"`, `"msg":"report"`} {
			for _, delay := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond} {
				c := r.StartIdle(repeat)
				r.Service.QueueJob(sim.NewScriptJob("true"))
				c.WaitForLine(cue)
				time.Sleep(delay) // it spreads the signals over the gap
				r.StopAndAssertEmptyPool(c)
			}
		}
	})
}

func TestTheIdleTimeoutCountsFromEachJobAndEndsTheContainer(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.QueueJob(sim.NewScriptJob("sleep 3"))
		r.Service.QueueJob(sim.NewScriptJob("true"))
		c := r.Start(repeat, "ONEJOB_IDLE_TIMEOUT=2s")
		c.AssertExit(0)
		r.AssertPool()
		assertRuns(t, c, getExpectedRunSummary(r), getExpectedRunSummary(r), "retired/removed")
	})
}

func TestAFaultThatWouldRecurEndsTheContainer(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		broken := filepath.Join(r.Agent.Home, "broken")
		c := r.Start(repeat, "ONEJOB_BEFORE_HOOK="+r.WriteScript("before", "test ! -e "+broken))
		r.RunNextJob("touch " + broken)
		c.AssertExit(64)
		r.AssertPool()
		assertRuns(t, c, getExpectedRunSummary(r), "misconfigured/none")
	})
}

func TestARefusedVersionEndsTheContainer(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformGitHub)
	r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
	c := r.Start(repeat, "ONEJOB_AGENT_UPDATE=false")
	c.AssertExit(7)
	assertRuns(t, c, "version_refused/removed")
}

func TestAnOutageIsWaitedOutWithGrowingPauses(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		outage := r.Service.InjectFault(sim.Fault{On: sim.AllOps, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		c := r.Start(repeat, "ONEJOB_OUTAGE_TIMEOUT=1s", "ONEJOB_REMOVE_TIMEOUT=1s")
		delay, _ := time.ParseDuration(c.WaitForLine(`"failures":2`).ParseLog().Text("delay"))
		if delay < 3*time.Second {
			t.Errorf("the second delay is %s", delay)
		}
		outage.Clear()
		r.RunNextJob("true")
		r.StopAndAssertEmptyPool(c)
	})
}

func TestAStopEndsAPause(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.CrashAt(behavior.JobAnnounced))
		r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout, s.PickupTimeout = time.Millisecond, time.Hour })
		c := r.Start(repeat)
		job := r.Service.QueueJob(sim.NewScriptJob("true"))
		c.WaitForPhase("remove")
		r.Service.AbandonJob(job)
		c.AssertLog("delaying the next registration after a failed run", fixture.Attrs{"failures": "1"})
		r.StopAndAssertEmptyPool(c)
		if all := getReports(c); len(all) != 2 || all[0].Outcome != "failed" || all[1].Outcome != "stopped" {
			t.Errorf("the runs were %+v", all)
		}
	})
}

func TestARegistrationTokenServesUntilItExpires(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformGitHub)
	c := r.StartIdle(repeat, "ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN="+r.GitHub().IssueRegistrationToken())
	fixture.AssertContains(t, c.WaitForLine("lasts an hour").Text, "ONEJOB_REPEAT", " UTC", "ONEJOB_REGISTRATION_TOKEN_FILE")
	r.RunNextJob("true")
	last, latch := r.QueueBlockedJob()
	latch.WaitUntilReached()
	r.Service.InjectFault(sim.Fault{On: sim.AllOps, By: sim.ByConfigure, Do: sim.RespondStatus(http.StatusUnauthorized)})
	latch.Release()
	r.AssertJobResult(last, sim.Succeeded)
	c.AssertExit(77)
	r.AssertPool()
}

func TestAControllersConfigurationIsRefused(t *testing.T) {
	r := fixture.NewRepeat(t, sim.PlatformGitHub)
	jit, _ := r.GitHub().GenerateJITConfig("controlled")
	spec := r.NewSpec(repeat, "ONEJOB_TOKEN", "ONEJOB_JIT_CONFIG="+jit)
	for _, spec := range []harness.Spec{spec, spec.WithArgs("check")} {
		c := r.Run(spec)
		c.AssertExit(64)
		fixture.AssertContains(t, c.Output(), "ONEJOB_REPEAT", "only one job")
	}
}

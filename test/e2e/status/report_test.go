package status

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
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

// reportOf checks that the file holds one small JSON object and that the log ends with the same.
func reportOf(r *fixture.Fixture, c *fixture.Container) (fields map[string]any) {
	r.T.Helper()
	c.WaitForExit()
	file := fixture.ReadFile(r.T, r.Agent.Home+"/report.json")
	if err := json.Unmarshal([]byte(file), &fields); err != nil || len(file) > 4096 || strings.Count(file, "\n") != 1 {
		r.T.Fatalf("the report has %d bytes and is not one small line of JSON (%v): %s", len(file), err, file)
	}
	r.AssertNoSecret(file)
	lines := slices.DeleteFunc(c.Lines(), func(line harness.Line) bool { return !line.IsStderr })
	last, file := lines[len(lines)-1], strings.TrimSpace(file)
	inLog := last.Text == file
	if slices.Contains(c.Spec.Env, "ONEJOB_LOG_FORMAT=json") {
		inLog = last.ParseLog().Text("msg") == "report" && strings.HasSuffix(last.Text, `"report":`+file+"}")
	}
	if !inLog {
		r.T.Errorf("the log ends with %s, not with %s", last.Text, file)
	}
	return fields
}

func TestTheReportHasEveryFieldInBothLogFormats(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				r.SetBehaviors(behavior.ExitAt(behavior.Start, 2).LimitToLaunches(1))
				r.Service.QueueJob(sim.JobSpec{Name: "unit tests", Steps: []sim.Step{{Run: "sleep 0.2; false"}}})
				began := time.Now() // a container's own start is noted late on a busy machine
				c := r.StartWithSocket("ONEJOB_NAME=reported", "ONEJOB_LOG_FORMAT="+format, "ONEJOB_LOG_LEVEL=error")
				exit := c.AssertExit(0)
				fields := reportOf(r, c)
				if cpu, _ := fields["cpu_seconds"].(float64); cpu <= 0 {
					t.Errorf("the report has no CPU time: %v", fields)
				}
				for _, varies := range []string{"seconds", "cpu_seconds", "peak_memory_bytes"} {
					delete(fields, varies)
				}
				job, _ := fields["job"].(map[string]any)
				maps.DeleteFunc(job, func(key string, _ any) bool { return key != "name" && key != "result" }) // its origin has a test of its own
				want := fmt.Sprintf("map[agent:map[id:101 name:reported] api_calls:%d exit_code:0 job:map[name:unit tests result:Failed] outcome:completed "+
					"platform:%s reason:the job completed registration:removed registrations:1 relaunches:1]", r.Service.Counters().CountAdminCalls(), r.Service.Platform())
				if got := fmt.Sprint(fields); got != want {
					t.Errorf("the report is\n%s, want\n%s", got, want)
				}

				seconds, total := c.WaitForReport().Seconds, 0.0
				for _, spent := range seconds {
					total += spent
				}
				fixture.AssertContains(t, fmt.Sprint(slices.Sorted(maps.Keys(seconds))), "prepare", "register", "connect", "busy", "finish", "remove")
				if took := exit.Time.Sub(began).Seconds(); total < 0.2 || total > took {
					t.Errorf("the phases %v do not fit a run of %.3f s", seconds, took)
				}
			})
		})
	}
}

func TestBadSettingsAreReportedToo(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c := r.StartWithSocket("ONEJOB_IDLE_TIMEOUT=" + strings.Repeat("<", 5000))
	if fields := reportOf(r, c); fields["outcome"] != "misconfigured" || fields["exit_code"] != 64.0 || fields["registration"] != "none" {
		t.Errorf("the report is %v", fields)
	}
}

func TestTheReportStaysSmallWhateverAJobLeavesBehind(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		// JSON spends six bytes on each "<".
		var entries []string
		for n := range 32 {
			entries = append(entries, fmt.Sprintf(`{"name":"%s","id":%d}`, strings.Repeat("<", 256), 1000+n))
		}
		if err := os.WriteFile(r.StateFilePath(), []byte(`{"version":1,"registrations":[`+strings.Join(entries, ",")+"]}"), 0o644); err != nil {
			t.Fatal(err)
		}
		r.Service.InjectFault(sim.Fault{On: sim.OpGet, By: sim.BySupervisor, Do: sim.RespondStatus(http.StatusBadRequest)})
		r.Service.QueueJob(sim.JobSpec{Name: strings.Repeat("<", 1000), Steps: []sim.Step{{Run: "true"}}})
		c := r.StartWithSocket("ONEJOB_REMOVE_TIMEOUT=1s")
		c.AssertExit(75)
		if fields := reportOf(r, c); fields["registration"] != "left" || fields["left_behind"] == nil {
			t.Errorf("the report is %v", fields)
		}
	})
}

func TestALineAboutAWaitSaysWhatWasExpectedAndSeenAndWhenItEnds(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(http.StatusBadGateway)})
		for message, c := range map[string]*fixture.Container{"unable to listen": r.StartWithSocket(), "waiting for the service": r.StartSweep()} {
			if log := c.WaitForLine(message).ParseLog(); log.Text("expected") == "" || !strings.Contains(log.Text("seen"), "502") || log.Text("gives_up_in") == "" {
				t.Errorf("the line is %v", log)
			}
		}
	})
}

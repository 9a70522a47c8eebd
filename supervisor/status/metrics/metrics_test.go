package metrics

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/sweep"
)

func assertSamples(t *testing.T, answer *httptest.ResponseRecorder, want ...string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(answer.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			got = append(got, strings.TrimSpace(strings.TrimPrefix(line, "onejob_")))
		}
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestWhatIsUnknownIsAbsentAndALabelStaysText(t *testing.T) {
	run := RunSnapshot{Build: BuildInfo{Version: "a\"} 1\nb\\\xff"}, Phase: "idle", Phases: []lifecycle.Phase{"busy", "idle"}}
	answer := httptest.NewRecorder()
	run.WriteResponse(answer)
	assertSamples(t, answer, "api_calls_total 0", `build_info{version="a\"} 1\nb\\"} 1`, "jobs_lost_total 0", "jobs_total 0", "memory_kills_total 0", `phase{phase="busy"} 0`, `phase{phase="idle"} 1`,
		"relaunches_total 0", "unable_to_listen_seconds 0")

	run = RunSnapshot{Usage: provider.APIUsage{CallCount: 3, QuotaLimit: 5000}, AgentExpiry: time.Unix(1800000001, 0), RelaunchCount: 2, UnableToListenSeconds: 1.5}
	answer = httptest.NewRecorder()
	run.WriteResponse(answer)
	assertSamples(t, answer, "agent_expiry_timestamp_seconds 1800000001", "api_calls_total 3", "api_quota_limit 5000", "api_quota_remaining 0",
		"build_info 1", "jobs_lost_total 0", "jobs_total 0", "memory_kills_total 0", "relaunches_total 2", "unable_to_listen_seconds 1.5")
}

func TestOnlyAWholeSweepCountsAsASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sweeps := &SweepCollector{GetUsage: func() provider.APIUsage { return provider.APIUsage{} }}
		want := func(samples ...string) {
			t.Helper()
			answer := httptest.NewRecorder()
			sweeps.ServeHTTP(answer, nil)
			assertSamples(t, answer, append([]string{"api_calls_total 0", "build_info 1"}, samples...)...)
			time.Sleep(time.Minute)
		}
		pool := func(offline string, rest ...string) []string {
			return append([]string{`sweep_agents{state="busy"} 1`, `sweep_agents{state="idle"} 1`,
				`sweep_agents{state="offline"} ` + offline, `sweep_agents{state="placeholder"} 1`}, rest...)
		}
		decisions := []sweep.Result{
			{Action: sweep.Kept, Agent: provider.AgentInfo{Online: true}}, {Action: sweep.Kept, Agent: provider.AgentInfo{Online: true, Busy: true}},
			{Action: sweep.Kept, Agent: provider.AgentInfo{IsPlaceholder: true}}, {Action: sweep.Removed},
		}
		const succeeded = "sweep_last_success_timestamp_seconds 946684860"

		want("sweep_removals_total 0")
		sweeps.RecordSweep(decisions, nil)
		want(pool("0", succeeded, "sweep_removals_total 1")...)
		sweeps.RecordSweep(append(decisions, sweep.Result{Action: sweep.NotRemoved}), nil)
		want(pool("1", succeeded, "sweep_removals_total 2")...)
		sweeps.RecordSweep(nil, errors.New("an outage"))
		want(succeeded, "sweep_removals_total 2")
	})
}

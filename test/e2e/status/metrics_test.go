package status

import (
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// wantPromtoolAccepts comes last in a test, so that the rest runs where it is missing.
func wantPromtoolAccepts(t *testing.T, page string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		fixture.SkipUnsupported(t, "promtool is missing; run scripts/deploy-tools.sh .tools")
	}
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(page)
	if complaints, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v: %s\n%s", err, complaints, page)
	}
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(text) {
			t.Errorf("no line is %s in:\n%s", pattern, text)
		}
	}
}

func TestARunsMetricsFollowAnOutageAndItsEnd(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		at := fixture.NewListenAddress()
		r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 5000 })
		outage := r.Service.InjectFault(sim.Fault{On: sim.AllOps, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		c := r.StartWithSocket("ONEJOB_LISTEN=" + at)
		c.WaitForLine("unable to listen")
		page := r.WaitForResponse(at+"/metrics", `onejob_unable_to_listen_seconds (0\.|[1-9])`)
		wantMatch(t, page, `onejob_phase{phase="register"} 1`, `onejob_phase{phase="idle"} 0`)
		fixture.AssertNotContains(t, page, "expiry")

		outage.Clear()
		c.WaitForPhase("idle")
		c.SignalProcess(r.Agent.ListenerName(), syscall.SIGKILL)
		c.WaitForNthPhase("idle", 2)
		page = r.WaitForResponse(at+"/metrics", "agent_version")
		wantMatch(t, page, `onejob_phase{phase="register"} 0`, `onejob_phase{phase="idle"} 1`, "onejob_unable_to_listen_seconds 0",
			`onejob_relaunches_total [1-9]`, `onejob_api_calls_total [1-9]\d*`,
			`onejob_build_info{version=".+",agent_version="\d+\.\d+\.\d+",platform="`+r.Service.Platform()+`"} 1`)
		if r.IsGitHub() {
			wantMatch(t, page, "onejob_api_quota_limit 5000", `onejob_api_quota_remaining 49\d\d`)
		}
		wantPromtoolAccepts(t, page)
	})
}

func TestARepeatingSweepServesThePoolAndItsRemovals(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		at := fixture.NewListenAddress()
		r.StartWithSocket().WaitForPhase("idle")
		r.SeedStaleAgents(3)
		c := r.NewSibling().StartSweep("--every=100ms", "--listen="+at)
		c.WaitForLine("swept")
		page := r.WaitForResponse(at+"/metrics", "onejob_sweep_removals_total 3\n")
		wantMatch(t, page, `onejob_sweep_agents{state="idle"} 1`, `onejob_sweep_agents{state="offline"} 0`, `onejob_sweep_last_success_timestamp_seconds \d{10}`)
		r.AssertHTTP("GET", at+"/healthz", 200)
		c.Signal(syscall.SIGTERM)
		c.AssertExit(0)
		wantPromtoolAccepts(t, page)
	})
}

func TestASweepWhoseAddressIsTakenWarnsAndSweeps(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	fixture.Must(t, err)
	defer func() { _ = taken.Close() }()
	r.SeedStaleAgents(1)
	c := r.StartSweep("--every=100ms", "--listen="+taken.Addr().String())
	fixture.AssertContains(t, c.WaitForLine("without metrics").Text, "ONEJOB_LISTEN")
	r.WaitUntil("the pool to empty", func() bool { return len(r.Service.Records()) == 0 })
}

package lifecycle

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	pausedLine  = "protecting the job"
	resumedLine = "resuming the listener"
)

// startRenewing runs a job whose lease is renewed every 300 ms. The stand-in's bug then takes a few seconds.
func startRenewing(r *fixture.Fixture, env ...string) busyContainer {
	r.SetBehaviors(behavior.ScaleTime(0.005))
	return startBusy(r, "", env...)
}

// failRenewals leaves the polls alone, as on this clock their tenth error would come in seconds.
func failRenewals(r *fixture.Fixture, effect sim.Effect) *sim.Injection {
	if effect == nil {
		return r.Service.RefuseConnections(sim.OpRenew)
	}
	return r.Service.InjectFault(sim.Fault{On: sim.OpRenew, Do: effect})
}

func untilRenewed(r *fixture.Fixture, id sim.JobID) {
	r.T.Helper()
	before := r.Service.Job(id).LeaseExpiresAt
	r.WaitUntil("a renewal", func() bool { return r.Service.Job(id).LeaseExpiresAt.After(before) })
}

func TestAJobSurvivesAnOutageOfItsRenewals(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, map[string]sim.Effect{"refusals": nil, "503s": sim.RespondStatus(503), "hangs": sim.Hang()}, func(t *testing.T, r *fixture.Fixture, effect sim.Effect) {
		b := startRenewing(r, "ONEJOB_LOG_LEVEL=debug")
		outage := failRenewals(r, effect)
		paused := b.WaitForLine(pausedLine)
		b.WaitForLine("renewals would still fail")
		time.Sleep(time.Until(paused.Time.Add(3 * time.Second))) // past the time of the next try
		outage.Clear()
		b.WaitForLine(resumedLine)
		untilRenewed(r, b.job)

		if until, err := time.Parse(time.RFC3339, paused.ParseLog().Text("until")); err != nil || until.Sub(paused.Time).Round(10*time.Second) != time.Minute {
			t.Errorf("the pause of %s was to last until %s (%v), want a minute", paused.Time, until, err)
		}
		if counted := b.finishJob(r).ProtectedSeconds; counted < 3 {
			t.Errorf("the report counts %g s of protection", counted)
		}
		for _, call := range r.Service.Calls() {
			if call.Op == sim.OpRenew && call.By == sim.BySupervisor && call.Token != "" {
				t.Fatal("a probe bore a credential")
			}
		}
	})
}

func TestWithoutTheGuardTheJobIsLostAsUnderAnyEntrypoint(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, map[string]bool{"switched off": true, "no log": false}, func(t *testing.T, r *fixture.Fixture, off bool) {
		b := startRenewing(r, fmt.Sprint("ONEJOB_LEASE_GUARD=", !off))
		if !off {
			fixture.Must(t, os.RemoveAll(filepath.Join(r.Agent.Dir, "_diag")))
		}
		failRenewals(r, sim.ResetConnection())
		report := b.WaitForReport()
		assertEqual(t, "the reported result", report.Job.Result, "Abandoned")
		assertEqual(t, "seconds of protection", report.ProtectedSeconds, 0)
		assertEqual(t, "probes", r.Service.Counters().Supervisor[sim.OpRenew], 0)
		r.AssertPool()
	})
}

func TestAProbeThatIsBlockedOrWrongCostsNoJob(t *testing.T) {
	runTableOn(t, sim.PlatformGitHub, map[string]sim.Effect{"blocked": sim.ResetConnection(), "always answered": sim.RespondStatus(401)}, func(_ *testing.T, r *fixture.Fixture, probe sim.Effect) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.LeaseDuration = 50 * time.Second }) // too short for any pause but the last
		r.Service.InjectFault(sim.Fault{On: sim.OpRenew, By: sim.BySupervisor, Do: probe})
		b := startRenewing(r)
		outage := failRenewals(r, sim.ResetConnection())
		b.WaitForLine(pausedLine)
		outage.Clear()
		fixture.AssertContains(r.T, b.WaitForLine(resumedLine).Text, "the next renewal is due")
		untilRenewed(r, b.job)
		b.finishJob(r)
	})
}

func TestAJobThatEndsWhileItIsProtectedIsReported(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	b := startRenewing(r)
	failRenewals(r, sim.ResetConnection())
	b.WaitForLine(pausedLine)
	assertEqual(t, "the reported result", b.finishJob(r).Job.Result, "Succeeded")
}

func TestAGatewayThatIsBackBeforeTheServiceCostsOneTryAndNoJob(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	b := startRenewing(r, "ONEJOB_LOG_LEVEL=debug")
	refusals := failRenewals(r, nil)
	b.WaitForLine("renewals would still fail")
	gateway := failRenewals(r, sim.BehindGateway(sim.ResetConnection()))
	refusals.Clear()
	fixture.AssertContains(t, b.WaitForLine(resumedLine).Text, "the service responds again")
	b.WaitForLine(`"tries_left":3`)
	gateway.Clear()
	r.WaitTimeout += time.Minute // the probe has wasted a try, so it is now slow to be believed
	untilRenewed(r, b.job)
	b.finishJob(r)
}

func TestAStopThatLetsTheJobRunLeavesItProtected(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	b := startRenewing(r, longStopTimeout)
	outage := failRenewals(r, nil)
	b.WaitForLine(pausedLine)
	requestStop(b.Container, sigTERM)
	outage.Clear()
	fixture.AssertContains(t, b.WaitForLine(resumedLine).Text, "the service responds again")
	untilRenewed(r, b.job)
	b.finishJob(r)
}

func TestAStopsDeadlineResumesTheListenerWhichCancelsTheJob(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	b := startRenewing(r)
	failRenewals(r, sim.ResetConnection())
	b.WaitForLine(pausedLine)
	b.Signal(sigTERM)
	assertRemoved(r, b.Container, 143, "cancelled")
	assertInterrupted(r, b.job)
}

// The shell adopts the listener within its session, so the kernel sees no orphaned group to wake.
func TestAListenerThatIsPausedWhenOnejobIsKilledRunsOn(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	r.SetBehaviors(behavior.ScaleTime(0.005))
	spec := r.NewSpec()
	spec.Command = append([]string{"sh", "-c", `"$@"; exec sleep 600`, "sh"}, spec.Command...)
	b := runBusy(r, spec, "")
	outage := failRenewals(r, nil)
	b.WaitForLine(pausedLine)
	listener := b.WaitForProcess("Runner.Listener")
	r.PollUntil("the listener to stop", func() bool { return harness.IsStopped(listener.PID) })
	b.SignalProcess("onejob", syscall.SIGKILL)
	r.PollUntil("the listener to resume or end", func() bool { return !harness.IsStopped(listener.PID) })
	outage.Clear()
}

func TestAForgedLogSendsNoProbeToAnotherHost(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	var asked atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Store(true) }))
	defer other.Close()
	b := startBusy(r, fmt.Sprintf(`now=$(date -u '+%%F %%TZ')
		printf '%%s\n' "[$now ERR  GitHubActionsService] POST request to %s/renewjob failed." \
			"[$now WARN RunServer] Back off 9 seconds before next retry. 4 attempt left." >>%s/_diag/Runner_*`,
		strings.Replace(other.URL, "127.0.0.1", "localhost", 1), r.Agent.Dir), "ONEJOB_LOG_LEVEL=debug")
	b.WaitForLine("is not in the broker's domain")
	b.finishJob(r)
	assertEqual(t, "the other host was asked", asked.Load(), false)
}

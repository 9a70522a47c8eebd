package status

import (
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// untilConnected waits until that many clients hold a connection to the socket: the kernel lists its name again for each.
func untilConnected(r *fixture.Fixture, name string, clients int) {
	r.T.Helper()
	r.PollUntil("clients to connect to "+name, func() bool { return strings.Count(fixture.ReadFile(r.T, "/proc/net/unix"), " "+name+"\n") > clients })
}

func TestStatusFollowsTheRun(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		fixture.AssertContains(t, r.AssertStatus(1), "onejob is not running here")
		r.AssertStatus(0, "--wait")
		r.AssertStatus(64, "--no-such-flag")

		gate := r.Service.BlockRequest(sim.OpRegister, sim.Before)
		c := r.StartWithSocket("ONEJOB_NAME=watched", "ONEJOB_STOP_TIMEOUT=off")
		r.WaitForBlockedRequest(gate)
		fixture.AssertContains(t, r.AssertStatus(0), "phase:    register")
		r.AssertStatus(1, "--ready")
		gate.Release()
		c.WaitForPhase("idle")
		fixture.AssertContains(t, r.AssertStatus(0, "--ready"), "phase:    idle", `agent:    "watched" (id 101)`, "platform: "+r.Service.Platform())

		_, latch := r.QueueBlockedJob()
		latch.WaitUntilReached()
		c.WaitForLine("Running job")
		c.WaitForPhase("busy")
		c.Signal(syscall.SIGTERM)
		c.WaitForLine("SIGTERM")
		text := r.AssertStatus(0, "--json", "--ready")
		if !json.Valid([]byte(text)) {
			t.Errorf("%q is not one JSON object", text)
		}
		fixture.AssertContains(t, text, `"phase":"busy"`, `"phase_seconds":`, `"ready":true`, `"stopping":true`, `"agent":{"name":"watched","id":101}`, `"job":{"name":"build"`, `"relaunches":0`)

		latch.Release()
		c.AssertExit(0)
		r.AssertStatus(1)
	})
}

func TestWaitEndsWhenThereWillBeNoJobOrOnASignal(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		end  func(agent, hook *fixture.Container)
		code int
	}{
		"retired":     {func(agent, _ *fixture.Container) { agent.Signal(syscall.SIGTERM) }, 0},
		"killed":      {func(agent, _ *fixture.Container) { agent.Kill() }, 0},
		"hook's stop": {func(_, hook *fixture.Container) { hook.Signal(syscall.SIGTERM) }, 143},
	} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformGitHub)
			agent := r.StartWithSocket()
			agent.WaitForPhase("idle")
			hook := r.StartCommand("status", "--wait")
			untilConnected(r, r.StatusSocketPath(), 1)
			test.end(agent, hook)
			hook.AssertExit(test.code)
		})
	}
}

// No other test may use the default sockets, as they all share one network.
func TestASidecarAndAJobFindTheirOnejobWithNoSetUp(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	sidecar := r.NewCommandSpec("status", "--wait")
	sidecar.Env, sidecar.Dir = nil, "/"
	_, firstJob := r.QueueBlockedJob()
	first := r.Start("ONEJOB_NAME=first")
	firstJob.WaitUntilReached()
	early := r.Run(sidecar)
	untilConnected(r, "@onejob", 1)

	// Other containers on the same network, as with --network=host, must see themselves, PID 1 or not.
	for name, init := range map[string][]string{"own": nil, "behind-an-init": {sidecar.Command[0], "--"}} {
		inside := r.Service.QueueJob(sim.NewScriptJob(sidecar.Command[0] + " status"))
		s := r.NewSibling().NewSpec("ONEJOB_NAME=" + name)
		s.Command = append(init, s.Command...)
		r.Run(s).AssertExit(0)
		fixture.AssertContains(t, r.AssertJobResult(inside, sim.Succeeded).Log, `"`+name+`"`)
	}

	_, secondJob := r.QueueBlockedJob()
	second := r.NewSibling().Start("ONEJOB_NAME=second")
	secondJob.WaitUntilReached()
	firstJob.Release()
	first.AssertExit(0)
	late := r.Run(sidecar)
	untilConnected(r, "@onejob/2", 2) // both hooks now wait for the second
	secondJob.Release()
	early.AssertExit(0)
	late.AssertExit(0)
	second.AssertExit(0)
}

func TestAFrozenOnejobIsUnhealthy(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c := r.StartWithSocket()
	c.WaitForPhase("idle")
	r.SuspendProcess(c.PID())
	fixture.AssertContains(t, r.AssertStatus(1), "does not respond")
}

func TestTheRoutesAreReadOnlyAndHealthyInAnOutage(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		at := fixture.NewListenAddress()
		outage := r.Service.InjectFault(sim.Fault{On: sim.AllOps, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		c := r.StartWithSocket("ONEJOB_LISTEN=" + at)
		c.WaitForLine("unable to listen")
		r.AssertHTTP("GET", at+"/healthz", 200)
		r.AssertHTTP("GET", at+"/readyz", 503)
		fixture.AssertContains(t, r.AssertHTTP("GET", at+"/status", 200), `"trouble":"`, "503")

		job, latch := r.QueueBlockedJob()
		outage.Clear()
		latch.WaitUntilReached()
		c.WaitForPhase("busy")
		outage = r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.ResetConnection()})
		for _, route := range []string{"/healthz", "/readyz", "/status"} {
			r.AssertHTTP("GET", at+route, 200)
			r.AssertHTTP("POST", at+route, 405)
		}
		r.AssertHTTP("GET", at+"/debug/pprof/", 404)
		outage.Clear()
		latch.Release()
		c.AssertExit(0)
		r.AssertJobResult(job, sim.Succeeded)
	})
}

func TestAnAddressThatCannotBeServedExits64BeforeRegistering(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	for name, value := range map[string]string{"ONEJOB_LISTEN": taken.Addr().String(), "ONEJOB_STATUS_SOCKET": r.Agent.Home + "/no/such"} {
		c := r.StartWithSocket(name + "=" + value)
		c.AssertExit(64)
		fixture.AssertContains(t, c.WaitForReport().Reason, name)
	}
	if r.Service.Counters().Registrations > 0 {
		t.Error("it registered")
	}
}

package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// logged is the text of onejob's own lines at a level.
func logged(c *fixture.Container, level string) string {
	var text strings.Builder
	for _, line := range c.Lines() {
		if line.ParseLog().Text("level") == level {
			text.WriteString(line.Text + "\n")
		}
	}
	return text.String()
}

func TestAJobInAContainerThatSharesDiagIsNotOurs(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		neighbour := r.NewSibling()
		ours, shared := filepath.Join(r.Agent.Dir, "_diag"), filepath.Join(neighbour.Agent.Dir, "_diag")
		fixture.Must(t, os.Mkdir(ours, 0o777))
		fixture.Must(t, os.Mkdir(shared, 0o777))
		spec := r.NewSpec("ONEJOB_NAME=idle", "ONEJOB_EXIT_TIMEOUT=1ms")
		spec.Mounts = []harness.Mount{harness.Bind(shared, ours)}
		c := r.Run(spec)
		c.WaitForPhase("idle")

		theirs := r.Service.QueueJob(sim.JobSpec{Agent: "busy", Steps: []sim.Step{{Run: "true"}}})
		neighbour.Start("ONEJOB_NAME=busy").AssertExit(0)
		r.AssertJobResult(theirs, sim.Succeeded)
		assertEqual(t, "it took the neighbour's job for its own", slices.Contains(c.Phases(), "busy"), false)
		assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
	})
}

func TestAKilledWorkerThatAzureStillWaitsForIsAFailure(t *testing.T) {
	runTableOn(t, sim.PlatformAzure, map[string]bool{"its record says so": true, "its record cannot be read": false}, func(_ *testing.T, r *fixture.Fixture, readable bool) {
		b := startBusy(r, "", "ONEJOB_REMOVE_TIMEOUT=1s")
		waitForRequests(r, sim.OpDisable, 1) // so onejob has seen the worker
		if !readable {
			r.Service.InjectFault(sim.Fault{On: sim.OpGet, By: sim.BySupervisor, Do: sim.Hang()})
		}
		b.SignalProcess(r.Agent.WorkerName(), sigKILL)
		assertLeftBehind(r, b.Container, 70, "failed")
		fixture.AssertContains(r.T, logged(b.Container, "ERROR"), "worker")
		fixture.AssertContains(r.T, logged(b.Container, "WARN"), `"diagnostic log","program":"worker"`, "Job message")
	})
}

func TestAJobThatTheListenerGivesUpIsAFailure(t *testing.T) {
	type cause struct {
		begin func(*fixture.Fixture, sim.JobID)
		says  []string
	}
	runTable(t, map[string]cause{
		"its lease is lost": {func(r *fixture.Fixture, job sim.JobID) { r.Service.AbandonJob(job) }, []string{"Abandoned"}},
		"its poll gets 401": {
			func(r *fixture.Fixture, _ sim.JobID) {
				r.Service.InjectFault(sim.Fault{On: sim.OpPoll, By: sim.ByListener, Do: sim.RespondStatus(401)})
			},
			[]string{"Canceled", "An error occurred"},
		},
	}, func(t *testing.T, r *fixture.Fixture, c cause) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		b := startBusy(r, "")
		c.begin(r, b.job)
		fixture.AssertContains(t, assertRemoved(r, b.Container, 70, "failed").Reason, c.says...)
		fixture.AssertContains(t, logged(b.Container, "ERROR"), c.says...)
	})
}

func TestARunThatEndsBadlyHasALineAtError(t *testing.T) {
	type ending struct {
		start func(*fixture.Fixture) *fixture.Container
		code  int
		says  string
	}
	endings := map[string]ending{
		"a wrong token": {func(r *fixture.Fixture) *fixture.Container { return r.Start("ONEJOB_TOKEN=wrong") }, 77, "ONEJOB_TOKEN"},
		"a wrong pool":  {func(r *fixture.Fixture) *fixture.Container { return r.Start("ONEJOB_POOL=Nowhere") }, 64, "Nowhere"},
		"an outage": {func(r *fixture.Fixture) *fixture.Container {
			r.Service.RefuseConnections(sim.AllOps)
			return r.Start("ONEJOB_OUTAGE_TIMEOUT=500ms")
		}, 69, "ONEJOB_OUTAGE_TIMEOUT"},
		"a refused version": {func(r *fixture.Fixture) *fixture.Container {
			r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
			return r.Start()
		}, 7, "rebuild the image"},
	}
	t.Parallel()
	for name, e := range endings {
		for _, platform := range sim.Platforms {
			if e.code == 7 && platform == sim.PlatformAzure {
				continue // it updates its agents instead
			}
			t.Run(name+"/"+platform, func(t *testing.T) {
				t.Parallel()
				c := e.start(fixture.New(t, platform, sim.Options{Scope: sim.Organization}))
				c.AssertExit(e.code)
				fixture.AssertContains(t, logged(c, "ERROR"), e.says)
			})
		}
	}
}

func TestARunThatEndsWellHasNoErrorAndShowsNoLog(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c, _ := runJob(r)
		assertEqual(t, "errors", logged(c, "ERROR"), "")
		fixture.AssertNotContains(t, c.Output(), "diagnostic log")
	})
}

func TestALogThatIsOnStdoutIsNotShownAgain(t *testing.T) {
	r := newFixture(t, sim.PlatformGitHub)
	r.SetBehaviors(behavior.ExitAt(behavior.JobAnnounced, 2))
	r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 0 })
	r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1")
	assertRemoved(r, c, 70, "failed")
	fixture.AssertNotContains(t, c.Output(), "diagnostic log")
}

// Root in a container may not look into another user's processes, yet must find the worker's log among the others.
func TestAnotherUsersWorkerIsToldFromItsNeighboursByTheLogThatItHolds(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	fixture.RequireSecondUser(t)
	spec := r.NewSpec("ONEJOB_USER=1001:1001", "ONEJOB_REMOVE_TIMEOUT=1s")
	spec.AsRoot = true
	r.Service.QueueJob(sim.NewScriptJob("sleep 600"))
	c := r.Run(spec)
	c.WaitForProcess("sleep")
	waitForRequests(r, sim.OpDisable, 1)
	theirs := filepath.Join(r.Agent.Dir, "_diag", time.Now().UTC().Add(time.Hour).Format("Worker_20060102-150405-utc.log"))
	fixture.Must(t, os.WriteFile(theirs, []byte("[2030-01-01 00:00:00Z INFO Worker] theirs\n"), 0o644))
	c.SignalProcess(r.Agent.WorkerName(), sigKILL)
	c.AssertExit(70)
	fixture.AssertContains(t, logged(c, "WARN"), "Job message")
	fixture.AssertNotContains(t, c.Output(), "theirs")
}

func TestAFixedNameWaitsForAKilledPredecessorToGoOffline(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = 2 * time.Second })
		predecessor := r.NewSibling().StartIdle("ONEJOB_NAME=builder")
		predecessor.Kill()
		c := r.StartIdle("ONEJOB_NAME=builder")
		assertCompleted(r, c, r.Service.QueueJob(sim.NewScriptJob("true")))
	})
}

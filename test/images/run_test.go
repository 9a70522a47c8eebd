//go:build images

package images

import (
	"strings"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestImageRunsOneJobUnderPID1AndHidesTheToken(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		log := c.create().wantJob(`echo "uid $(id -u) under $(cat /proc/1/comm)"
			touch file "$HOME/file"; git --version; curl --version; jq --version; unzip -v
			env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true`)
		fixture.AssertContains(t, log, "uid 1001 under onejob", "PATH=")
		if strings.Contains(log, c.Service.Token()) {
			t.Error("the job has read the token")
		}
	})
}

func TestDockerStopRetiresAnIdleAgent(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		started := c.create().start()
		started.WaitForPhase("idle")
		c.docker("stop", c.name)
		started.AssertExit(0)
		wantOutcome(t, started, "stopped")
	})
}

func TestDockerStopCancelsAJobWithinItsDefaultTimeout(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		id, latch := c.QueueBlockedJob()
		started := c.create().start()
		latch.WaitUntilReached()
		c.docker("stop", c.name)
		started.AssertExit(143) // the engine's SIGKILL would give 137
		wantOutcome(t, started, "cancelled")
		if job := c.Service.Job(id); !job.Finished || job.Lost || job.Result == sim.Succeeded {
			t.Errorf("the job was not reported as cut short: %+v", job)
		}
	})
}

func TestDockerStopReportsAJobWhoseStepIsTheRealSudo(t *testing.T) {
	c := onGitHub(t, full)
	latch := c.NewJobBarrier()
	id := c.Service.QueueJob(sim.NewScriptJob("exec sudo -n " + latch.Script()))
	started := c.create().start()
	latch.WaitUntilReached()
	c.docker("stop", c.name)
	started.AssertExit(143)
	wantOutcome(t, started, "cancelled")
	if job := c.AssertJobResult(id, sim.Failed); !job.Interrupted || job.Lost {
		t.Errorf("the job was not reported as cut short: %+v", job)
	}
}

func TestDockerStopWithALongTimeoutLetsTheJobFinish(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		id, latch := c.QueueBlockedJob()
		started := c.create("--stop-timeout", "600", "--env", "ONEJOB_STOP_TIMEOUT=600").start()
		latch.WaitUntilReached()
		stopped := make(chan error)
		go func() {
			_, err := runCommand("docker", "stop", c.name)
			stopped <- err
		}()
		started.WaitForLine("stop requested")
		latch.Release()
		started.AssertExit(0)
		fixture.Must(t, <-stopped)
		c.AssertJobResult(id, sim.Succeeded)
	})
}

func TestRestartRemovesWhatDockerKillLeft(t *testing.T) {
	for _, phase := range []string{"idle", "busy"} {
		t.Run(phase, func(t *testing.T) {
			each(t, ready, func(t *testing.T, c *container) {
				c.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 2 * time.Second })
				started := c.create().start()
				started.WaitForPhase("idle")
				dead := c.WaitForOnlineAgent()
				if phase == "busy" {
					_, latch := c.QueueBlockedJob()
					latch.WaitUntilReached()
				}
				c.docker("kill", c.name)
				started.AssertExit(137)
				c.AssertPool(dead.Name)

				started = c.start()
				started.WaitForPhase("idle")
				fresh := c.WaitForOnlineAgent()
				if phase == "busy" { // it can be removed only after the service has abandoned its job
					c.untilRemoved(dead.ID)
				}
				c.AssertPool(fresh.Name)
				id := c.Service.QueueJob(sim.JobSpec{Agent: fresh.Name, Steps: []sim.Step{{Run: "true"}}})
				started.AssertExit(0)
				c.AssertJobResult(id, sim.Succeeded)
			})
		})
	}
}

func TestBinaryImageSweepsWhatDockerKillLeft(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		c.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = 2 * time.Second })
		sweeper := &container{Fixture: c.NewSibling(), image: image(t, binaryOnly, "").name}
		started := c.create().start()
		started.WaitForPhase("idle")
		dead := c.WaitForOnlineAgent()
		c.docker("kill", c.name)
		started.AssertExit(137)
		c.AssertPool(dead.Name)

		sweeper.create("--read-only", "--cap-drop", "ALL", "--", "sweep", "--platform", c.Service.Platform(), "--min-age", "1s", "--every", "1s")
		sweep := sweeper.start()
		c.untilRemoved(dead.ID)
		c.docker("stop", sweeper.name)
		if code := sweep.WaitForExit().Code; code == 137 {
			t.Error("the sweep did not stop until it was killed")
		}
	})
}

func TestRestartAlwaysGivesEachOfFiveJobsItsOwnAgent(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		c.create("--restart", "always").docker("start", c.name)
		defer func() {
			if t.Failed() {
				logs, _ := runCommand("sh", "-c", `docker logs "$0" 2>&1`, c.name)
				t.Log(logs)
			}
		}()
		agents := map[int64]bool{}
		for range 5 {
			id := c.Service.QueueJob(sim.NewScriptJob("true"))
			agent := c.AssertJobResult(id, sim.Succeeded).AgentID
			agents[agent] = true
			c.untilRemoved(agent)
		}
		c.WaitForOnlineAgent()
		c.docker("stop", c.name)
		state := c.docker("inspect", "--format", "{{.RestartCount}} restarts, exit {{.State.ExitCode}}", c.name)
		if len(agents) != 5 || state != "5 restarts, exit 0" {
			t.Errorf("five jobs took %d agents and %s", len(agents), state)
		}
	})
}

func TestOOMInTheJobFailsOnlyTheJobAndIsReported(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		id := c.Service.QueueJob(sim.NewScriptJob("head -c 1G /dev/zero | tail"))
		started := c.create("--memory", "128m", "--memory-swap", "128m").start()
		started.AssertExit(0)
		c.AssertJobResult(id, sim.Failed)
		if report := wantOutcome(t, started, "completed"); report.OOMKills == 0 {
			t.Errorf("the report shows no OOM kill: %+v", report)
		}
	})
}

package removal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func runOneJob(r *fixture.Fixture, env ...string) *fixture.Container {
	r.T.Helper()
	c := r.StartWithSocket(env...)
	c.WaitForPhase("idle") // any earlier, and the service would give the job to the dead predecessor
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c.AssertExit(0)
	r.AssertJobResult(job, sim.Succeeded)
	return c
}

func killInMidJob(r *fixture.Fixture, env ...string) sim.Record {
	_, latch := r.QueueBlockedJob()
	c := r.StartWithSocket(env...)
	latch.WaitUntilReached()
	r.KillContainer(c)
	return r.Service.Records()[0]
}

func TestARestartRemovesAPredecessorKilledInAnyPhase(t *testing.T) {
	t.Parallel()
	for _, phase := range fixture.KillablePhases {
		t.Run(phase, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				r.DisableAutoRemove()
				r.KillInPhase(phase)
				if r.Service.RecordCount() == 0 && phase != "prepare" && phase != "finish" { // a lingering listener's agent is removed early
					t.Fatal("the kill left nothing to recover")
				}
				r.AbandonJobs()
				runOneJob(r)
				r.AssertPool()
				if _, err := os.Stat(r.StateFilePath()); err == nil {
					t.Error("the state file outlived a clean exit")
				}
			})
		})
	}
}

func TestAStartThatFailsStillRemovesItsPredecessor(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.KillInPhase("idle")
		r.StartWithSocket("ONEJOB_BEFORE_HOOK=/bin/false").AssertExit(64)
		r.AssertPool()
	})
}

func TestBusyPredecessorIsRemovedInBackgroundDuringJob(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		predecessor := killInMidJob(r)
		job, barrier := r.QueueBlockedJob()
		c := r.StartWithSocket()
		barrier.WaitUntilReached()
		c.AssertLog("cannot remove an earlier registration yet; retrying in the background", fixture.Attrs{"name": predecessor.Name})
		r.Service.AbandonJob(r.Service.Jobs()[0].ID)
		c.AssertLog("removed", fixture.Attrs{"name": predecessor.Name})
		barrier.Release()
		c.AssertExit(0)
		r.AssertJobResult(job, sim.Succeeded)
		r.AssertPool()
	})
}

func TestBusyPredecessorDelaysNoRestart(t *testing.T) {
	t.Parallel()
	for title, nameSetting := range map[string]string{"random": "ONEJOB_NAME", "fixed": "ONEJOB_NAME=fixed"} {
		t.Run(title, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				predecessor := killInMidJob(r, nameSetting)
				for range 2 {
					report := runOneJob(r, nameSetting).WaitForReport()
					if report.Registration != "removed" || len(report.LeftBehind) != 1 || report.LeftBehind[0].ID != predecessor.ID {
						t.Errorf("the report must list only agent %d in left_behind: %+v", predecessor.ID, report)
					}
					r.AssertPool(predecessor.Name)
				}
				r.AbandonJobs()
				runOneJob(r, nameSetting)
				r.AssertPool()
			})
		})
	}
}

func TestHangingRemovalDelaysNoListener(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.KillInPhase("idle")
		removal := r.Service.BlockRequest(sim.OpDelete, sim.Before)
		c := r.StartWithSocket()
		r.WaitForBlockedRequest(removal)
		c.WaitForPhase("idle")
		removal.Release()
		r.StopAndAssertEmptyPool(c)
	})
}

func TestAPredecessorThatStaysBusyIsReportedAndPassedToTheNextStart(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		old := killInMidJob(r)
		c := r.StartWithSocket("ONEJOB_IDLE_TIMEOUT=1ms", "ONEJOB_REMOVE_TIMEOUT=1s")
		c.AssertExit(75)
		if report := c.WaitForReport(); report.Registration != "left" || len(report.LeftBehind) != 1 || report.LeftBehind[0].ID != old.ID {
			t.Errorf("the report does not name agent %d as left: %+v", old.ID, report)
		}
		r.AbandonJobs()
		runOneJob(r)
		r.AssertPool()
	})
}

func TestARestartTakesBackItsGivenNameFromAPredecessorThatStillLooksOnline(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartWithSocket("ONEJOB_NAME=fixed")
		r.WaitForOnlineAgent()
		r.KillContainer(c)
		runOneJob(r, "ONEJOB_NAME=fixed")
		r.AssertPool()
	})
}

func TestRestartUsesTemporaryNameWhilePredecessorIsBusy(t *testing.T) {
	t.Parallel()
	for title, hasStateFile := range map[string]bool{"with the state file": true, "without the state file": false} {
		t.Run(title, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				r.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = time.Second })
				killInMidJob(r, "ONEJOB_NAME=fixed")
				if !hasStateFile {
					fixture.Must(t, os.Remove(r.StateFilePath()))
				}
				c := r.StartWithSocket("ONEJOB_NAME=fixed")
				c.WaitForPhase("idle")
				if name := r.Service.Records()[1].Name; !strings.HasPrefix(name, "fixed-") {
					t.Errorf("the temporary name is %q, expected the prefix fixed-", name)
				}
				r.AbandonJobs()
				c.WaitForNthPhase("idle", 2)
				r.AssertPool("fixed")
				r.RunNextJob("true")
				c.AssertExit(0)
				r.AssertPool()
			})
		})
	}
}

func TestAStateFileThatAJobRewroteRemovesNoForeignOrPlaceholderAgent(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		foreign := r.Service.SeedRecord(sim.UnmanagedAgent("foreign", time.Hour))
		placeholder := r.Service.SeedRecord(sim.PlaceholderAgent("placeholder", time.Hour))
		both := r.Service.SeedRecord(sim.RecordSeed{Name: "both", Markers: []string{sim.Marker, sim.PlaceholderMarker}})
		live := r.Service.SeedRecord(sim.IdleAgent("live", time.Hour))
		ours := r.Service.SeedRecord(sim.StaleAgent("ours", time.Hour)) // proves that the file was read
		text := fmt.Sprintf(`{"version":1,"registrations":[{"name":"foreign","id":%d},{"name":"foreign"},{"name":"placeholder","id":%d},`+
			`{"name":"placeholder"},{"name":"both","id":%d},{"name":"other","id":%d},{"name":"live"},{"name":"ours","id":%d}]}`,
			foreign.ID, placeholder.ID, both.ID, live.ID, ours.ID)
		latch := r.NewJobBarrier()
		r.Service.QueueJob(sim.NewScriptJob(fmt.Sprintf("echo '%s' >%s", text, r.StateFilePath()), latch.Script()))
		c := r.StartWithSocket()
		latch.WaitUntilReached()
		killed := r.WaitForOnlineAgent()
		r.KillContainer(c)
		r.AbandonJobs()
		r.Service.DeleteRecord(killed.ID)

		runOneJob(r)
		r.AssertPool("foreign", "placeholder", "both", "live")
	})
}

func TestAnUnusableStateFileIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o644) }
	}
	for name, spoil := range map[string]func(string) error{
		"cut short": write(`{"version":1,"regis`),
		"newer":     write(`{"version":2}`),
		"a pipe":    func(path string) error { return syscall.Mkfifo(path, 0o644) },
		"a folder":  func(path string) error { return os.MkdirAll(path+"/full", 0o755) },
	} {
		t.Run(name, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				if err := spoil(r.StateFilePath()); err != nil {
					t.Fatal(err)
				}
				fixture.AssertContains(t, runOneJob(r).Output(), "ignoring the state file")
				r.AssertPool()
			})
		})
	}
}

func TestAFullDiskIsAWarningAndLeaksNothing(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		volume := filepath.Join(r.Agent.Home, "volume")
		fill := r.WriteScript("hook", fmt.Sprintf("cat /dev/zero >%s/filler; true", volume))
		s := r.NewSpecWithSocket("ONEJOB_RUN_DIR="+volume, "ONEJOB_BEFORE_HOOK="+fill)
		s.Mounts = []harness.Mount{harness.ReadOnly(r.Agent.Dir), harness.Tmpfs(volume, 48<<20)}
		c := r.Run(s)
		fixture.AssertContains(t, c.WaitForLine("cannot write the state file").Text, "WARN", "no space left")
		if r.IsGitHub() {
			c.WaitForPhase("connect")
		} else {
			fixture.AssertContains(t, c.WaitForLine("attempt failed").Text, "no space left") // configure itself needs the disk
		}
		c.Signal(syscall.SIGTERM)
		c.AssertExit(0)
		if !c.WaitForReport().DiskFull {
			t.Error("the report does not mention the full disk")
		}
		r.AssertPool()
	})
}

func TestTheStateFileComesBeforeTheRegistrationAndHoldsOnlyNameAndID(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		want := func(entry string) {
			if got, want := fixture.ReadFile(t, r.StateFilePath()), `{"version":1,"registrations":[`+entry+"]}\n"; got != want {
				t.Errorf("the state file is %q, want %q", got, want)
			}
		}
		gate := r.Service.BlockRequest(sim.OpRegister, sim.Before)
		r.StartWithSocket("ONEJOB_NAME=fixed")
		r.WaitForBlockedRequest(gate)
		want(`{"name":"fixed"}`)
		gate.Release()
		r.PollUntil("the id to be written", func() bool { return strings.Contains(fixture.ReadFile(t, r.StateFilePath()), `"id"`) })
		want(fmt.Sprintf(`{"name":"fixed","id":%d}`, r.WaitForOnlineAgent().ID))
	})
}

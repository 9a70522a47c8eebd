package sweep

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestOneSweepRemovesExactlyTheKilled(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const minAge = 2 * time.Second
		r.Service.SetSwitches(func(s *sim.Switches) { s.AutoRemoveDelay, s.SessionLifetime = -1, 2*time.Second })
		for _, phase := range fixture.KillablePhases {
			r.NewSibling().KillInPhase(phase)
		}
		r.AbandonJobs()
		r.WaitUntil("the killed to go offline", func() bool {
			return !slices.ContainsFunc(r.Service.Records(), func(record sim.Record) bool { return record.Online || record.Busy })
		})
		oldEnough := time.After(minAge)
		r.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = time.Minute })
		if size := r.Service.RecordCount(); size < len(fixture.KillablePhases)-2 { // prepare leaves none, and finish may not
			t.Fatalf("the kills left only %d agents", size)
		}

		job, latch := r.QueueBlockedJob()
		busy := r.NewSibling().StartWithSocket("ONEJOB_NAME=working")
		latch.WaitUntilReached()
		r.NewSibling().StartWithSocket("ONEJOB_NAME=live").WaitForPhase("idle")
		r.Service.SeedRecord(sim.UnmanagedAgent("foreign", time.Hour))
		if r.IsGitHub() {
			r.Service.SeedRecord(sim.PlaceholderAgent("onejob-placeholder", time.Hour))
		} else {
			r.NewSibling().StartWithSocket("ONEJOB_PLACEHOLDER=true").AssertExit(0)
			<-oldEnough
		}

		// The starting agent registers just before the last list, and is offline in it.
		list, session := sim.NewRequestBarrier(), r.Service.BlockRequest(sim.OpSession, sim.Before)
		looksBefore := map[bool]int{true: 1}[r.IsGitHub()]
		r.Service.InjectFault(sim.Fault{On: sim.OpList, Do: list.Block(sim.Before), Skip: looksBefore, Times: 1})
		c := r.StartSweep("--min-age", minAge.String())
		r.WaitForBlockedRequest(list)
		starting := r.NewSibling().StartWithSocket("ONEJOB_NAME=starting")
		r.WaitForBlockedRequest(session)
		for _, record := range r.Service.Records() {
			if record.Name == "starting" {
				r.Service.SetState(record.ID, false, false) // however long a loaded machine took to get here
			}
		}
		list.Release()
		c.AssertExit(0)

		r.AssertPool("live", "working", "starting", "foreign", "onejob-placeholder")
		assertDecision(t, c, "live", "kept", "online")
		assertDecision(t, c, "working", "kept", "busy")
		assertDecision(t, c, "starting", "kept", "it may be starting")
		assertDecision(t, c, "foreign", "kept", "not registered by onejob")
		assertDecision(t, c, "onejob-placeholder", "kept", "a placeholder")
		session.Release()
		starting.WaitForPhase("idle")
		latch.Release()
		busy.AssertExit(0)
		r.AssertJobResult(job, sim.Succeeded)
	})
}

func TestAPreviewListsAtOnceAndRemovesNothing(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(1)
		r.Service.SeedRecord(sim.UnmanagedAgent("old-1", time.Hour))
		r.Service.SeedRecord(sim.PlaceholderAgent("old-placeholder", time.Hour))
		for _, args := range [][]string{{"--match=OLD-*"}, {"--match=old-*", "--yes", "--dry-run"}} {
			c := r.StartCommand(append([]string{"sweep", "--json"}, args...)...)
			c.AssertExit(0)
			assertDecision(t, c, "dead-0", "would-remove", "offline")
			assertDecision(t, c, "old-1", "would-remove", "matches --match")
			assertDecision(t, c, "old-placeholder", "kept", "a placeholder")
		}
		r.AssertPool("dead-0", "old-1", "old-placeholder")
	})
}

func TestMatchWithYesReachesUnmarkedAgentsAndKeepWins(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(2)
		for _, name := range []string{"old-1", "old-2", "ci-1", "other"} {
			r.Service.SeedRecord(sim.UnmanagedAgent(name, time.Hour))
		}
		r.Service.SeedRecord(sim.RecordSeed{Name: "old-online", Online: true, Age: time.Hour})
		r.Service.SeedRecord(sim.RecordSeed{Name: "old-assigned", Busy: true, Age: time.Hour})
		c := r.StartSweep("--match=old-*", "--match=ci-?", "--yes", "--keep=old-2", "--keep=dead-1")
		c.AssertExit(0)
		assertDecision(t, c, "old-assigned", "kept", "a job is still assigned")
		r.AssertPool("dead-1", "old-2", "other", "old-online", "old-assigned")
	})
}

func TestMatchNeverEmptiesAnAzurePool(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Service.SeedRecord(sim.UnmanagedAgent("first", time.Hour))
	r.Service.SeedRecord(sim.UnmanagedAgent("second", time.Hour))
	r.Service.SeedRecord(sim.IdleAgent("leaves-after-its-job", time.Hour))
	for range 2 {
		c := r.StartSweep("--match=*", "--yes")
		c.AssertExit(0)
		assertDecision(t, c, "first", "kept", "no other placeholder")
		r.AssertPool("first", "leaves-after-its-job")
	}
}

func TestTheDefaultsGiveATableAndSpareTenMinutes(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Service.AddPool("other")
	r.Service.SeedRecord(sim.StaleAgent("old", 11*time.Minute))
	r.Service.SeedRecord(sim.StaleAgent("young", 8*time.Minute))
	r.Service.SeedRecord(sim.RecordSeed{Name: "elsewhere", Pool: "other", Markers: []string{sim.Marker}, Age: time.Hour})
	c := r.StartCommand("sweep")
	c.AssertExit(0)
	if table := `^ID +NAME +ACTION +REASON\n101 +old +removed +offline for 11m.*\n102 +young +kept +offline for 8m.*\n$`; !regexp.MustCompile(table).MatchString(c.Stdout()) {
		t.Errorf("the table is:\n%s", c.Stdout())
	}
	r.AssertPool("young", "elsewhere")
}

func TestGitHubAgentsAreSeenOfflineTwice(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	waking := r.SeedStaleAgents(2)[0]
	first := r.Service.BlockRequest(sim.OpList, sim.After)
	c := r.StartSweep()
	r.WaitForBlockedRequest(first)
	r.Service.SetState(waking.ID, true, false)
	first.Release()
	c.AssertExit(0)
	assertDecision(t, c, "dead-1", "removed", "seen offline twice")
	r.AssertPool("dead-0")
}

func TestAThrottledListGoesOnFromItsPage(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.SeedStaleAgents(250)
	r.Service.InjectFault(sim.Fault{On: sim.OpList, Do: sim.Throttle(http.StatusForbidden, time.Second), Skip: 2, Times: 1})
	r.StartSweep("--min-age=0").AssertExit(0)
	r.AssertPool()
	if lists := r.Service.Counters().Supervisor[sim.OpList]; lists != 4 {
		t.Errorf("%d requests for three pages and one refusal", lists)
	}
}

func TestASweepStaysInsideTheQuota(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.SeedStaleAgents(30)
	r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit, s.RateWindow = 25, 2*time.Second })
	r.StartSweep().AssertExit(0)
	r.AssertPool()
	refused := slices.DeleteFunc(r.Service.Calls(), func(call sim.Call) bool { return call.Status != http.StatusForbidden })
	if len(refused) > 0 {
		t.Errorf("the service had to refuse %+v", refused)
	}
}

func TestRemovalsKeepTheRateAndHonourRetryAfter(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(4)
		r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.Throttle(http.StatusTooManyRequests, time.Second), Times: 1})
		began := time.Now() // a container's own start is noted late on a busy machine
		exit := r.StartSweep("--rate=120").AssertExit(0)
		r.AssertPool()
		if took := exit.Time.Sub(began); took < time.Second+3*500*time.Millisecond {
			t.Errorf("it took only %s", took)
		}
	})
}

func TestAStaleListIsCheckedBeforeEachRemoval(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		dead := r.SeedStaleAgents(3)
		// The throttling delays the sweep while the pool changes.
		fault := r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.Throttle(http.StatusTooManyRequests, 3*time.Second), Times: 1})
		c := r.StartSweep()
		r.WaitUntil("the first removal", func() bool { return fault.HitCount() > 0 })
		r.Service.SetState(dead[1].ID, true, false)
		r.Service.DeleteRecord(dead[2].ID)
		c.AssertExit(0)
		assertDecision(t, c, "dead-1", "kept", "checked again before removal: online")
		assertDecision(t, c, "dead-2", "removed", "already gone")
		r.AssertPool("dead-1")
	})
}

func TestAnAgentThatGetsAJobAtTheLastMomentIsKept(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		dead := r.SeedStaleAgents(1)[0]
		gate := r.Service.BlockRequest(sim.OpDelete, sim.Before)
		c := r.StartSweep()
		r.WaitForBlockedRequest(gate)
		r.Service.SetState(dead.ID, true, true)
		gate.Release()
		c.AssertExit(0)
		assertDecision(t, c, "dead-0", "kept", "busy")
	})
}

func TestASecondSweeperDoesNoHarm(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(5)
		gate := r.Service.BlockRequest(sim.OpDelete, sim.Before)
		slow := r.StartSweep()
		r.WaitForBlockedRequest(gate)
		r.StartSweep().AssertExit(0)
		gate.Release()
		slow.AssertExit(0)
		assertDecision(t, slow, "dead-4", "removed", "already gone")
		r.AssertPool()
	})
}

func TestASignalEndsTheRemovalsAndNamesWhatIsLeft(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(2)
		c := r.StartSweep("--rate=1")
		r.WaitUntil("the first removal", func() bool { return r.Service.RecordCount() == 1 })
		c.Signal(syscall.SIGTERM)
		c.AssertExit(75)
		assertDecision(t, c, "dead-0", "removed", "offline")
		assertDecision(t, c, "dead-1", "left", "the sweep ended first")
	})
}

func TestASignalBeforeTheSecondLookIsNoSuccess(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.SeedStaleAgents(1)
	c := r.StartCommand("sweep", "--json")
	c.WaitForLine("waiting to check the offline agents again")
	c.Signal(syscall.SIGINT)
	c.AssertExit(130)
	assertDecision(t, c, "dead-0", "kept", "not yet seen offline")
}

func TestEveryKeepsSweepingThroughAFailureUntilASignal(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		c := r.StartSweep("--every=100ms")
		c.WaitForLine("swept")
		fault := r.Service.InjectFault(sim.Fault{On: sim.OpList, Do: sim.RespondStatus(http.StatusUnauthorized)})
		c.WaitForLine("ERROR")
		r.SeedStaleAgents(1)
		fault.Clear()
		c.WaitForLine(`"action":"removed"`)
		c.Signal(syscall.SIGTERM)
		c.AssertExit(0)
		r.AssertPool()
	})
}

func TestOneFailedRemovalExits75AndSparesNoOther(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(3)
		r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.RespondStatus(http.StatusBadRequest), Times: 1})
		c := r.StartSweep()
		c.AssertExit(75)
		assertDecision(t, c, "dead-0", "left", "returned HTTP 400")
		r.AssertPool("dead-0")
	})
}

func TestACredentialThatCannotWorkEndsEvenARepeatingSweep(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(2)
		for token, code := range map[string]int{"wrong": 77, r.Service.IssueToken(sim.TokenSpec{ReadOnly: true}): 75} {
			s := r.NewCommandSpec("sweep", "--min-age=0", "--every=1h")
			s.Env = append(s.Env, "ONEJOB_TOKEN="+token)
			c := r.Run(s)
			c.AssertExit(code)
			r.AssertNoSecret(c.Output())
		}
		r.AssertPool("dead-0", "dead-1")
	})
}

func TestABadOptionExits64BeforeAnyCall(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	for _, option := range []string{"--match=[", "--keep=[", "--min-age=off", "--min-age=soon", "--rate=-1", "--every=often"} {
		c := r.StartCommand("sweep", option)
		c.AssertExit(64)
		flag, _, _ := strings.Cut(option, "=")
		fixture.AssertContains(t, c.Output(), flag)
	}
	if calls := r.Service.Calls(); len(calls) > 0 {
		t.Errorf("it called %+v", calls)
	}
}

func TestASweepNeedsNoAgentAndNothingWritable(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SeedStaleAgents(1)
		s := r.NewCommandSpec("sweep", "--min-age=0")
		s.Env, s.Dir, s.Mounts = r.Service.Env(), r.Agent.Home, []harness.Mount{harness.ReadOnly("/tmp"), harness.ReadOnly(r.Agent.Home)}
		r.Run(s).AssertExit(0)
		r.AssertPool()
	})
}

type decision struct {
	ID                   int64
	Name, Action, Reason string
}

// assertDecision checks the last thing that a sweep printed about an agent.
func assertDecision(t *testing.T, c *fixture.Container, name, action, reason string) {
	t.Helper()
	var last decision
	for line := range strings.Lines(c.Stdout()) {
		var d decision
		if err := json.Unmarshal([]byte(line), &d); err != nil || d.ID == 0 {
			t.Fatalf("%q is not a decision: %v", line, err)
		}
		if d.Name == name {
			last = d
		}
	}
	if last.Action != action || !strings.Contains(last.Reason, reason) {
		t.Errorf("the decision on %s is %+v, want %s because of %q", name, last, action, reason)
	}
}

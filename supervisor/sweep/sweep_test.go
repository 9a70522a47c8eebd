package sweep

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

func TestOnlyTheMarkedAndDeadAreRemoved(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.KeepGlobs = []string{"PET-*"}
		old := timeAgo(time.Hour)
		s.addAgents(
			agentInfo{ManagedByOnejob: true, StatusChangedAt: timeAgo(10 * time.Minute)},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: timeAgo(10*time.Minute - 1)},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: timeAgo(-time.Hour)},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: old, Online: true},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: old, Busy: true},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: old, IsPlaceholder: true},
			agentInfo{ManagedByOnejob: true, StatusChangedAt: old, Name: "pet-1"},
			newUnmanagedAgent("other"),
		)
		s.expectSuccessfulSweep(true, Removed, Kept, Kept, Kept, Kept, Kept, Kept, Kept)
		s.expectCalls(0, "list all, get 1, remove 1")
	})
}

func TestOnlyTheNamedPlaceholderIsRemoved(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.NeedsPlaceholder = true
		s.addAgents(agentInfo{Name: "ci-placeholder", IsPlaceholder: true, StatusChangedAt: time.Now()}, agentInfo{Name: "other", IsPlaceholder: true}, newUnmanagedAgent("pet"))
		for _, s.PlaceholderToRemove = range []string{"misspelt", "pet"} {
			if err := s.expectSweep(true); !provider.IsKind(err, provider.InvalidConfig) {
				s.Errorf("for %s, the error is %v", s.PlaceholderToRemove, err)
			}
		}
		s.PlaceholderToRemove, s.DryRun = "CI-placeholder", true
		s.expectSuccessfulSweep(true, WouldRemove, Kept, Kept)
		s.DryRun = false
		s.expectSuccessfulSweep(true, Removed, Kept, Kept)
		s.pool.agents, s.PlaceholderToRemove = s.pool.agents[:1], "other"
		s.expectSuccessfulSweep(true, Removed)
	})
}

func TestAPreviewNeitherWaitsNorRemoves(t *testing.T) {
	for _, options := range []Options{{MatchGlobs: []string{"*"}}, {MatchGlobs: []string{"*"}, Confirmed: true, DryRun: true}} {
		runScenario(t, func(s *fixture) {
			s.Options, s.MinAge = options, time.Minute
			s.addAgents(newLeakedAgent(), agentInfo{ManagedByOnejob: true}, newUnmanagedAgent("old"), agentInfo{StatusChangedAt: timeAgo(time.Second)})
			s.expectSuccessfulSweep(true, WouldRemove, WouldRemove, WouldRemove, Kept)
			s.expectCalls(0, "list all")
		})
	}
}

func TestMatchSparesTheOldestUnlessAnotherAgentStaysForGood(t *testing.T) {
	for name, test := range map[string]struct {
		other          agentInfo
		oldest, itself Action
	}{
		"a placeholder":  {agentInfo{IsPlaceholder: true}, Removed, Kept},
		"not matched":    {agentInfo{Name: "other"}, Removed, Kept},
		"kept by name":   {agentInfo{Name: "ci---min-age"}, Removed, Kept},
		"ours, and kept": {agentInfo{Name: "ci---min-age", ManagedByOnejob: true}, Kept, Kept},
		"online":         {agentInfo{Name: "other", Online: true}, Kept, Kept},
		"busy":           {agentInfo{Name: "other", Busy: true}, Kept, Kept},
		"too young":      {agentInfo{Name: "ci-young", StatusChangedAt: time.Now()}, Kept, Kept},
		"a leak of ours": {agentInfo{ManagedByOnejob: true, StatusChangedAt: time.Unix(1, 0)}, Kept, Removed},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *fixture) {
				s.MatchGlobs, s.KeepGlobs, s.Confirmed, s.NeedsPlaceholder = []string{"ci-*"}, []string{"*--min-age"}, true, true
				s.addAgents(test.other, newUnmanagedAgent("ci-1"), newUnmanagedAgent("ci-2"))
				s.expectSuccessfulSweep(true, test.itself, test.oldest, Removed)
			})
		})
	}
}

func TestWithNoTimesAnAgentMustBeOfflineAtBothLooks(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.addAgents(agentInfo{ManagedByOnejob: true}, agentInfo{ManagedByOnejob: true}, agentInfo{ManagedByOnejob: true, Online: true})
		s.onCall("list all", func(context.Context) error {
			s.pool.beforeCall = nil
			s.pool.agents[1].Online, s.pool.agents[2].Online = true, false
			s.addAgents(agentInfo{ManagedByOnejob: true})
			return nil
		})
		s.expectSuccessfulSweep(true, Removed, Kept, Kept, Kept)
		s.expectCalls(10*time.Minute, "list all, list all, get 1, remove 1")
	})
}

func TestRepeatedSweepsAreTheLooksAndAnySignOfLifeRestartsTheClock(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.RemovalsPerMinute = 1
		s.addAgents(agentInfo{ManagedByOnejob: true}, agentInfo{ManagedByOnejob: true}, agentInfo{ManagedByOnejob: true})
		s.expectSuccessfulSweep(false, Kept, Kept, Kept)
		time.Sleep(5 * time.Minute)
		s.pool.agents[2].Online = true
		s.expectSuccessfulSweep(false, Kept, Kept, Kept)
		time.Sleep(5 * time.Minute)
		s.pool.agents[2].Online = false
		s.onCall("get 2", func(context.Context) error { s.pool.agents[0].Online = true; return nil })
		s.expectSuccessfulSweep(false, Removed, Kept, Kept)
		s.pool.beforeCall, s.pool.agents[0].Online = nil, false
		s.expectSuccessfulSweep(false, Kept, Kept)
		time.Sleep(10 * time.Minute)
		s.expectSuccessfulSweep(false, Removed, Removed)
	})
}

func TestRemovalsAreRateLimitedAndEachAgentIsReadAgain(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.RemovalsPerMinute = 30
		s.addAgents(newLeakedAgent(), newLeakedAgent(), newLeakedAgent(), newLeakedAgent(), newLeakedAgent())
		s.onCall("remove 2", func(context.Context) error {
			s.pool.agents[1].StatusChangedAt = time.Now() // it was online for a moment
			s.pool.agents = slices.Delete(s.pool.agents, 2, 3)
			return nil
		})
		s.expectSuccessfulSweep(true, Removed, Removed, Kept, Removed, Removed)
		s.expectCalls(8*time.Second, "list all, get 1, remove 1, get 2, remove 2, get 3, get 4, get 5, remove 5")
	})
}

func TestCallCountIsLinearInPoolSize(t *testing.T) {
	for _, agentCount := range []int{400, 4000} {
		runScenario(t, func(s *fixture) {
			s.addAgents(slices.Repeat([]agentInfo{newLeakedAgent()}, agentCount)...)
			// With this latency the small sweep takes under a second, and the large one takes 8 seconds.
			s.pool.beforeCall = func(ctx context.Context, _ string) error { return retry.Sleep(ctx, time.Millisecond) }
			s.expectSuccessfulSweep(true, slices.Repeat([]Action{Removed}, agentCount)...)
			if got, want := len(s.pool.calls), 1+2*agentCount; got != want {
				s.Errorf("%d agents took %d calls, want %d", agentCount, got, want)
			}
		})
	}
}

func TestAThrottledRemovalLooksAgainBeforeItsRetry(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.addAgents(newLeakedAgent())
		s.throttleOnce("remove 1", time.Hour, func() { s.pool.agents[0].Online = true })
		s.expectSuccessfulSweep(true, Kept)
		s.expectCalls(time.Hour, "list all, get 1, remove 1, get 1")
	})
}

func TestAThrottledListGoesOnFromItsPage(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.Service = pagedPool{s.pool}
		s.addAgents(newLeakedAgent(), newUnmanagedAgent("a"), newUnmanagedAgent("b"))
		s.throttleOnce("page 3", time.Hour, func() {})
		s.expectSuccessfulSweep(true, Removed, Kept, Kept)
		s.expectCalls(time.Hour, "page 1, page 2, page 3, page 3, get 1, remove 1")
	})
}

func TestABrokenListCountsForNothing(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.MatchGlobs, s.Confirmed, s.NeedsPlaceholder = []string{"*"}, true, true
		s.addAgents(newUnmanagedAgent("last"), agentInfo{IsPlaceholder: true})
		s.throttleOnce("list all", time.Minute, func() { s.pool.agents = s.pool.agents[:1] })
		s.expectSuccessfulSweep(true, Kept)
	})
}

func TestALowQuotaIsLeftToTheFleet(t *testing.T) {
	for call, calls := range map[string]string{
		"page 1":   "page 1, page 2, get 1, remove 1, get 2, remove 2",
		"remove 1": "page 1, page 2, get 1, remove 1, get 2, remove 2",
	} {
		runScenario(t, func(s *fixture) {
			s.Service = pagedPool{s.pool}
			s.addAgents(newLeakedAgent(), newLeakedAgent())
			s.onCall(call, func(context.Context) error { s.pool.quotaLowUntil = time.Now().Add(time.Hour); return nil })
			s.expectSuccessfulSweep(true, Removed, Removed)
			s.expectCalls(time.Hour, calls)
		})
	}
}

func TestOnlyAFailureThatWouldHitEveryRemovalEndsTheSweep(t *testing.T) {
	for kind, want := range map[provider.ErrorKind][]Action{
		provider.NotFound: {Removed, Removed}, provider.AgentBusy: {Kept, Removed}, provider.Unexpected: {NotRemoved, Removed},
		provider.Unauthorized: {NotRemoved, NotRemoved}, provider.Unreachable: {NotRemoved, NotRemoved},
	} {
		runScenario(t, func(s *fixture) {
			s.addAgents(newLeakedAgent(), newLeakedAgent())
			s.onCall("remove 1", func(context.Context) error { return provider.Errorf(kind, "no") })
			if err := s.expectSweep(true, want...); provider.IsKind(err, kind) != (want[1] == NotRemoved) || time.Since(s.startedAt) > 2*time.Minute {
				s.Errorf("kind %d gave %v after %s", kind, err, time.Since(s.startedAt))
			}
		})
	}
}

func TestAStopWaitsBrieflyForTheRemovalInFlight(t *testing.T) {
	for answerTime, first := range map[time.Duration]Action{time.Second: Removed, time.Minute: NotRemoved} {
		runScenario(t, func(s *fixture) {
			s.addAgents(newLeakedAgent(), newLeakedAgent())
			s.onCall("remove 1", func(ctx context.Context) error { s.cancel(); return retry.Sleep(ctx, answerTime) })
			if err := s.expectSweep(true, first, NotRemoved); !errors.Is(err, context.Canceled) {
				s.Errorf("got %v", err)
			}
			s.expectCalls(min(answerTime, 3*time.Second), "list all, get 1, remove 1")
		})
	}
}

func TestAStopEndsEveryWaitAtOnce(t *testing.T) {
	for _, arrange := range []func(*fixture) []Action{
		func(s *fixture) []Action { s.addAgents(agentInfo{ManagedByOnejob: true}); return []Action{Kept} },
		func(s *fixture) []Action { s.pool.quotaLowUntil = timeAgo(-time.Hour); return nil },
		func(s *fixture) []Action { s.throttleOnce("list all", time.Hour, func() {}); return nil },
		func(s *fixture) []Action {
			s.RemovalsPerMinute = 1
			s.addAgents(newLeakedAgent(), newLeakedAgent())
			return []Action{Removed, NotRemoved}
		},
	} {
		runScenario(t, func(s *fixture) {
			time.AfterFunc(30*time.Second, s.cancel)
			if err := s.expectSweep(true, arrange(s)...); err == nil || time.Since(s.startedAt) != 30*time.Second {
				s.Errorf("got %v after %s", err, time.Since(s.startedAt))
			}
		})
	}
}

func TestALongSweepShowsProgress(t *testing.T) {
	runScenario(t, func(s *fixture) {
		s.RemovalsPerMinute = 60
		s.addAgents(slices.Repeat([]agentInfo{newLeakedAgent()}, 31)...)
		s.expectSuccessfulSweep(true, slices.Repeat([]Action{Removed}, 31)...)
		if log := s.log.String(); strings.Count(log, "msg=sweeping") != 3 || !strings.Contains(log, "agents=31 takes_at_least=30s") {
			s.Errorf("the log is:\n%s", log)
		}
	})
}

func TestPrintEscapesWhatAnAgentChooses(t *testing.T) {
	for asJSON, want := range map[bool]string{
		true:  `{"id":7,"name":"a\n\u001b","action":"kept","reason":"online"}` + "\n",
		false: "ID          NAME     ACTION        REASON\n" + `7           a\n\x1b  kept          online` + "\n",
	} {
		var got strings.Builder
		if err := PrintResults(&got, []Result{{ID: 7, Name: "a\n\x1b", Action: Kept, Reason: "online"}}, asJSON); err != nil || got.String() != want {
			t.Errorf("got %q, %v; want %q", got.String(), err, want)
		}
	}
}

func TestWhereNotFoundCanMeanNoAccessOnlyAListSaysGone(t *testing.T) {
	for name, row := range map[string]struct {
		meanwhile func(*fakePool)
		listing   error
		want      Action
	}{
		"gone":                     {func(p *fakePool) { p.agents = nil }, nil, Removed},
		"a successor has its name": {func(p *fakePool) { p.agents[0].ID = 2 }, nil, Removed},
		"still listed":             {func(*fakePool) {}, nil, NotRemoved},
		"the list is denied":       {func(*fakePool) {}, provider.Errorf(provider.Unauthorized, "no"), NotRemoved},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *fixture) {
				s.NotFoundMayMeanForbidden = true
				s.addAgents(agentInfo{Name: "a", ManagedByOnejob: true, StatusChangedAt: timeAgo(time.Hour)})
				s.pool.beforeCall = func(_ context.Context, call string) error {
					if call == "remove 1" {
						row.meanwhile(s.pool)
					}
					return map[string]error{"remove 1": provider.Errorf(provider.NotFound, "not found"), "find a": row.listing}[call]
				}
				_ = s.expectSweep(true, row.want) // the action says it all
				s.expectCalls(0, "list all, get 1, remove 1, find a")
			})
		})
	}
}

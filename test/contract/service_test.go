package contract

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/provider"
	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestARegistrationCarriesTheMarkerAndCanBeFoundReadAndRemoved(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		ctx := t.Context()
		id, err := s.Register(ctx, "a b+c")
		fixture.Must(t, err)
		if stored, _ := s.sim.FindRecord(id); stored.Name != "a b+c" || !stored.HasMarker(sim.Marker) {
			t.Errorf("the service holds %+v", stored)
		}
		found, err := s.FindAgent(ctx, "a b+c")
		fixture.Must(t, err)
		read, err := s.GetAgent(ctx, id)
		fixture.Must(t, err)
		for _, got := range []provider.AgentInfo{found, read} {
			if got.StatusChangedAt = (time.Time{}); got != (provider.AgentInfo{ID: id, Name: "a b+c", ManagedByOnejob: true}) {
				t.Errorf("got %+v", got)
			}
		}
		fixture.Must(t, s.DisableAgent(ctx, id))
		fixture.Must(t, s.Remove(ctx, id))
		s.rig.AssertPool()
		if got, want := s.Usage().CallCount, s.sim.Counters().CountAdminCalls(); got != want {
			t.Errorf("it counted %d calls, and the service %d", got, want)
		}
	})
}

func TestTheLaunchRunsOneJobAndSaysSoWithoutTheCredential(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		profile := s.newPlatform().Profile()
		for _, name := range profile.IdentityFiles {
			fixture.Must(t, os.WriteFile(filepath.Join(s.rig.Agent.Dir, name), []byte("stale"), 0o600))
		}
		_, err := s.Register(t.Context(), "a")
		fixture.Must(t, err)
		launch := s.ListenerCommand()
		if strings.Contains(fmt.Sprint(launch), s.sim.Token()) {
			t.Error("the launch holds the credential")
		}
		job := s.sim.QueueJob(sim.NewScriptJob("true"))
		ctx, cancel := context.WithTimeout(t.Context(), s.rig.WaitTimeout)
		defer cancel()
		output, err := agent{dir: s.rig.Agent.Dir, profile: profile}.RunListener(ctx, launch)
		fixture.Must(t, err)
		s.rig.AssertJobResult(job, sim.Succeeded)

		var hints []provider.LineKind
		for line := range strings.SplitSeq(output, "\n") {
			if hint := profile.ParseLine([]byte(line), false).Kind; hint != provider.LineIgnored {
				hints = append(hints, hint)
			}
		}
		want := []provider.LineKind{provider.LineListening, provider.LineJobStarted, provider.LineJobCompleted}
		if s.rig.IsGitHub() {
			want = append(want, provider.LineIdentityDeleted) // an ephemeral runner removes its own files
		}
		if !slices.Equal(hints, want) {
			t.Errorf("hints %v from:\n%s", hints, output)
		}
	})
}

func TestListDescribesEveryRecordOnce(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		want := map[string]provider.AgentInfo{}
		add := func(seed sim.RecordSeed, record provider.AgentInfo) {
			record.ID, record.Name = s.sim.SeedRecord(seed).ID, seed.Name
			want[seed.Name] = record
		}
		add(sim.IdleAgent("live", time.Hour), provider.AgentInfo{ManagedByOnejob: true, Online: true})
		add(sim.BusyAgent("busy", time.Hour), provider.AgentInfo{ManagedByOnejob: true, Online: true, Busy: true})
		add(sim.UnmanagedAgent("foreign", time.Hour), provider.AgentInfo{})
		add(sim.PlaceholderAgent("placeholder", time.Hour), provider.AgentInfo{IsPlaceholder: true})
		for i := range 250 {
			add(sim.StaleAgent(fmt.Sprint("dead-", i), time.Hour), provider.AgentInfo{ManagedByOnejob: true})
		}
		for nextPage, more := s.ListAgents(), true; more; {
			var err error
			more, err = nextPage(t.Context(), func(got provider.AgentInfo) {
				if got.StatusChangedAt = (time.Time{}); got != want[got.Name] {
					t.Errorf("got %+v, want %+v", got, want[got.Name])
				}
				delete(want, got.Name)
			})
			fixture.Must(t, err)
		}
		if len(want) > 0 {
			t.Errorf("%d records were not listed", len(want))
		}
	})
}

func TestFindMatchesTheWholeNameEvenIfTheServiceDoesNot(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		s.sim.SetSwitches(func(s *sim.Switches) { s.IgnoreNameFilter, s.MaxPageSize = true, 1 })
		s.sim.SeedRecord(sim.StaleAgent("agent-10", 0))
		want := s.sim.SeedRecord(sim.StaleAgent("Agent-1", 0))
		s.sim.SeedRecord(sim.StaleAgent("agent-11", 0))
		if got, err := s.FindAgent(t.Context(), "agent-1"); got.ID != want.ID || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
		_, err := s.FindAgent(t.Context(), "agent")
		wantKind(t, "Find", err, provider.NotFound)
	})
}

func TestABusyAgentIsNotRemoved(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		wantKind(t, "Remove", s.Remove(t.Context(), s.sim.SeedRecord(sim.BusyAgent("busy", 0)).ID), provider.AgentBusy)
		s.rig.AssertPool("busy")
	})
}

func TestAMissingAgentIsNotFound(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		_, err := s.GetAgent(t.Context(), 999)
		wantKind(t, "Get", err, provider.NotFound)
		wantKind(t, "Remove", s.Remove(t.Context(), 999), provider.NotFound)
		s.sim.SetSwitches(func(s *sim.Switches) { s.DeleteMissingSucceeds, s.DeleteStatus = true, 200 })
		fixture.Must(t, s.Remove(t.Context(), 999))
	})
}

func TestALiveAgentWithTheSameNameIsNeverReplaced(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		live := s.sim.SeedRecord(sim.IdleAgent("taken", 0))
		s = s.with(t, "ONEJOB_NAME=taken", "VSTS_AGENT_INPUT_REPLACE=true")
		fixture.Must(t, s.ResolvePool(t.Context()))
		_, err := s.Register(t.Context(), "taken")
		wantKind(t, "Register", err, provider.NameTaken)
		if now, exists := s.sim.FindRecord(live.ID); !exists || !now.Online || !provider.AsError(err).HadNoEffect {
			t.Errorf("the agent with that name is %+v after %+v", now, provider.AsError(err))
		}
	})
}

func TestARegistrationWhoseReplyIsLostIsNotRepeatedAndCanBeFound(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		// The vendor's configure does repeat its request, and then meets its own record.
		asked := func() int {
			return s.sim.Counters().Supervisor[sim.OpRegister] + len(s.rig.Agent.ReadLaunches("configure"))
		}
		for name, effect := range map[string]sim.Effect{"reset": sim.DropResponse(), "gateway": sim.HandleThen(sim.RespondHTML(504))} {
			s = s.with(t, behavior.ScaleVariable+"=0.001", "ONEJOB_NAME="+name)
			fixture.Must(t, s.ResolvePool(t.Context()))
			before := asked()
			s.sim.InjectFault(sim.Fault{On: sim.OpRegister, Do: effect, Times: 1})
			if _, err := s.Register(t.Context(), name); err == nil || provider.AsError(err).HadNoEffect || asked() != before+1 {
				t.Errorf("%s: got %+v after asking %d times", name, provider.AsError(err), asked()-before)
			}
			_, err := s.FindAgent(t.Context(), name)
			fixture.Must(t, err)
		}
	})
}

func TestOnlyTheServicesOwnAnswerIsASuccessOrAMissingAgent(t *testing.T) {
	const json = "application/json"
	for name, effect := range map[string]sim.Effect{
		"a page": sim.RespondHTML(200), "a sign-in page": sim.RespondHTML(203), "a 404 page": sim.RespondHTML(404), "a bare 404": sim.RespondStatus(404),
		"a gateway's JSON 404": sim.Respond(404, json, `{"message":"Not Found"}`), "a bare 200": sim.RespondStatus(200),
		"null": sim.Respond(200, json, "null"), "an empty object": sim.Respond(200, json, "{}"), "an empty array": sim.Respond(200, json, "[]"),
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, s subject) {
				record := s.sim.SeedRecord(sim.StaleAgent("a", 0))
				s.sim.InjectFault(sim.Fault{On: sim.AllREST, Do: effect})
				for call, err := range s.everyCall(t.Context(), record) {
					if err == nil || provider.IsKind(err, provider.NotFound) {
						t.Errorf("%s: got %v", call, err)
					}
				}
			})
		})
	}
}

func TestAListHasEveryAgentThatStaysHoweverManyComeAndGo(t *testing.T) {
	for _, leaving := range []int{5, 70} {
		t.Run(fmt.Sprint(leaving, " a page"), func(t *testing.T) {
			each(t, func(t *testing.T, s subject) {
				var ids []int64
				for i := range 600 {
					ids = append(ids, s.sim.SeedRecord(sim.StaleAgent(fmt.Sprint("a-", i), 0)).ID)
				}
				seen := map[int64]bool{}
				for nextPage, more, left := s.ListAgents(), true, 0; more; {
					var err error
					more, err = nextPage(t.Context(), func(record provider.AgentInfo) { seen[record.ID] = true })
					fixture.Must(t, err)
					// As many join as leave, so the total shows nothing.
					for end := min(left+leaving, 300); more && left < end; left++ {
						s.sim.DeleteRecord(ids[left])
						s.sim.SeedRecord(sim.IdleAgent(fmt.Sprint("new-", left), 0))
					}
				}
				for _, id := range ids {
					if _, exists := s.sim.FindRecord(id); exists && !seen[id] {
						t.Errorf("%d was not listed", id)
					}
				}
			})
		})
	}
}

func TestARevokedCredentialIsRefusedHoweverTheServiceSaysIt(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		record := s.sim.SeedRecord(sim.StaleAgent("a", 0))
		s.sim.RevokeToken(s.sim.Token())
		for _, answer := range []sim.AuthFailureResponse{sim.SignInUnlessSuppressed, sim.SignInPage, sim.SignInRedirect, sim.SignInUnauthorized} {
			s.sim.SetSwitches(func(s *sim.Switches) { s.AuthFailure = answer })
			errs := s.everyCall(t.Context(), record)
			_, errs["Register"] = s.Register(t.Context(), "b")
			for call, err := range errs {
				wantKind(t, fmt.Sprint(call, " with answer ", answer), err, provider.Unauthorized)
			}
		}
		s.rig.AssertPool("a")
	})
}

func TestThrottlingIsAnOutageWithATimeThatBlocksNoLaterCall(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		record := s.sim.SeedRecord(sim.StaleAgent("a", 0))
		fault := s.sim.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.Throttle(429, time.Hour)})
		for call, err := range s.everyCall(t.Context(), record) {
			if wantKind(t, call, err, provider.Unreachable); time.Until(provider.AsError(err).RetryAt) < 30*time.Minute {
				t.Errorf("%s: got %+v", call, provider.AsError(err))
			}
		}
		fault.Clear()
		fixture.Must(t, s.Remove(t.Context(), record.ID))
	})
}

func TestEveryCallEndsWithItsContext(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		s.sim.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.Hang()})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for call, err := range s.everyCall(ctx, s.sim.SeedRecord(sim.StaleAgent("a", 0))) {
			wantKind(t, call, err, provider.Unreachable)
		}
	})
}

func TestVerifyTellsWhetherTheCredentialMayRegisterAndRegistersNothing(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		_, err := s.VerifyCredential(t.Context())
		fixture.Must(t, err)
		s = s.with(t, "ONEJOB_TOKEN="+s.sim.IssueToken(sim.TokenSpec{ReadOnly: true}))
		fixture.Must(t, s.ResolvePool(t.Context()))
		_, err = s.VerifyCredential(t.Context())
		wantKind(t, "Verify", err, provider.Unauthorized)
		s.rig.AssertPool()
	})
}

func TestProbeSeesTheBrokerWithoutTheCredentialOrQuota(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		_, err := s.Register(t.Context(), "a")
		fixture.Must(t, err)
		before := s.sim.Counters().CountAdminCalls()
		fixture.Must(t, s.ProbeBroker(t.Context()))
		s.sim.InjectFault(sim.Fault{On: sim.AllBroker, Do: sim.RespondStatus(503)})
		if s.ProbeBroker(t.Context()) == nil {
			t.Error("a 503 passed for an answer")
		}
		if calls := s.sim.Calls(); calls[len(calls)-1].Token != "" || s.sim.Counters().CountAdminCalls() != before {
			t.Errorf("the probe was %+v", calls[len(calls)-1])
		}
	})
}

func TestOfferNamesThePublishedPackage(t *testing.T) {
	each(t, func(t *testing.T, s subject) {
		s.sim.PublishPackage(sim.Package{Version: "9.8.7", Archive: []byte("archive")})
		if got, err := s.PackageSource().GetOfferedPackage(t.Context()); got.Version != "9.8.7" || got.URL == "" || len(got.SHA256) != 64 || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

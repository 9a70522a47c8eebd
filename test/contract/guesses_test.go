package contract

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const mixedCaseLabel = "OnejobLiveTest"

func (v *visitor) note(guess string, seen any) { v.seen[guess] = fmt.Sprint(seen) }

// decode leaves alone what the reply does not have.
func (r *recorder) decode(into any) {
	_ = json.Unmarshal(bytes.TrimPrefix(r.body, []byte("\ufeff")), into)
}

// total is the length of the list in the latest reply, as either service gives it.
func (r *recorder) total() int {
	var list struct {
		Count int
		Total int `json:"total_count"`
	}
	r.decode(&list)
	return list.Count + list.Total
}

// guessFromVerify reads the registration token that GitHub's Verify has just asked for.
func (v *visitor) guessFromVerify() {
	v.note("RateLimit", cmp.Or(v.wire.response.Header.Get("X-RateLimit-Limit"), "not stated"))
	if !v.isGitHub() {
		return
	}
	var issued struct {
		Token   string
		Expires time.Time `json:"expires_at"`
	}
	v.wire.decode(&issued)
	v.note("TokenLifetime", time.Until(issued.Expires).Round(time.Minute))

	address := *v.wire.response.Request.URL
	address.Path = map[bool]string{true: "/api/v3"}[strings.HasPrefix(address.Path, "/api/v3/")] + "/actions/runner-registration"
	body := fmt.Sprintf(`{"url":%q,"runner_event":"register"}`, strings.TrimPrefix(v.env[0], "ONEJOB_URL="))
	request, err := http.NewRequestWithContext(v.Context(), http.MethodPost, address.String(), strings.NewReader(body))
	fixture.Must(v, err)
	request.Header = http.Header{"Authorization": {"RemoteAuth " + issued.Token}, "Content-Type": {"application/json"}, "User-Agent": {"onejob"}}
	response, err := v.wire.RoundTrip(request)
	fixture.Must(v, err)
	fixture.Must(v, response.Body.Close())
	var tenant struct {
		REST bool `json:"use_v2_flow"`
	}
	if v.wire.decode(&tenant); response.StatusCode >= 300 {
		v.Errorf("signing in with a registration token gave %s", response.Status)
		return
	}
	v.note("PipelinesRegistration", !tenant.REST)
}

func (v *visitor) tryAWrongToken() {
	wrong := v.with("ONEJOB_TOKEN=wrong")
	err := wrong.ResolvePool(v.Context())
	if err == nil {
		_, err = wrong.VerifyCredential(v.Context())
	}
	if wantKind(v.T, "a wrong token", err, provider.Unauthorized); !v.isGitHub() {
		v.note("SignIn", fmt.Sprint(v.wire.response.StatusCode, map[bool]string{true: " with no body"}[len(v.wire.body) == 0]))
	}
}

// guessFromRecord reads the new, offline agent that Get has just asked for.
func (v *visitor) guessFromRecord() {
	if v.isGitHub() {
		v.note("LowerCaseLabels", !bytes.Contains(v.wire.body, []byte(mixedCaseLabel)))
	} else {
		v.note("OmitStatusChangedOn", !bytes.Contains(v.wire.body, []byte(`"statusChangedOn"`)))
	}
}

func (v *visitor) guessListLimit(listed int) {
	_, err := v.VerifyCredential(v.Context())
	fixture.Must(v, err)
	var pools struct{ Value []struct{ Size int } }
	v.wire.decode(&pools)
	v.note("ListLimit", fmt.Sprintf("%d listed of %d", listed, pools.Value[0].Size))
}

// tryAReplacement registers a placeholder twice, as only that replaces a record.
func (v *visitor) tryAReplacement() {
	ctx, name := v.Context(), v.newName()
	placeholder := v.with("ONEJOB_PLACEHOLDER=true", "ONEJOB_NAME="+name)
	fixture.Must(v, placeholder.ResolvePool(ctx))
	id, err := placeholder.Register(ctx, name)
	fixture.Must(v, err)
	fixture.Must(v, v.DisableAgent(ctx, id))
	id, err = placeholder.Register(ctx, name)
	fixture.Must(v, err)
	_, err = v.GetAgent(ctx, id)
	fixture.Must(v, err)
	var agent struct{ Enabled bool }
	v.wire.decode(&agent)
	v.note("ReplaceEnables", agent.Enabled)
}

func (v *visitor) tryListeners() {
	id, kill, ended := v.listen()
	if id == 0 {
		return
	}
	kill()
	<-ended
	if took, offline := v.until(id, false); offline {
		v.note("SessionLifetime", took.Round(time.Second))
	} else {
		v.note("SessionLifetime", fmt.Sprint("more than ", v.patience))
	}

	if id, kill, ended = v.listen(); id == 0 {
		return
	}
	fixture.Must(v, v.Remove(v.Context(), id))
	select {
	case last := <-ended:
		v.note("DeletedAgent", "the listener exits: "+last)
	case <-time.After(v.patience):
		kill()
		v.note("DeletedAgent", "the listener stays: "+<-ended)
	}
}

// listen starts a listener that no job should reach: Azure's is disabled, and GitHub's has none of the usual labels.
// Ended gives its last line on stderr. The id is 0 if it never came online.
func (v *visitor) listen() (id int64, kill context.CancelFunc, ended <-chan string) {
	id = v.register().ID
	if kill, ended = v.startListener(v.apiAdapter, id); ended == nil {
		return 0, kill, nil
	}
	return id, kill, ended
}

// startListener is listen for the agent id, which adapter has registered. It returns a nil channel on failure.
func (v *visitor) startListener(adapter apiAdapter, id int64) (kill context.CancelFunc, ended <-chan string) {
	fixture.Must(v, v.DisableAgent(v.Context(), id))
	ctx, kill := context.WithCancel(v.Context())
	last, launch := make(chan string, 1), adapter.ListenerCommand()
	go func() {
		complaint := "it says nothing"
		launch.OnLine = func(line []byte, stderr bool) {
			if stderr && len(line) > 0 {
				complaint = string(line)
			}
		}
		_, _ = v.agent.RunListener(ctx, launch) // its words say more than its exit code
		last <- complaint
	}()
	if _, online := v.until(id, true); !online {
		kill()
		v.Errorf("the listener did not come online: %s", <-last)
		return kill, nil
	}
	return kill, last
}

func (v *visitor) until(id int64, online bool) (time.Duration, bool) {
	began := time.Now()
	for attempt := 0; time.Since(began) < max(v.patience, time.Minute); attempt++ {
		record, err := v.GetAgent(v.Context(), id)
		if fixture.Must(v, err); record.Online == online {
			return time.Since(began), true
		}
		fixture.Must(v, retry.Sleep(v.Context(), retry.ComputeBackoff(50*time.Millisecond, 5*time.Second, attempt)))
	}
	return 0, false
}

func TestTheLiveTestSeesEachGuessEitherWayAndTouchesOnlyItsOwnAgents(t *testing.T) {
	t.Parallel()
	flip := func(s *sim.Switches) {
		s.DeleteMissingSucceeds, s.ProbeAlwaysFails, s.IgnoreNameFilter, s.LowerCaseLabels = true, true, true, true
		s.IgnoreSessionCapabilities = true
		s.PipelinesRegistration, s.ReplaceEnables, s.OmitStatusChangedOn = true, true, true
		s.DeleteStatus, s.AuthFailure, s.DeletedAgent, s.MaxPageSize, s.TokenLifetime = 200, sim.SignInPage, sim.DeletedSilent, 2, 2*time.Hour
	}
	for name, row := range map[string]struct {
		platform string
		change   func(*sim.Switches)
		patience time.Duration
		want     []string
	}{
		"GitHub": {sim.PlatformGitHub, func(*sim.Switches) {}, time.Minute, []string{
			"DeleteMissingSucceeds:false", "ProbeAlwaysFails:false", "IgnoreNameFilter:false", "LowerCaseLabels:false", "PipelinesRegistration:false",
			"DeleteStatus:204", "DeletedAgent:the listener exits", "MaxPageSize:at least 4", "TokenLifetime:1h", "RateLimit:5000", "SessionLifetime:",
		}},
		"GitHub otherwise": {sim.PlatformGitHub, flip, time.Second, []string{
			"DeleteMissingSucceeds:true", "ProbeAlwaysFails:true", "IgnoreNameFilter:true", "LowerCaseLabels:true", "PipelinesRegistration:true",
			"DeletedAgent:the listener stays", "MaxPageSize:2", "TokenLifetime:2h",
		}},
		"Azure": {sim.PlatformAzure, func(*sim.Switches) {}, time.Minute, []string{
			"DeleteMissingSucceeds:false", "IgnoreNameFilter:false", "ReplaceEnables:false", "OmitStatusChangedOn:false", "NoAuthorization:false",
			"DeleteStatus:204", "SignIn:401 with no body", "DeletedAgent:the listener exits", "ListLimit:4 listed of 4",
			"APIRegistration:accepted", "IgnoreSessionCapabilities:false",
		}},
		"Azure otherwise": {sim.PlatformAzure, flip, time.Second, []string{
			"DeleteMissingSucceeds:true", "IgnoreNameFilter:true", "ReplaceEnables:true", "OmitStatusChangedOn:true",
			"DeleteStatus:200", "SignIn:203", "DeletedAgent:the listener stays", "IgnoreSessionCapabilities:true",
		}},
		"Azure without the API method": {sim.PlatformAzure, func(s *sim.Switches) { s.APIRegistration = sim.APIBadRequest }, time.Second, []string{"APIRegistration:rejected by the service"}},
		"Azure without keys":           {sim.PlatformAzure, func(s *sim.Switches) { s.NoAuthorization = true }, 0, []string{"NoAuthorization:true"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, row.platform)
			r.RequireFakeAgent()
			r.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = 2 * time.Second; row.change(s) })
			r.Service.SeedRecord(sim.StaleAgent("dead", time.Hour))
			r.Service.SeedRecord(sim.IdleAgent("live", time.Hour))
			t.Run("visit", func(t *testing.T) {
				env := append(r.Agent.Env(), "LIVE_PLATFORM="+row.platform, "LIVE_URL="+r.Service.URL(), "LIVE_TOKEN="+r.Service.Token(), "LIVE_AGENT_DIR="+r.Agent.Dir)
				fixture.AssertContains(t, fmt.Sprint(visit(t, env, row.patience)), row.want...)
			})
			r.AssertPool("dead", "live")
			for _, call := range r.Service.Calls() {
				if call.Agent == "dead" || call.Agent == "live" {
					t.Errorf("it touched another agent: %+v", call)
				}
			}
		})
	}
}

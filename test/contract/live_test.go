package contract

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/azure"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/github"
	"onejob/supervisor/provider/httpclient"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

var live = flag.Bool("live", false, "test the real organisation that LIVE_PLATFORM, LIVE_URL and LIVE_TOKEN name")

// TestLive needs its flag as well as its variables, so that no other run of the tests leaves the machine.
func TestLive(t *testing.T) {
	if !*live {
		t.Skip("needs a real organisation: make test-live")
	}
	seen := visit(t, os.Environ(), 5*time.Minute)
	fmt.Println("What the service did, by the simulator's switches in test/sim/switches.go:")
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		fmt.Printf("  %-26s %s\n", name, seen[name])
	}
}

// visitor holds an organisation to the contract. It changes only agents that it registers, under names that no other has.
type visitor struct {
	*testing.T
	apiAdapter
	newPlatform func() driver.Platform
	env         []string
	agent       agent
	wire        *recorder
	// patience is how long a listener and its session are watched.
	patience time.Duration
	seen     map[string]string
}

// visit returns what it saw of each guess that needs no job.
func visit(t *testing.T, env config.Env, patience time.Duration) map[string]string {
	v := newVisitor(t, env)
	v.patience = patience
	fixture.Must(t, v.ResolvePool(t.Context()))
	_, err := v.VerifyCredential(t.Context())
	fixture.Must(t, err)
	v.guessFromVerify()
	v.tryAWrongToken()
	if v.tryARegistration() && env.Get("LIVE_AGENT_DIR") != "" {
		v.tryListeners()
		if !v.isGitHub() {
			v.checkAPIRegistration()
		}
	}
	return v.seen
}

func newVisitor(t *testing.T, env config.Env) *visitor {
	v := &visitor{T: t, seen: map[string]string{}}
	v.newPlatform = map[string]func() driver.Platform{"github": github.New, "azure": azure.New}[env.Get("LIVE_PLATFORM")]
	dir := env.Get("LIVE_AGENT_DIR")
	if v.newPlatform == nil || env.Get("LIVE_URL") == "" || env.Get("LIVE_TOKEN") == "" || dir == "" && !v.isGitHub() {
		t.Fatal("set LIVE_PLATFORM (github or azure), LIVE_URL and LIVE_TOKEN; Azure also needs an unpacked agent in LIVE_AGENT_DIR")
	}
	dir = cmp.Or(dir, t.TempDir())
	for _, name := range v.newPlatform().Profile().IdentityFiles {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			t.Fatalf("LIVE_AGENT_DIR holds a configured agent (%s); give a freshly unpacked one", name)
		}
	}
	// The rest of the caller's environment stays out: Azure would publish it, and it could name another credential.
	v.env = []string{"ONEJOB_URL=" + env.Get("LIVE_URL"), "ONEJOB_TOKEN=" + env.Get("LIVE_TOKEN"), "ONEJOB_POOL=" + cmp.Or(env.Get("LIVE_POOL"), "Default")}
	v.env = append(v.env, env.WithoutFunc(func(name, _ string) bool {
		return !slices.Contains([]string{"PATH", "HOME", "TMPDIR", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}, strings.ToUpper(name))
	})...)
	if v.isGitHub() {
		v.env = append(v.env, "ONEJOB_DEFAULT_LABELS=false", "ONEJOB_LABELS="+mixedCaseLabel)
	}
	v.wire = &recorder{next: httpclient.NewTransport(v.newPlatform().ResolveProxy(dir, v.env), nil)}
	v.apiAdapter, v.agent = open(t, v.newPlatform(), v.wire, dir, v.env)
	t.Cleanup(func() { fixture.Must(t, v.agent.ClearIdentity()) })
	return v
}

func (v *visitor) isGitHub() bool { return v.newPlatform().Profile().Name == sim.PlatformGitHub }

func (v *visitor) with(env ...string) apiAdapter {
	api, _ := open(v.T, v.newPlatform(), v.wire, v.agent.dir, append(env, v.env...))
	return api
}

// newName is removed when the test ends, whether or not its request is ever answered.
func (v *visitor) newName() string {
	name := "onejob-live-" + strings.ToLower(rand.Text()[:10])
	v.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		record, err := v.FindAgent(ctx, name)
		if err == nil {
			err = v.Remove(ctx, record.ID)
		}
		if err != nil && !provider.IsKind(err, provider.NotFound) {
			v.Errorf("%s may be left behind; remove it by hand: %v", name, err)
		}
	})
	return name
}

func (v *visitor) register() provider.Registration {
	name := v.newName()
	id, err := v.Register(v.Context(), name)
	fixture.Must(v, err)
	return provider.Registration{Name: name, ID: id}
}

// tryARegistration takes one agent from registration to removal. It reports false if the server gives agents no key.
func (v *visitor) tryARegistration() bool {
	ctx, name := v.Context(), v.newName()
	id, err := v.Register(ctx, name)
	if !v.isGitHub() {
		keyless := err != nil && strings.Contains(err.Error(), "did not issue OAuth credentials")
		if v.note("NoAuthorization", keyless); keyless {
			return false
		}
	}
	fixture.Must(v, err)
	v.note("ProbeAlwaysFails", v.ProbeBroker(ctx) != nil)

	read, err := v.GetAgent(ctx, id)
	fixture.Must(v, err)
	v.guessFromRecord()
	v.register() // so that a filter has something to leave out
	found, err := v.FindAgent(ctx, name)
	fixture.Must(v, err)
	v.note("IgnoreNameFilter", v.wire.total() > 1)
	for _, got := range []provider.AgentInfo{read, found, v.listed(id)} {
		if got.StatusChangedAt = (time.Time{}); got != (provider.AgentInfo{ID: id, Name: name, ManagedByOnejob: true}) {
			v.Errorf("a new agent is described as %+v", got)
		}
	}
	named := v.with("ONEJOB_NAME=" + name)
	fixture.Must(v, named.ResolvePool(ctx))
	_, err = named.Register(ctx, name)
	wantKind(v.T, "a second registration of one name", err, provider.NameTaken)

	fixture.Must(v, v.DisableAgent(ctx, id))
	fixture.Must(v, v.Remove(ctx, id))
	v.note("DeleteStatus", v.wire.deleteStatus)
	_, err = v.GetAgent(ctx, id)
	wantKind(v.T, "Get after the removal", err, provider.NotFound)
	_, err = v.FindAgent(ctx, name)
	wantKind(v.T, "Find after the removal", err, provider.NotFound)
	if err = v.Remove(ctx, id); err != nil {
		wantKind(v.T, "a second removal", err, provider.NotFound)
	}
	v.note("DeleteMissingSucceeds", err == nil)
	if !v.isGitHub() {
		v.tryAReplacement()
	}
	return true
}

// listed reads the whole pool, and gives one record.
func (v *visitor) listed(id int64) (found provider.AgentInfo) {
	count := 0
	for nextPage, more, first := v.ListAgents(), true, true; more; first = false {
		var err error
		more, err = nextPage(v.Context(), func(record provider.AgentInfo) {
			if count++; record.ID == id {
				found = record
			}
		})
		fixture.Must(v, err)
		if first && v.isGitHub() {
			v.note("MaxPageSize", map[bool]string{false: "at least "}[more]+fmt.Sprint(count))
		}
	}
	if !v.isGitHub() {
		v.guessListLimit(count)
	}
	return found
}

// recorder keeps the latest exchange, for what an adapter does not pass on.
type recorder struct {
	next         http.RoundTripper
	response     *http.Response
	body         []byte
	deleteStatus int
}

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	if r.body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	r.response = &http.Response{StatusCode: response.StatusCode, Header: response.Header.Clone(), Request: request}
	if request.Method == http.MethodDelete {
		r.deleteStatus = response.StatusCode
	}
	response.Body = io.NopCloser(bytes.NewReader(r.body))
	return response, nil
}

package sim_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"onejob/test/sim"
)

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

// send takes headers as name and value in turn.
func send(method, target, body string, headers ...string) answer {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(sim.CAPEM())
	req, err := http.NewRequest(method, target, strings.NewReader(body))
	if err != nil {
		return answer{err: err}
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}).RoundTrip(req)
	if err != nil {
		return answer{err: err}
	}
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text), errors.Join(err, resp.Body.Close())}
}

func (a answer) want(t *testing.T, status int, text string) answer {
	t.Helper()
	if a.err != nil || a.status != status || !strings.Contains(a.body, text) {
		t.Fatalf("got %d %.300q, error %v; want %d with %q", a.status, a.body, a.err, status, text)
	}
	return a
}

func (a answer) field(name string) string {
	_, rest, _ := strings.Cut(a.body, `"`+name+`":"`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}

func start[S sim.Service](t *testing.T, newService func(sim.Options) (S, error)) S {
	t.Parallel()
	service, err := newService(sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Close)
	return service
}

func runners(g *sim.GitHub, method, path, body string) answer {
	return send(method, g.APIURL()+"/repos/Acme/widgets/actions/runners"+path, body, "Authorization", "Bearer "+g.Token())
}

func register(g *sim.GitHub, name string) answer {
	return runners(g, "POST", "/generate-jitconfig", `{"name":"`+name+`","runner_group_id":1,"labels":["x"]}`)
}

func agents(a *sim.Azure, token, method, path, body string, headers ...string) answer {
	target, _ := url.Parse(a.URL() + "/_apis/distributedtask/pools/1/agents" + path)
	basic := &http.Request{Header: http.Header{}}
	basic.SetBasicAuth("", token)
	return send(method, target.String(), body,
		append(headers, "Authorization", basic.Header.Get("Authorization"), "Accept", "application/json;api-version=6.0")...)
}

func TestLostReplyLeaksARunner(t *testing.T) {
	g := start(t, sim.NewGitHub)
	g.InjectFault(sim.Fault{On: sim.OpRegister, Do: sim.DropResponse(), Times: 1, Agent: "mine"})
	register(g, "other").want(t, 201, "encoded_jit_config")
	if lost := register(g, "mine-1"); lost.err == nil {
		t.Fatalf("got a reply: %+v", lost)
	}
	register(g, "mine-1").want(t, 409, "Already exists")
	runners(g, "GET", "?name=mine-1", "").want(t, 200, `"total_count":1`)
	if c := g.Counters(); c.Registrations != 2 || c.CountAdminCalls() != 4 {
		t.Errorf("counters: %+v", c)
	}
}

func TestGitHubPagesAndRefusesToDeleteTheBusy(t *testing.T) {
	g := start(t, sim.NewGitHub)
	busy, dead := g.SeedRecord(sim.BusyAgent("busy", 0)), g.SeedRecord(sim.StaleAgent("dead", time.Hour))
	if link := runners(g, "GET", "?per_page=1", "").want(t, 200, `"busy":true`).header.Get("Link"); !strings.Contains(link, `page=2&per_page=1>; rel="next"`) {
		t.Errorf("Link: %q", link)
	}
	runners(g, "GET", "?per_page=1&page=2", "").want(t, 200, `"dead"`)
	runners(g, "DELETE", fmt.Sprint("/", busy.ID), "").want(t, 422, "running a job")
	runners(g, "DELETE", fmt.Sprint("/", dead.ID), "").want(t, 204, "")
	runners(g, "DELETE", fmt.Sprint("/", dead.ID), "").want(t, 404, "")
}

func TestGitHubRateLimit(t *testing.T) {
	g := start(t, sim.NewGitHub)
	g.SetSwitches(func(s *sim.Switches) { s.RateLimit = 1 })
	runners(g, "GET", "", "").want(t, 200, "")
	if left := runners(g, "GET", "", "").want(t, 403, "rate limit").header.Get("X-RateLimit-Remaining"); left != "0" {
		t.Errorf("remaining: %q", left)
	}
}

func TestGitHubApp(t *testing.T) {
	g := start(t, sim.NewGitHub)
	key, err := jwt.ParseRSAPrivateKeyFromPEM(sim.AppKeyPEM())
	if err != nil {
		t.Fatal(err)
	}
	mint := func(valid time.Duration) answer {
		claims := jwt.MapClaims{"iss": sim.AppID, "iat": time.Now().Unix() - 60, "exp": time.Now().Add(valid).Unix()}
		signed, _ := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
		return send("POST", g.APIURL()+"/app/installations/"+sim.AppInstallationID+"/access_tokens", "", "Authorization", "Bearer "+signed)
	}
	mint(time.Hour).want(t, 401, "too far")
	bearer := "Bearer " + mint(time.Minute).want(t, 201, "expires_at").field("token")
	list := g.APIURL() + "/repos/acme/widgets/actions/runners"
	send("GET", list, "", "Authorization", bearer).want(t, 200, "")
	g.ExpireTokens()
	send("GET", list, "", "Authorization", bearer).want(t, 401, "Bad credentials")
}

func TestProbeSeesBrokerFaults(t *testing.T) {
	g := start(t, sim.NewGitHub)
	probe := func() answer { return send("GET", g.BrokerURL()+"message", "") }
	fault := g.InjectFault(sim.Fault{On: sim.OpPoll, Do: sim.RespondHTML(503)})
	probe().want(t, 503, "<html>")
	fault.Clear()
	refusal := g.RefuseConnections(sim.AllBroker)
	if err := probe().err; !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("error %v", err)
	}
	runners(g, "GET", "", "").want(t, 200, "")
	refusal.Clear()
	probe().want(t, 401, "")
	if n := g.Counters().CountAdminCalls(); n != 1 {
		t.Errorf("%d admin calls, want only the list", n)
	}
}

func TestGateStandsBeforeOrAfterTheEffect(t *testing.T) {
	g := start(t, sim.NewGitHub)
	for i, when := range []sim.BarrierPosition{sim.Before, sim.After} {
		gate, done := g.BlockRequest(sim.OpRegister, when), make(chan answer)
		go func() { done <- register(g, fmt.Sprint("r", i)) }()
		<-gate.Arrived()
		if created := g.RecordCount() > i; created != (when == sim.After) {
			t.Errorf("gate %d: created = %t", i, created)
		}
		gate.Release()
		if err := g.WaitUntil(context.Background(), func() bool { return g.RecordCount() > i }); err != nil {
			t.Fatal(err)
		}
		(<-done).want(t, 201, "")
	}
}

func TestChanceRepeatsWithItsSeed(t *testing.T) {
	g := start(t, sim.NewGitHub)
	draw := func() (statuses []int) {
		defer g.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondStatus(500), Probability: 0.5, Seed: 7}).Clear()
		for range 20 {
			statuses = append(statuses, runners(g, "GET", "", "").status)
		}
		return statuses
	}
	if first := draw(); !slices.Equal(first, draw()) || !slices.Contains(first, 200) || !slices.Contains(first, 500) {
		t.Errorf("statuses: %v", first)
	}
}

func TestMirror(t *testing.T) {
	g := start(t, sim.NewGitHub)
	g.PublishPackage(sim.Package{Version: "2.336.0", Archive: []byte("archive")})
	file, sum := g.MirrorURL()+"/actions-runner-linux-x64-2.336.0.tar.gz", fmt.Sprintf("%x", sha256.Sum256([]byte("archive")))
	runners(g, "GET", "/downloads", "").want(t, 200, file).want(t, 200, sum)
	send("GET", file, "").want(t, 200, "archive")
	send("GET", file+".sha256", "").want(t, 200, sum)
}

func TestAzureTurnsBadCredentialsAway(t *testing.T) {
	a := start(t, sim.NewAzure)
	agents(a, "wrong", "DELETE", "/1", "").want(t, 203, "Sign In")
	agents(a, "wrong", "PATCH", "/1", "").want(t, 401, "TF400813")
	agents(a, "wrong", "GET", "", "", "X-TFS-FedAuthRedirect", "Suppress").want(t, 401, "")
	agents(a, a.IssueToken(sim.TokenSpec{ReadOnly: true}), "DELETE", "/1", "").want(t, 403, "AccessDenied")
	a.SetSwitches(func(s *sim.Switches) { s.AuthFailure = sim.SignInRedirect })
	send("GET", agents(a, "wrong", "GET", "", "").want(t, 302, "").header.Get("Location"), "").want(t, 203, "Sign In")
}

func TestAzureAgents(t *testing.T) {
	a := start(t, sim.NewAzure)
	id := a.SeedRecord(sim.BusyAgent("busy", 0)).ID
	one := fmt.Sprint("/", id)
	if plain := agents(a, a.Token(), "GET", one, "").want(t, 200, "online"); strings.Contains(plain.body, "assignedRequest") {
		t.Error("the assigned request came unasked")
	}
	agents(a, a.Token(), "GET", "?agentName=BUSY&includeAssignedRequest=true", "").want(t, 200, "assignedRequest")
	agents(a, a.Token(), "PATCH", one, fmt.Sprintf(`{"id":%d,"enabled":false}`, id)).want(t, 200, `"enabled":false`)
	agents(a, a.Token(), "DELETE", one, "").want(t, 400, "TaskAgentJobStillRunningException")
	a.SetState(id, false, false)
	agents(a, a.Token(), "DELETE", one, "").want(t, 204, "")
	agents(a, a.Token(), "GET", one, "").want(t, 404, "TaskAgentNotFoundException")
}

func TestEntraTokens(t *testing.T) {
	a := start(t, sim.NewAzure)
	const resource = "499b84ac-1321-427f-aa17-267ca6975798"
	endpoint := send("GET", a.AuthorityURL()+sim.EntraTenantID+"/v2.0/.well-known/openid-configuration", "").field("token_endpoint")
	form := "grant_type=client_credentials&scope=" + resource + "/.default&client_id=" + sim.EntraClientID
	send("POST", endpoint, form+"&client_secret=wrong").want(t, 401, "invalid_client")
	for _, issued := range []answer{
		send("POST", endpoint, form+"&client_secret="+sim.EntraClientSecret),
		send("POST", endpoint, form+"&client_assertion="+sim.EntraAssertion),
		send("GET", a.MetadataURL()+"/metadata/identity/oauth2/token?resource="+resource, "", "Metadata", "true"),
		send("GET", a.MetadataURL()+"/msi/token?resource="+resource, "", "X-IDENTITY-HEADER", sim.IdentityHeader),
	} {
		token := issued.want(t, 200, "").field("access_token")
		agents(a, token, "GET", "", "").want(t, 200, `"value":[]`)
		a.RevokeToken(token)
		agents(a, token, "GET", "", "").want(t, 203, "")
	}
}

package setup

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// madeUpHost resolves nowhere, so only a proxy can reach it.
const madeUpHost = "ci.corp.test"

// proxy is a corporate proxy that wants a password and inspects TLS, with the simulator behind it as madeUpHost.
type proxy struct {
	address, serviceURL, caFile string
	requests                    atomic.Int64
}

func newProxy(t *testing.T, r *fixture.Fixture) *proxy {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	fixture.Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{madeUpHost}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	fixture.Must(t, err)
	service, err := url.Parse(r.Service.URL())
	fixture.Must(t, err)
	p := &proxy{
		serviceURL: "https://" + madeUpHost + service.Path,
		caFile:     r.WriteFile("corp.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))),
	}

	quiet := log.New(io.Discard, "", 0)
	forward := &httputil.ReverseProxy{ErrorLog: quiet, Rewrite: func(request *httputil.ProxyRequest) {
		p.requests.Add(1)
		request.SetURL(&url.URL{Scheme: "http", Host: service.Host})
	}}
	inspector := httptest.NewUnstartedServer(forward)
	inspector.Config.ErrorLog = quiet
	inspector.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	inspector.StartTLS()
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.Header.Set("Authorization", request.Header.Get("Proxy-Authorization"))
		switch _, password, _ := request.BasicAuth(); {
		case password != "p@ss":
			w.Header().Set("Proxy-Authenticate", `Basic realm="proxy"`) // .NET sends no password until asked
			w.WriteHeader(http.StatusProxyAuthRequired)
		case request.Host != madeUpHost+":443":
			w.WriteHeader(http.StatusForbidden)
		default:
			tunnel(w, inspector.Listener.Addr().String())
		}
	}))
	t.Cleanup(func() { front.Close(); inspector.CloseClientConnections(); inspector.Close() })
	p.address = "http://user:p%40ss@" + front.Listener.Addr().String()
	return p
}

func tunnel(w http.ResponseWriter, to string) {
	far, err := net.Dial("tcp", to)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	near, _, _ := http.NewResponseController(w).Hijack() // HTTP/1.1 always can
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
	_, _ = io.Copy(near, far)
	_ = near.Close()
}

func (p *proxy) env(more ...string) []string {
	return append([]string{"ONEJOB_URL=" + p.serviceURL, "ONEJOB_CA_FILE=" + p.caFile}, more...)
}

func TestAWholeRunGoesThroughAnInspectingProxy(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		p := newProxy(t, r)
		// A real runner would otherwise send its calls to the simulator's broker through the proxy too.
		env := p.env("http_proxy="+p.address, "https_proxy="+p.address, "no_proxy=127.0.0.1", "ONEJOB_LOG_LEVEL=debug")
		c, _ := r.RunJobWithLog(r.NewSpec(env...), "true")
		if got, want := p.requests.Load(), c.WaitForReport().APICalls; want == 0 || got < int64(want) {
			t.Errorf("the proxy saw %d of %d calls", got, want)
		}
		fixture.AssertNotContains(t, c.Output(), "p%40ss", "p@ss")
	})
}

func TestOurCallsTakeTheProxyThatTheAgentWould(t *testing.T) {
	t.Parallel()
	const dead = "http://127.0.0.1:1"
	for _, test := range []struct{ name, platform, winner, loser string }{
		{"the runner prefers lower case", sim.PlatformGitHub, "https_proxy", "HTTPS_PROXY"},
		{"the runner's .env wins", sim.PlatformGitHub, ".env", "https_proxy"},
		{"the agent sends HTTPS through http_proxy", sim.PlatformAzure, "http_proxy", "HTTPS_PROXY"},
		{"the agent prefers its own variable", sim.PlatformAzure, "VSTS_HTTP_PROXY", "http_proxy"},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			p := newProxy(t, r)
			env := p.env(test.loser+"="+dead, test.winner+"="+p.address)
			if test.winner == ".env" {
				r.WriteFile("../agent/.env", test.loser+"="+p.address+"\n")
			}
			r.StartCheck(env...).AssertExit(0)
		})
	}
}

func TestAWayOutThatIsSetUpWronglyIsNoOutage(t *testing.T) {
	t.Parallel()
	const elsewhere = "https://" + madeUpHost
	for _, test := range []struct {
		name, platform string
		env            func(*fixture.Fixture) []string
	}{
		{"GitHub", sim.PlatformGitHub, func(*fixture.Fixture) []string { return nil }},
		{"Azure", sim.PlatformAzure, func(*fixture.Fixture) []string { return nil }},
		{"Entra", sim.PlatformAzure, func(r *fixture.Fixture) []string {
			return append(r.Azure().ServicePrincipalEnv(), "ONEJOB_TOKEN", "AZURE_AUTHORITY_HOST="+elsewhere)
		}},
		{"a download", sim.PlatformGitHub, func(r *fixture.Fixture) []string {
			return []string{"ONEJOB_AGENT_DIR=" + r.Agent.Home, "ONEJOB_AGENT_VERSION=1.0.0", "ONEJOB_AGENT_MIRROR=" + elsewhere}
		}},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			p := newProxy(t, r)
			wrongPassword := "https_proxy=" + strings.Replace(p.address, "p%40ss", "wrong", 1)
			r.Start(append(p.env(wrongPassword), test.env(r)...)...).AssertStartFails(64, "the proxy requires authentication")
			noAuthority := p.env("https_proxy="+p.address, "ONEJOB_CA_FILE=")
			r.Start(append(noAuthority, test.env(r)...)...).AssertStartFails(64, "not trusted", "ONEJOB_CA_FILE")
		})
	}
}

func TestAPrivateAuthorityServesOnejobTheAgentAndTheJob(t *testing.T) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		fixture.RunSubtest(t, platform, platform, sim.Options{TLS: true}, func(t *testing.T, r *fixture.Fixture) {
			r.Start().AssertStartFails(64, "not trusted", "ONEJOB_CA_FILE")

			line := strings.Split(string(sim.CAPEM()), "\n")[3]
			file := r.WriteFile("corp.pem", string(sim.AppKeyPEM())+strings.ReplaceAll(string(sim.CAPEM()), "\n", "\r\n"))
			r.RunJobWithLog(r.NewSpec("ONEJOB_CA_FILE="+file, "SERVICE="+r.Service.URL()), `
for bundle in "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS" "$GIT_SSL_CAINFO"; do
	grep -qF '`+line+`' "$bundle" || exit 1
	if grep -q PRIVATE "$bundle"; then exit 1; fi
done
if command -v curl; then curl -sS -o /dev/null "$SERVICE" || exit 1; fi`)
		})
	}
}

func TestPlainHTTPOffLoopbackNeedsAnOptIn(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		service, err := url.Parse(r.Service.URL())
		fixture.Must(t, err)
		front := httptest.NewServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: service.Host}))
		defer front.Close()
		env := []string{"ONEJOB_URL=http://" + madeUpHost + service.Path, "http_proxy=" + front.URL}

		r.Start(env...).AssertStartFails(64, "plain HTTP", "ONEJOB_ALLOW_HTTP")
		if got := r.Service.Calls(); len(got) != 0 {
			t.Errorf("it called %+v", got)
		}
		r.StartCheck(append(env, "ONEJOB_ALLOW_HTTP=yes")...).AssertExit(0)
	})
}

func TestNoCredentialFollowsARedirectToAnotherHost(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, platform string
		op             sim.Op
		env            func(*fixture.Fixture) []string
	}{
		{"GitHub token", sim.PlatformGitHub, sim.AllREST, func(r *fixture.Fixture) []string { return r.Service.Env() }},
		{"App", sim.PlatformGitHub, sim.OpInstallationToken, signIns[0].env},
		{"Azure token", sim.PlatformAzure, sim.AllREST, func(r *fixture.Fixture) []string { return r.Service.Env() }},
		{"client secret", sim.PlatformAzure, sim.OpEntraToken, signIns[2].env},
		{"identity header", sim.PlatformAzure, sim.OpEntraToken, signIns[4].env},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
			defer elsewhere.Close()
			r.Service.InjectFault(sim.Fault{On: test.op, Do: sim.Redirect(elsewhere.URL)})
			r.Start(fixture.ReplaceServiceEnv(test.env(r)...)...).AssertStartFails(77, "307")
		})
	}
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	t.Parallel()
	const wait = 2 * time.Second
	for _, test := range []struct {
		name, platform string
		op             sim.Op
		effect         sim.Effect
	}{
		{"GitHub's 403", sim.PlatformGitHub, sim.OpRegister, sim.Throttle(403, wait)},
		{"GitHub's 429", sim.PlatformGitHub, sim.OpRegister, sim.Throttle(429, wait)},
		{"Azure's 429", sim.PlatformAzure, sim.OpPools, sim.Throttle(429, wait)},
		{"Azure's Retry-After on a 200", sim.PlatformAzure, sim.OpPools, sim.AddRetryAfter(wait)},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.InjectFault(sim.Fault{On: test.op, Do: test.effect, Times: 1})
			r.RunJobWithLog(r.NewSpec(), "true")
			if all := r.Service.Calls(); all[1].Time.Sub(all[0].Time) < wait {
				t.Errorf("the next call came after %s", all[1].Time.Sub(all[0].Time))
			}
		})
	}
}

func TestASpentQuotaDelaysTheRemovalOnlyUntilItsReset(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit, s.RateWindow = 1, 3*time.Second })
	c := r.Start("ONEJOB_STOP_TIMEOUT=1m")
	c.WaitForPhase("idle")
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	r.AssertPool()
	if removals := getSupervisorCalls(r, sim.OpDelete); len(removals) > 3 {
		t.Errorf("%d attempts to remove, though the reset time was known", len(removals))
	}
}

func TestNoRememberedLimitKeepsARemovalFromBeingSent(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		// On GitHub the registration spends the quota for an hour, which is then lifted unannounced.
		if r.IsGitHub() {
			r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 1 })
		} else {
			r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: sim.AddRetryAfter(time.Hour)})
		}
		c := r.Start()
		c.WaitForPhase("idle")
		r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 0 })
		c.Signal(syscall.SIGTERM)
		c.AssertExit(0)
		r.AssertPool()
	})
}

func TestAStopLeavesNothingWhenConfigureMeetsItsOwnRecord(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ONEJOB_NAME=", "ONEJOB_NAME=given"} {
		fixture.RunSubtest(t, name, sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			r.SetBehaviors(behavior.ScaleTime(0.01))
			r.Service.InjectFault(sim.Fault{On: sim.OpRegister, Do: sim.HandleThen(sim.RespondStatus(504)), Times: 1})
			repeat := r.Service.BlockRequest(sim.OpRegister, sim.Before)
			c := r.Start(name, "ONEJOB_STOP_TIMEOUT=1m")
			r.WaitForBlockedRequest(repeat)
			c.Signal(syscall.SIGTERM)
			c.WaitForLine("TERM")
			repeat.Release()
			c.AssertExit(0)
			r.AssertPool()
		})
	}
}

package lifecycle

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// corporateProxy leads to the simulator, which the container can also reach directly, by a name that is not loopback's.
type corporateProxy struct {
	rig                        *fixture.Fixture
	host, serviceURL           string
	ours, agents, unauthorised atomic.Int64
}

func newCorporateProxy(r *fixture.Fixture, password string) *corporateProxy {
	service, err := url.Parse(r.Service.URL())
	fixture.Must(r.T, err)
	p := &corporateProxy{rig: r, serviceURL: "http://ado.corp.test:" + service.Port() + service.Path}
	forward := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(request *httputil.ProxyRequest) {
		request.SetURL(&url.URL{Scheme: "http", Host: service.Host})
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, given, _ := (&http.Request{Header: http.Header{"Authorization": request.Header["Proxy-Authorization"]}}).BasicAuth()
		switch {
		case given != password:
			p.unauthorised.Add(1)
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		case strings.HasPrefix(request.UserAgent(), "VstsAgent"):
			p.agents.Add(1)
		default:
			p.ours.Add(1)
		}
		forward.ServeHTTP(w, request)
	}))
	r.T.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	p.host = server.Listener.Addr().String()
	return p
}

// runJob gives the environment that the job saw.
func (p *corporateProxy) runJob(env string) string {
	r := p.rig
	spec := r.NewSpec(strings.Fields(strings.ReplaceAll(env, "PROXY_HOST", p.host) + " ONEJOB_ALLOW_HTTP=yes ONEJOB_URL=" + p.serviceURL)...)
	spec.Mounts = []harness.Mount{harness.Bind(r.WriteFile("hosts", "127.0.0.1 localhost ado.corp.test\n"), "/etc/hosts")}
	job := r.Service.QueueJob(sim.NewScriptJob("env"))
	report := assertCompleted(r, r.Run(spec), job)
	record, _ := r.Service.FindRecord(report.Agent.ID)
	for name, value := range record.Capabilities {
		fixture.AssertNotContains(r.T, name+"="+value, "p@ss", "p%40ss")
	}
	assertEqual(r.T, "requests without the password", p.unauthorised.Load(), 0)
	return r.Service.Job(job).Log
}

func TestOnejobAndAzuresAgentTakeTheSameRoute(t *testing.T) {
	type setUp struct {
		env, password string
		proxied       bool
	}
	runTableOn(t, sim.PlatformAzure, map[string]setUp{
		"a password in the URL":        {"http_proxy=http://me:p%40ss@PROXY_HOST", "p@ss", true},
		"the same, in its own":         {"VSTS_HTTP_PROXY=http://me:p%40ss@PROXY_HOST", "p@ss", true},
		"a password as an input":       {"http_proxy=http://PROXY_HOST VSTS_AGENT_INPUT_PROXYUSERNAME=me VSTS_AGENT_INPUT_PROXYPASSWORD=p@ss", "p@ss", true},
		"upper case, with a password":  {"HTTPS_PROXY=http://me:p%40ss@PROXY_HOST", "p@ss", true},
		"upper case":                   {"HTTP_PROXY=http://PROXY_HOST NO_PROXY=other.test", "", true},
		"no scheme":                    {"http_proxy=PROXY_HOST", "", true},
		"a wildcard":                   {"http_proxy=http://PROXY_HOST no_proxy=other.test,*.corp.test", "", false},
		"a wildcard in upper case":     {"HTTPS_PROXY=http://PROXY_HOST NO_PROXY=*.corp.test", "", false},
		"a wildcard for another place": {"http_proxy=http://PROXY_HOST no_proxy=*.other.test", "", true},
		"an IPv6 address in brackets":  {"http_proxy=http://PROXY_HOST no_proxy=localhost,[::1]", "", true},
		"regexp metacharacters":        {"http_proxy=http://PROXY_HOST no_proxy=x|,y?,z*", "", true},
		"a proxy as an input":          {"http_proxy=http://PROXY_HOST VSTS_AGENT_INPUT_PROXYURL=http://PROXY_HOST VSTS_AGENT_INPUT_PROXYUSERNAME=me VSTS_AGENT_INPUT_PROXYPASSWORD=p@ss", "p@ss", true},
		"a star":                       {"http_proxy=http://PROXY_HOST no_proxy=*", "", false},
	}, func(t *testing.T, r *fixture.Fixture, s setUp) {
		r.SetBehaviors(behavior.PreferNTLM())
		p := newCorporateProxy(r, s.password)
		fixture.AssertNotContains(t, p.runJob(s.env), "p@ss", "PROXY_PASSWORD=", "PROXYPASSWORD=")
		assertEqual(t, "onejob went through the proxy", p.ours.Load() > 0, s.proxied)
		assertEqual(t, "the agent went through the proxy", p.agents.Load() > 0, s.proxied)
	})
}

func TestARestartedAzureAgentTakesTheNewProxy(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	old, current := newCorporateProxy(r, "p@ss"), newCorporateProxy(r, "")
	old.runJob("ONEJOB_CLEAN=false http_proxy=http://me:p%40ss@PROXY_HOST")
	current.runJob("ONEJOB_CLEAN=false http_proxy=http://PROXY_HOST")
	assertEqual(t, "both went through the new proxy", current.ours.Load() > 0 && current.agents.Load() > 0, true)
}

func TestTheOperatorsProxyFileWinsAndStays(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	p, other := newCorporateProxy(r, "p@ss"), newCorporateProxy(r, "")
	file, text := filepath.Join(r.Agent.Dir, ".proxy"), "http://me:p%40ss@"+p.host+"\n"
	fixture.Must(t, os.WriteFile(file, []byte(text), 0o644))
	p.runJob("http_proxy=http://" + other.host)
	assertEqual(t, "both went through the file's proxy", p.ours.Load() > 0 && p.agents.Load() > 0 && other.ours.Load()+other.agents.Load() == 0, true)
	left, _ := os.ReadFile(file)
	assertEqual(t, "the file", string(left), text)
}

package sim

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
)

// pipelinesRoot is the older service. Runners before 2.328 remove through it however they registered.
const pipelinesRoot = "/_services/pipelines/"

// configureRoutes are what the runner's configure and remove call, beside the REST API's lists and its DELETE.
func (g *GitHub) configureRoutes(r router, root string) {
	const apis = pipelinesRoot + "_apis"
	const agents = apis + "/distributedtask/pools/{pool}/agents"
	r.route("POST "+root+"/actions/runner-registration", OpDiscover, g.signIn)
	r.route("POST "+root+"/actions/runners/register", OpRegister, g.remote(g.registerRunner))
	r.route("GET "+apis+"/connectiondata", OpConnect, g.pipelinesConnection)
	r.route("OPTIONS "+apis+"/", OpConnect, pipelinesRoutes)
	r.route("GET "+apis+"/distributedtask/pools", OpPools, g.tenant(g.listPipelinesPools))
	r.route("GET "+agents, OpList, g.tenant(g.listPipelinesAgents))
	r.route("POST "+agents, OpRegister, g.tenant(g.addPipelinesAgent))
	r.route("DELETE "+agents+"/{agent}", OpDelete, g.tenant(g.deletePipelinesAgent))
}

// tenantURL is on the host that the client asked for, which the runner insists on.
func (g *GitHub) tenantURL(req *request) string {
	scheme, _, _ := strings.Cut(g.api.url, ":")
	return scheme + "://" + req.Host + pipelinesRoot
}

// signIn answers a bad or expired token with 404, as GitHub does.
func (g *GitHub) signIn(req *request) reply {
	scheme, token := req.authorization()
	if scheme != "remoteauth" || g.valid(token, registrationToken, removeToken) == nil {
		return githubNotFound()
	}
	return ok(object{
		"url": g.tenantURL(req), "token_schema": "OAuthAccessToken", "token": listenerJWT(tenantSubject),
		"use_v2_flow": !g.switches.PipelinesRegistration,
	})
}

const tenantSubject = "tenant"

// tenant also lets a new runner list the pools, which is how configure tests its key.
func (g *GitHub) tenant(h handler) handler {
	return func(req *request) reply {
		if _, token := req.authorization(); subject(token) != tenantSubject && (req.call.Op != OpPools || g.listener(req) == nil) {
			return reply{status: http.StatusUnauthorized}.with("WWW-Authenticate", "Bearer")
		}
		return h(req)
	}
}

// RejectOutdatedVersion responds to OpDiscover on GitHub, in plain text, that the runner's version may no longer register.
func RejectOutdatedVersion() Effect {
	return Respond(http.StatusNotFound, "text/plain", "\nERROR: Your runner version is out of date and can no longer register with GitHub.\n\n"+
		strings.Repeat("│"+strings.Repeat("─", 100)+"│\n", 20))
}

type runnerInput struct {
	Name               string
	Group              int64 `json:"group_id"`
	Labels             []struct{ Name string }
	Ephemeral, Replace bool
	DisableUpdate      bool
}

func (g *GitHub) describe(r *record, in runnerInput) {
	r.Labels, r.ephemeral = nil, in.Ephemeral
	for _, label := range in.Labels {
		r.Labels = append(r.Labels, label.Name)
	}
	r.Labels = g.stored(r.Labels)
}

func (g *GitHub) registerRunner(req *request) reply {
	var in runnerInput
	if !req.decode(&in) || in.Name == "" || len(in.Name) > maxRunnerName || g.poolByID(in.Group) == nil {
		return githubError(http.StatusUnprocessableEntity, "Invalid runner name or group.")
	}
	r := g.named(nil, in.Name)
	switch {
	case r == nil:
		r = g.register(g.poolByID(in.Group), in.Name)
	case !in.Replace:
		return runnerExists(in.Name)
	default:
		g.rekey(r)
	}
	g.describe(r, in)
	return ok(object{"id": r.ID, "name": r.Name, "authorization": object{
		"authorization_url": g.tokenURL(), "server_url": g.BrokerURL(), "client_id": r.clientID,
	}})
}

func (g *GitHub) pipelinesConnection(req *request) reply {
	answer := g.connectionData(req)
	answer.body.(object)["locationServiceData"].(object)["accessMappings"] = []object{
		{"displayName": "P", "moniker": "P", "accessPoint": g.tenantURL(req)},
	}
	return answer
}

func pipelinesRoutes(*request) reply {
	route := func(id, name, template string) object {
		return object{
			"id": id, "area": "distributedtask", "resourceName": name, "routeTemplate": "_apis/{area}/" + template,
			"resourceVersion": 2, "minVersion": "1.0", "maxVersion": "6.0", "releasedVersion": "0.0",
		}
	}
	return collection([]object{
		route("a8c47e17-4d56-4a56-92bb-de7ea7dc65be", "pools", "{resource}/{poolId}"),
		route("e298ef32-5878-4cab-993c-043836571f42", "agents", "pools/{poolId}/{resource}/{agentId}"),
	})
}

func (g *GitHub) listPipelinesPools(*request) reply {
	var pools []object
	for _, p := range g.pools {
		pools = append(pools, object{"id": p.id, "name": p.name, "isHosted": false, "isInternal": p.id == 1})
	}
	return collection(pools)
}

func (g *GitHub) listPipelinesAgents(req *request) reply {
	var agents []object
	for _, r := range g.matching(nil, req.query("agentName")) {
		agents = append(agents, pipelinesAgent(r))
	}
	return collection(agents)
}

func pipelinesAgent(r *record) object {
	labels := []object{}
	for _, name := range r.Labels {
		labels = append(labels, object{"name": name, "type": "user"})
	}
	return object{"id": r.ID, "name": r.Name, "status": r.status(), "ephemeral": r.ephemeral, "labels": labels}
}

func (g *GitHub) addPipelinesAgent(req *request) reply {
	var in runnerInput
	group := g.poolByID(req.number("pool"))
	if !req.decode(&in) || in.Name == "" || group == nil {
		return badAgent()
	}
	if g.named(nil, in.Name) != nil {
		return azureError(http.StatusConflict, "TaskAgentExistsException", "A runner exists with the same name "+in.Name+".")
	}
	r := g.register(group, in.Name)
	g.describe(r, in)
	agent := pipelinesAgent(r)
	agent["disableUpdate"] = in.DisableUpdate
	agent["authorization"] = object{"clientId": r.clientID, "authorizationUrl": g.tokenURL()}
	agent["properties"] = object{"ServerUrlV2": g.BrokerURL(), "UseV2Flow": true}
	return ok(agent)
}

func (g *GitHub) deletePipelinesAgent(req *request) reply {
	switch r := g.find(req.number("agent")); {
	case r == nil:
	case r.busy():
		return azureError(http.StatusBadRequest, "TaskAgentJobStillRunningException", `Runner "`+r.Name+`" is still running a job`)
	default:
		g.remove(r, req.call.By)
	}
	return reply{status: http.StatusNoContent}
}

// StartDefaultPortProxy makes the service reachable at a URL without a port, because the real configure and remove commands drop
// the port. It starts a proxy to only this service, and returns the proxy variables and a function that stops it.
func (g *GitHub) StartDefaultPortProxy() (env []string, stop func()) {
	const host = "github.test"
	ports := map[string]string{host: g.api.address}
	for _, p := range g.ports {
		ports[p.address] = p.address
	}
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = ports[r.In.URL.Host] },
		// To the client, a reset behind the proxy is a reset.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Transport:    &http.Transport{DisableKeepAlives: true},
	}
	proxy := httptest.NewServer(forward)
	address := must(url.Parse(g.url))
	address.Host = host
	env = []string{"ONEJOB_URL=" + address.String(), "ONEJOB_ALLOW_HTTP=true", "http_proxy=" + proxy.URL}
	return env, func() { proxy.CloseClientConnections(); proxy.Close() }
}

package sim

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// agentHeader is how a fake agent names itself on requests that would otherwise be about no agent.
const agentHeader = "X-Standin-Agent"

const maxRequestBody = 16 << 20

type object = map[string]any

// request is an HTTP request with its body read.
type request struct {
	*http.Request
	body []byte
	call *Call // in the ledger, so it is written under the lock
}

func (r *request) decode(into any) bool    { return json.Unmarshal(r.body, into) == nil }
func (r *request) query(key string) string { return r.URL.Query().Get(key) }

// number is a numeric part of the path, or 0.
func (r *request) number(name string) int64 {
	n, _ := strconv.ParseInt(r.PathValue(name), 10, 64)
	return n
}

// authorization gives the scheme in lower case, and the token; for Basic, that is the password.
func (r *request) authorization() (scheme, token string) {
	if _, password, ok := r.BasicAuth(); ok {
		return "basic", password
	}
	scheme, token, _ = strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.ToLower(scheme), token
}

// reply is an answer as a value, so that a fault can delay, change or drop it.
type reply struct {
	status  int
	header  http.Header
	body    any   // bytes, or a value to encode as JSON once the lock is released
	padding int64 // send this much filler instead
	reset   bool  // reset the connection instead
	again   bool  // an open poll must meet the faults again
}

func ok(body any) reply { return reply{status: http.StatusOK, body: body} }

func (r reply) with(key, value string) reply {
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set(key, value)
	return r
}

// handler runs with the core's lock held.
type handler func(*request) reply

// exchange is a request on its way through the faults to its handler.
type exchange struct {
	*request
	core    *core
	handler handler
}

func (x *exchange) start() reply {
	unlock := x.core.write()
	effect := x.core.effectFor(x.call)
	if effect != nil {
		x.call.FaultedAt = time.Now()
		unlock()
		return effect(x)
	}
	return x.handle(unlock)
}

func (x *exchange) proceed() reply { return x.handle(x.core.write()) }

func (x *exchange) handle(unlock func()) reply {
	answer := func() reply {
		defer unlock()
		return x.handler(x.request)
	}()
	if answer.again {
		return x.start()
	}
	return answer
}

// router serves one port. Paths match in any letter case, as on both real services.
type router struct {
	core *core
	mux  *http.ServeMux
}

func (c *core) newRouter(notFound reply) router {
	r := router{core: c, mux: http.NewServeMux()}
	r.route("/", OpUnknown, func(*request) reply { return notFound })
	return r
}

func (r router) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	req.URL.Path, req.URL.RawPath = strings.ToLower(req.URL.Path), ""
	r.mux.ServeHTTP(w, req)
}

func (r router) route(pattern string, op Op, h handler) {
	r.routeBy(pattern, func(*request) Op { return op }, h)
}

// routeBy is route for a path that serves several operations.
func (r router) routeBy(pattern string, classify func(*request) Op, h handler) {
	c := r.core
	r.mux.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
		body, err := io.ReadAll(io.LimitReader(raw.Body, maxRequestBody))
		if err != nil {
			return
		}
		req := &request{Request: raw, body: body}
		_, token := req.authorization()

		unlock := c.write()
		op := classify(req)
		req.call = &Call{
			Time: time.Now(), Op: op, By: callerOf(req, op), Agent: c.agentOf(req),
			Method: raw.Method, Target: raw.RequestURI, Token: token,
		}
		c.note(req.call)
		unlock()

		answer := (&exchange{request: req, core: c, handler: h}).start()

		unlock = c.write()
		req.call.Status = answer.status
		unlock()
		answer.send(w, raw)
	})
}

func callerOf(req *request, op Op) Caller {
	agent := req.UserAgent()
	switch {
	case !strings.Contains(agent, "GitHubActionsRunner") && !strings.Contains(agent, "VstsAgent"):
		return BySupervisor
	case op.group() == AllREST:
		return ByConfigure
	}
	return ByListener
}

func (c *core) agentOf(req *request) string {
	for _, name := range []string{req.Header.Get(agentHeader), req.query("name"), req.query("agentName")} {
		if name != "" {
			return name
		}
	}
	for _, r := range []*record{c.byID[req.number("agent")], c.listener(req), c.asserted(req)} {
		if r != nil {
			return r.Name
		}
	}
	var body struct{ Name string }
	req.decode(&body)
	return body.Name
}

// send ignores write errors: they mean that the client has left.
func (r reply) send(w http.ResponseWriter, req *http.Request) {
	if r.reset {
		resetConnection(req)
		panic(http.ErrAbortHandler)
	}
	body, isBytes := r.body.([]byte)
	if !isBytes && r.body != nil {
		body = []byte(jsonText(r.body))
	}
	if !isBytes && r.body != nil || r.padding > 0 {
		w.Header().Set("Content-Type", "application/json; charset=utf-8")
	}
	if len(body) > 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	maps.Copy(w.Header(), r.header)
	w.WriteHeader(r.status)
	_, _ = w.Write(body)
	if r.padding > 0 {
		sendPadding(w, r.padding)
	}
}

func sendPadding(w io.Writer, size int64) {
	filler := bytes.Repeat([]byte("x"), 32<<10)
	_, err := io.WriteString(w, `{"padding":"`)
	for ; size > 0 && err == nil; size -= int64(len(filler)) {
		_, err = w.Write(filler[:min(size, int64(len(filler)))])
	}
	_, _ = io.WriteString(w, `"}`)
}

func jsonText(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only the simulator's own plain values come here
	}
	return string(text)
}

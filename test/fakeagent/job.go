package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// jobMessage is the part of either service's job that the fake agent needs.
type jobMessage struct {
	JobID          string
	JobDisplayName string
	RequestID      int
	Plan           struct {
		PlanID            string
		Definition, Owner any
	}
	ContextData any
	Steps       []step
	Variables   map[string]struct {
		Value string `json:"value"`
	}
	Resources struct {
		Endpoints [1]struct {
			URL           string
			Authorization struct{ Parameters struct{ AccessToken string } }
		}
	}
}

type step struct {
	Condition  string
	Background bool
	Inputs     struct {
		Script string                                  // Azure
		Map    [1]struct{ Value struct{ Lit string } } // GitHub
	}
}

func (s step) script() string { return s.Inputs.Script + s.Inputs.Map[0].Value.Lit }

// logged is the part of the job that says where it came from, laid out as both real workers log it.
func (j *jobMessage) logged() string {
	text, _ := json.MarshalIndent(map[string]any{ // it was decoded from JSON
		"jobDisplayName": j.JobDisplayName, "variables": j.Variables, "contextData": j.ContextData,
		"plan": map[string]any{"definition": j.Plan.Definition, "owner": j.Plan.Owner},
	}, "", "  ")
	return "Job message:\n " + string(text)
}

// serviceURL is where the job is renewed and reported.
func (j *jobMessage) serviceURL() string { return j.Resources.Endpoints[0].URL }

func (p *process) jobClient(j *jobMessage) *client {
	return p.newClient("", "Bearer "+j.Resources.Endpoints[0].Authorization.Parameters.AccessToken)
}

// result is the vendors' TaskResult. A worker exits with 100 more.
type result int

const (
	succeeded result = 0
	failed    result = 2
	canceled  result = 3
	abandoned result = 5
)

var resultNames = []string{"Succeeded", "SucceededWithIssues", "Failed", "Canceled", "Skipped", "Abandoned"}

func (r result) String() string { return resultNames[r] }
func (r result) wire() string   { return strings.ToLower(r.String()) }

// outcome is what the service is told about a job.
type outcome struct {
	result   result
	shutdown bool
}

// feed shows the simulator a job's progress. It is no part of the vendors' protocols, so its errors are ignored.
type feed string

func (j *jobMessage) feed() feed { return feed(j.Variables["sim.feed"].Value) }

// attach tells the simulator that this process looks after the job, until it calls detach or dies.
func (f feed) attach() (detach func()) {
	resp, err := http.Get(string(f) + "attach") //nolint:bodyclose // detach closes it
	if err != nil {
		return func() {}
	}
	return func() { _ = resp.Body.Close() }
}

func (f feed) stepStarted(index int) { f.post("step", strings.NewReader(strconv.Itoa(index))) }

func (f feed) Write(log []byte) (int, error) {
	f.post("log", bytes.NewReader(log))
	return len(log), nil
}

func (f feed) post(path string, body io.Reader) {
	if resp, err := http.Post(string(f)+path, "text/plain", body); err == nil {
		_ = resp.Body.Close()
	}
}

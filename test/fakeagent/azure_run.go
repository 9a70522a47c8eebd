package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
)

const agentFile = ".agent"

type azure struct{ *process }

func poolURL(s settings) string {
	return strings.TrimSuffix(s.ServerURL, "/") + "/_apis/distributedtask/pools/" + s.PoolID.String()
}

func (a azure) open() (broker, int) {
	var s settings
	var c credentials
	if a.load(agentFile, &s) != nil || a.load(credentialsFile, &c) != nil {
		a.complain(lineUnhandled, "Not configured")
		return nil, exitRetryable
	}
	a.once = a.flag("once")
	a.useProxy(a.storedProxy())
	return &azureBroker{client: a.signedIn(s, c), settings: s, credentials: c, capabilities: a.capabilities(s.AgentName)}, exitOK
}

// capabilities are nearly the whole environment, secrets included.
func (a azure) capabilities(name string) map[string]string {
	ignored := append(strings.Split(os.Getenv("VSO_AGENT_IGNORE"), ","),
		"TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "SHLVL", "PSMODULEPATH", "SYSTEM_ACCESSTOKEN", "comp_wordbreaks", "ls_colors")
	capabilities := map[string]string{
		"Agent.Name": name, "Agent.OS": "Linux", "Agent.OSArchitecture": "X64", "Agent.Version": a.version(),
		"Agent.ComputerName": hostname(), "Agent.HomeDirectory": a.root, "InteractiveSession": "True",
	}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); len(value) < 1024 && !slices.Contains(ignored, name) {
			capabilities[name] = value
			a.record("INFO", "EnvironmentCapabilitiesProvider", fmt.Sprintf("Adding '%s': '%s'", name, value))
		}
	}
	return capabilities
}

func (a azure) report(job *jobMessage, o outcome) error {
	event := object{"name": "JobCompleted", "requestId": job.RequestID, "result": o.result.wire(), "agentShutdown": o.shutdown}
	target := job.serviceURL() + "_apis/distributedtask/hubs/build/plans/" + job.Plan.PlanID + "/events"
	return a.jobClient(job).persist(context.Background(), http.MethodPost, target, event, nil)
}

type azureBroker struct {
	*client
	settings     settings
	capabilities map[string]string
	session      atomic.Value
	lastMessage  int
	credentials  credentials

	reportsDeadWorker bool
}

func (b *azureBroker) identity() settings { return b.settings }
func (b *azureBroker) finish(result) int  { return exitOK }

func (b *azureBroker) greet() {
	b.say("Scanning for tool capabilities.")
	b.say("Connecting to the server.")
}

func (b *azureBroker) createSession(ctx context.Context) error {
	var session struct{ SessionID string }
	agent := object{"id": b.settings.AgentID, "name": b.settings.AgentName}
	body := object{"ownerName": hostname(), "agent": agent, "systemCapabilities": b.capabilities}
	err := b.call(ctx, http.MethodPost, poolURL(b.settings)+"/sessions", body, &session)
	b.session.Store(session.SessionID)
	return err
}

func (b *azureBroker) deleteSession(ctx context.Context) error {
	session := b.session.Load().(string)
	if session == "" {
		return nil
	}
	return b.call(ctx, http.MethodDelete, poolURL(b.settings)+"/sessions/"+session, nil, nil)
}

// fatalOnAzure leaves out token errors, which is why a deleted agent may retry for ever.
func fatalOnAzure(err error) bool {
	r := refusalOf(err)
	return r.kind == "TaskAgentNotFoundException" || r.kind == "TaskAgentPoolNotFoundException" ||
		r.status == http.StatusUnauthorized || r.status == http.StatusForbidden
}

func (b *azureBroker) sessionVerdict(err error) int {
	if !fatalOnAzure(err) {
		return carryOn
	}
	if refusalOf(err).kind == "TaskAgentNotFoundException" {
		b.complain("The agent no longer exists on the server. Please reconfigure the agent.")
	}
	b.complain("Failed to create session. %s", describe(err))
	return exitTerminated
}

func (b *azureBroker) poll(ctx context.Context, _ bool) (*message, error) {
	var m *message
	target := fmt.Sprintf("%s/messages?sessionId=%s&lastMessageId=%d", poolURL(b.settings), b.session.Load(), b.lastMessage)
	err := b.call(ctx, http.MethodGet, target, nil, &m)
	if m != nil {
		b.lastMessage = m.MessageID
	}
	return m, err
}

func (b *azureBroker) pollVerdict(err error, _ int) int {
	if !fatalOnAzure(err) {
		return carryOn
	}
	b.complain(lineUnhandled, describe(err))
	return exitRetryable
}

func (b *azureBroker) acquire(ctx context.Context, m *message) (*jobMessage, int) {
	var job *jobMessage
	if json.Unmarshal([]byte(m.Body), &job) != nil {
		return nil, carryOn
	}
	_ = b.call(ctx, http.MethodDelete, fmt.Sprintf("%s/messages/%d", poolURL(b.settings), m.MessageID), nil, nil) // best effort
	return job, carryOn
}

func (b *azureBroker) renew(ctx context.Context, job *jobMessage) error {
	return b.call(ctx, http.MethodPatch, fmt.Sprintf("%s/jobrequests/%d", poolURL(b.settings), job.RequestID), object{"requestId": job.RequestID}, nil)
}

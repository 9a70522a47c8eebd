package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"onejob/test/fakeagent/behavior"
)

const runnerFile = ".runner"

type github struct{ *process }

// current is the name of an identity file. A migrated one wins, however stale.
func (g github) current(name string) string {
	if g.exists(name + migrated) {
		return name + migrated
	}
	return name
}

func (g github) open() (broker, int) {
	var s settings
	// The old settings are read before a JIT config can replace them.
	if name := g.current(runnerFile); g.exists(name) && g.load(name, &s) != nil {
		abort("System.ArgumentNullException: Value cannot be null. (Parameter 'configuredSettings')")
	}
	if err := g.unpack(g.inputs["jitconfig"]); err != nil {
		g.complain("%s", err)
		return nil, exitTerminated
	}
	s = settings{}
	if g.load(g.current(runnerFile), &s) != nil {
		g.complain(lineUnhandled, "Not configured. Run config.(sh/cmd) to configure the runner.")
		return nil, exitTerminated
	}
	var c credentials
	if err := g.load(g.current(credentialsFile), &c); err != nil {
		g.complain(lineUnhandled, err)
		return nil, exitRetryable
	}
	if !g.exists(keyFile) {
		g.complain(lineUnhandled, "RSA key file "+g.path(keyFile)+" was not found")
		return nil, exitRetryable
	}
	if g.has(behavior.KindMigrate) {
		if err := errors.Join(g.save(runnerFile+migrated, s), g.save(credentialsFile+migrated, c)); err != nil {
			g.complain(lineUnhandled, err)
		}
	}
	g.once = g.flag("once") || s.isEphemeral() || enabled("ACTIONS_RUNNER_RETURN_JOB_RESULT_FOR_HOSTED")
	b := &githubBroker{client: g.signedIn(s, c), github: g, settings: s}
	b.beginMigration()
	b.readConnectionData()
	return b, exitOK
}

// unpack writes a JIT config's files as they are: no BOM, and the key readable by all.
func (g github) unpack(jitConfig string) error {
	if jitConfig == "" {
		return nil
	}
	text, err := base64.StdEncoding.DecodeString(jitConfig)
	if err != nil {
		return &refusal{message: "The input is not a valid Base-64 string as it contains a non-base 64 character, more than two padding characters, or an illegal character among the padding characters."}
	}
	var files map[string][]byte
	if err := json.Unmarshal(text, &files); err != nil {
		return &refusal{message: "Unexpected character encountered while parsing value. Path '', line 0, position 0."}
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(g.path(name), content, 0o666))
	}
	return err
}

func (g github) forget() {
	g.discard(credentialsFile, credentialsFile+migrated, keyFile)
	g.say("√ Removed .credentials")
	g.discard(runnerFile, runnerFile+migrated)
	g.say("√ Removed .runner")
}

func (g github) report(job *jobMessage, o outcome) error {
	body := object{"planId": job.Plan.PlanID, "jobId": job.JobID, "conclusion": o.result.wire()}
	if o.shutdown {
		body["annotations"] = []object{{"level": "failure", "message": "The runner has received a shutdown signal."}}
	}
	// Five rounds of five attempts, which last about three and a half minutes if they are refused.
	for round := 1; ; round++ {
		err := g.jobClient(job).persist(context.Background(), http.MethodPost, job.serviceURL()+"completejob", body, nil)
		if status := refusalOf(err).status; err == nil || status == http.StatusUnauthorized || status == http.StatusNotFound || round == 5 {
			return err
		}
		g.wait(context.Background(), 5*time.Second)
	}
}

type githubBroker struct {
	*client
	github   github
	settings settings
	session  atomic.Value
	fallbacks
}

func (b *githubBroker) identity() settings { return b.settings }
func (b *githubBroker) greet()             { b.say("\n√ Connected to GitHub\n") }

// readConnectionData can hang for 1,000 s, in silence and deaf to SIGINT.
func (b *githubBroker) readConnectionData() {
	for range 10 {
		err := b.sendOnce(context.Background(), http.MethodGet, b.settings.ServerURL+"_apis/connectionData", "", nil, nil)
		if !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

func (b *githubBroker) requestSession(ctx context.Context) error {
	var session struct{ SessionID string }
	agent := object{"id": b.settings.AgentID, "name": b.settings.AgentName, "version": b.version()}
	err := b.call(ctx, http.MethodPost, b.settings.ServerURLV2+"session", object{"ownerName": hostname(), "agent": agent}, &session)
	b.session.Store(session.SessionID)
	if r := refusalOf(err); r.status >= 500 || r.status == http.StatusNotFound {
		return &refusal{status: r.status, message: "Failed to create broker session: Error: " + http.StatusText(r.status)}
	}
	return err
}

func (b *githubBroker) deleteSession(ctx context.Context) error {
	return b.call(ctx, http.MethodDelete, b.settings.ServerURLV2+"session", nil, nil)
}

func (b *githubBroker) sessionVerdict(err error) int {
	switch r := refusalOf(err); {
	case errors.Is(err, errNoFallback):
	case b.leaveNewTokenURL():
		return carryOn
	case r.kind == "invalid_client":
		b.complain("Failed to create a session. The runner registration has been deleted from the server, please re-configure. Runner registrations are automatically deleted for runners that have not connected to the service recently.")
	case r.status == http.StatusUnauthorized || r.status == http.StatusForbidden:
		b.complain("Failed to create session. Error: %s", http.StatusText(r.status))
	default:
		return carryOn
	}
	return exitTerminated
}

func (b *githubBroker) poll(ctx context.Context, busy bool) (*message, error) {
	query := url.Values{"sessionId": {b.session.Load().(string)}, "status": {"Online"}, "runnerVersion": {b.version()}, "os": {"Linux"}}
	if busy {
		query.Set("status", "Busy")
	}
	var m *message
	target := b.settings.ServerURLV2 + "message"
	err := b.persist(ctx, http.MethodGet, target+"?"+query.Encode(), nil, &m)
	if r := refusalOf(err); r.status >= 500 {
		r.message = fmt.Sprintf("Failed to get job message. Request to %s failed with status: %d. Error message %s", target, r.status, r.message)
		return nil, &r
	}
	return m, err
}

func (b *githubBroker) pollVerdict(err error, failures int) int {
	switch r := refusalOf(err); {
	case b.leaveNewTokenURL():
	case r.kind == "RunnerNotFound":
		b.complain("The runner no longer exists on the server. Cleaning up local configuration.")
		b.github.forget()
		return exitOK
	case r.kind == "RunnerVersionTooOld":
		b.complain(lineUnhandled, r.message)
		if enabled("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE") {
			return exitDeprecated
		}
		return exitTerminated
	case r.status == http.StatusUnauthorized || r.status == http.StatusForbidden:
		b.complain(lineUnhandled, "Get next message failed with non-retryable error.")
		return exitTerminated
	case failures == 10:
		b.complain(lineUnhandled, describe(err))
		return exitRetryable
	}
	return carryOn
}

func (b *githubBroker) acquire(ctx context.Context, m *message) (*jobMessage, int) {
	var offer struct {
		ID         string `json:"runner_request_id"`
		ServiceURL string `json:"run_service_url"`
	}
	if json.Unmarshal([]byte(m.Body), &offer) != nil {
		return nil, carryOn
	}
	briefly, cancel := context.WithTimeout(ctx, max(b.scaled(5*time.Second), time.Second))
	defer cancel()
	err := b.call(briefly, http.MethodPost, b.settings.ServerURLV2+"acknowledge", object{"runnerRequestId": offer.ID}, nil)
	if refusalOf(err).kind == "AcknowledgeJobNotFound" && b.settings.isEphemeral() {
		b.github.forget()
		return nil, exitOK
	}
	var job *jobMessage
	if b.persist(ctx, http.MethodPost, offer.ServiceURL+"acquirejob", object{"jobMessageId": offer.ID, "runnerOS": "Linux"}, &job) != nil {
		return nil, carryOn
	}
	return job, carryOn
}

func (b *githubBroker) finish(r result) int {
	if b.settings.isEphemeral() {
		b.github.forget()
	}
	if enabled("ACTIONS_RUNNER_RETURN_JOB_RESULT_FOR_HOSTED") {
		return exitResultBase + int(r)
	}
	return exitOK
}

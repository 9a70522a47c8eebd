package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	httpTimeout = 100 * time.Second
	pollHold    = 50 * time.Second
)

// refusal is an error reply, in any of the services' envelopes.
type refusal struct {
	status  int
	kind    string
	message string
	body    []byte
}

func (r *refusal) Error() string { return r.message }

// refusalOf is the zero refusal for an error that is none.
func refusalOf(err error) refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return *r
	}
	return refusal{}
}

// describe puts an error in .NET's words.
func describe(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "The HTTP request timed out after 00:01:40."
	case strings.Contains(err.Error(), "connection refused"):
		if failed, ok := errors.AsType[*url.Error](err); ok {
			if target, err := url.Parse(failed.URL); err == nil {
				return "Connection refused (" + target.Host + ")"
			}
		}
	}
	return err.Error()
}

// client makes requests with one credential.
type client struct {
	*process
	agentName string
	// oauth, if set, is traded for a new authorization whenever that is missing or refused.
	oauth *credentials

	mu            sync.Mutex
	authorization string
}

func (p *process) newClient(agentName, authorization string) *client {
	return &client{process: p, agentName: agentName, authorization: authorization}
}

func (p *process) signedIn(s settings, c credentials) *client {
	if c.Scheme == "PAT" {
		return p.newClient(s.AgentName, basic(c.Data.Token))
	}
	return &client{process: p, agentName: s.AgentName, oauth: &c}
}

func basic(token string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte("VstsAgent:"+token))
}

// call sends in and decodes the reply into out; either may be nil.
func (c *client) call(ctx context.Context, method, target string, in, out any) error {
	for renewed := false; ; renewed = true {
		authorization, err := c.authorize(ctx, renewed)
		if err != nil {
			return err
		}
		err = c.send(ctx, method, target, authorization, in, out)
		if refusalOf(err).status != http.StatusUnauthorized || renewed || c.oauth == nil {
			return err
		}
	}
}

func (c *client) authorize(ctx context.Context, renew bool) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.oauth == nil || c.authorization != "" && !renew {
		return c.authorization, nil
	}
	assertion, endpoint, err := c.signAssertion()
	if err != nil {
		return "", err
	}
	form := url.Values{
		"grant_type": {"client_credentials"}, "client_assertion": {assertion},
		"client_assertion_type": {"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
	}
	var token struct {
		AccessToken string `json:"access_token"`
	}
	if err := c.send(ctx, http.MethodPost, endpoint, "", form, &token); err != nil {
		return "", err
	}
	c.authorization = "Bearer " + token.AccessToken
	return c.authorization, nil
}

// send is the vendors' HTTP layer, which rides out 5xx in silence for about 43 s.
func (c *client) send(ctx context.Context, method, target, authorization string, in, out any) error {
	for attempt := 1; ; attempt++ {
		err := c.sendOnce(ctx, method, target, authorization, in, out)
		if refusalOf(err).status < 500 || attempt == 4 || !c.wait(ctx, seconds(13, 15)) {
			return err
		}
	}
}

func (c *client) sendOnce(ctx context.Context, method, target, authorization string, in, out any) error {
	// The floor keeps a small time scale from timing out healthy requests on a busy machine.
	timeout := max(c.scaled(httpTimeout), c.scaled(pollHold)+time.Second)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, contentType, err := encode(in)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"User-Agent": {"GitHubActionsRunner/" + c.version()}, "Content-Type": {contentType},
		"X-Standin-Agent": {c.agentName}, "X-Standin-Hold": {c.scaled(pollHold).String()},
	}
	if !c.isGitHub() {
		req.Header.Set("User-Agent", "VstsAgentCore/"+c.version())
		req.Header.Set("Accept", "application/json;api-version=6.0")
		req.Header.Set("X-TFS-FedAuthRedirect", "Suppress")
	}
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, 16<<20)); err != nil {
		return err
	}
	return decode(resp.StatusCode, body, out)
}

func encode(in any) (body []byte, contentType string, err error) {
	if form, isForm := in.(url.Values); isForm {
		return []byte(form.Encode()), "application/x-www-form-urlencoded", nil
	}
	if in != nil {
		body, err = json.Marshal(in)
	}
	return body, "application/json", err
}

func decode(status int, body []byte, out any) error {
	if status == http.StatusNonAuthoritativeInfo {
		status = http.StatusUnauthorized // a sign-in page
	}
	if status < 300 {
		if out == nil || len(body) == 0 {
			return nil
		}
		return json.Unmarshal(body, out)
	}
	var envelope struct {
		ErrorKind, TypeKey, Error, ErrorMessage, Message string
		Description                                      string `json:"error_description"`
	}
	_ = json.Unmarshal(body, &envelope) // a bare status has none
	return &refusal{
		status:  status,
		body:    body,
		kind:    cmp.Or(envelope.ErrorKind, envelope.TypeKey, envelope.Error),
		message: cmp.Or(envelope.ErrorMessage, envelope.Message, envelope.Description, fmt.Sprint("Error: ", http.StatusText(status))),
	}
}

// persist is the layer above: five silent attempts at anything but a definite refusal.
func (c *client) persist(ctx context.Context, method, target string, in, out any) error {
	for attempt := 1; ; attempt++ {
		err := c.call(ctx, method, target, in, out)
		r := refusalOf(err)
		definite := r.status != 0 && r.status < 500 && r.status != http.StatusTooManyRequests && r.kind != "invalid_client"
		if err == nil || definite || attempt == 5 || !c.wait(ctx, seconds(5, 15)) {
			return err
		}
	}
}

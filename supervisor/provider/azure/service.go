package azure

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// service implements driver.Service and provider.API.
type service struct {
	*Platform
	driver.Dependencies
	httpClient *http.Client
	tokens     config.TokenSource
	rateLimits *httpclient.RateLimitTracker

	mu   sync.Mutex
	pool agentPool // zero until resolved
}

// Open implements driver.Platform.
func (p *Platform) Open(dependencies driver.Dependencies) driver.Service {
	s := &service{Platform: p, Dependencies: dependencies, tokens: p.settings.Token.TokenSource(), rateLimits: &httpclient.RateLimitTracker{}}
	if p.identity.kind != "" {
		s.tokens = config.NewTokenSource(
			func(ctx context.Context, renew bool) (string, error) {
				return p.identity.getToken(ctx, s.Transport, renew)
			},
			func() string { return p.identity.sourceVariable },
		)
	}
	clientConfig := httpclient.Config{
		Tokens: s.tokens, FormatAuthorization: s.formatAuthorization, ClassifyError: classifyResponse,
		RequestIDHeader: "ActivityId", ReasonHeader: "X-TFS-ServiceError",
		Transport: dependencies.Transport, RateLimits: s.rateLimits, Log: dependencies.Log,
	}
	s.httpClient = clientConfig.NewClient()
	s.httpClient.Transport = sdkTransport{s.httpClient.Transport}
	return s
}

// formatAuthorization uses Basic authentication for a personal access token, and Bearer for an Entra token (a JWT).
func (s *service) formatAuthorization(token string) string {
	if s.identity.kind != "" || strings.HasPrefix(token, "eyJ") {
		return "Bearer " + token
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(":"+token))
}

// classifyResponse uses the exception's type, because the status codes of these errors are not documented.
func classifyResponse(response httpclient.Response, providerErr *provider.Error) {
	var envelope struct{ TypeKey, Message string }
	_ = json.Unmarshal(response.Body, &envelope) // any other body keeps the default classification
	switch {
	case envelope.TypeKey == "TaskAgentJobStillRunningException" || strings.Contains(envelope.Message, "is running a job"):
		providerErr.Kind = provider.AgentBusy
	case envelope.TypeKey == "TaskAgentExistsException":
		providerErr.Kind = provider.NameTaken
	case envelope.TypeKey == "TaskAgentNotFoundException":
		providerErr.Kind = provider.NotFound
	case envelope.TypeKey == "TaskAgentPoolNotFoundException":
		// The service also returns this for a pool that the credential may no longer read.
		providerErr.Kind = provider.Unauthorized
	}
}

func (s *service) Capabilities() provider.Capabilities {
	capabilities := provider.Capabilities{
		PollsWhileAcquiringJob:   true,
		DelaysWorkerCancellation: true,
		ExitOnAuthFailure:        s.identity.kind == "" && s.settings.Token.File == "",
		API:                      s,
		ReplaceAgent:             s.replaceAgent,
		IsPoolEmpty:              s.isPoolEmpty,
	}
	if s.registrationMethod == methodAPI {
		capabilities.SwitchRegistrationMethod = s.fallBackToConfigure
	}
	return capabilities
}

func (s *service) Usage() provider.APIUsage { return s.rateLimits.GetUsage() }

func (s *service) RefreshToken(ctx context.Context) error {
	_, err := s.tokens.GetToken(ctx, false)
	return err
}

// ProbeBroker does not use the SDK, which has no method for the message queue, because the probe must carry no credential.
func (s *service) ProbeBroker(ctx context.Context) error {
	pool := s.resolvedPool()
	return httpclient.ProbeBroker(ctx, s.Transport, fmt.Sprintf("%s/_apis/distributedtask/pools/%d/messages", pool.collection, pool.id))
}

const requiredPermissions = `the scope "Agent Pools (read, manage)" and the pool's Administrator role`

func (s *service) wrapError(operation string, err error) error {
	err = httpclient.WrapOp(operation, err)
	if provider.IsKind(err, provider.Unauthorized) {
		return hint.Wrap(err, "check that the credential is valid for %s, and has %s; Azure DevOps Services is retiring tokens made for all organisations",
			s.collection, requiredPermissions)
	}
	return err
}

func (s *service) newInvalidResponseError(operation string) error {
	return httpclient.NewInvalidResponseError(operation, s.collection.origin.Host)
}

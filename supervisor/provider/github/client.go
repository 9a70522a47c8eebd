package github

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/google/go-github/v94/github"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// newClient returns a client that sends the header "Authorization: authScheme token".
func (r *localRunner) newClient(authScheme string, tokens config.TokenSource) *github.Client {
	httpClient := httpclient.Config{
		Tokens:              tokens,
		FormatAuthorization: func(token string) string { return authScheme + " " + token },
		ClassifyError:       classifyError,
		RequestIDHeader:     github.HeaderRequestID,
		Transport:           r.Transport,
		RateLimits:          &r.rateLimits,
		Log:                 r.Log,
	}.NewClient()
	// Only WithURLs can fail, and apiURL is already parsed.
	client, _ := github.NewClient(
		// Not WithTokenSource: it caches the token, and cannot retry with another after a 401.
		github.WithTransport(httpClient.Transport),
		github.WithURLs(new(r.target.apiURL.String()), nil),
		github.WithUserAgent("onejob"),
		// go-github counts registrations against the core quota, and would block a removal when theirs is exhausted.
		github.WithDisableRateLimitCheck(),
	)
	return client
}

// sendRequest sends a request for which go-github has no method, and decodes the JSON response into result.
func sendRequest(ctx context.Context, client *github.Client, method, path string, body, result any) error {
	request, err := client.NewRequest(ctx, method, path, body)
	if err == nil {
		_, err = client.Do(request, result)
	}
	return err
}

// classifyError ignores the error message, because GitHub has changed its messages before.
func classifyError(response httpclient.Response, err *provider.Error) {
	isNotFound := response.StatusCode == http.StatusNotFound && isGitHubError(response.Body)
	switch {
	case isNotFound && strings.HasSuffix(response.Request.URL.Path, tenantCredentialPath):
		err.Kind = provider.Unauthorized // this endpoint's response to an invalid registration token
	case isNotFound:
		err.Kind = provider.NotFound
	case response.StatusCode == http.StatusConflict && response.Request.Method == http.MethodPost:
		err.Kind = provider.NameTaken
	case response.StatusCode == http.StatusUnprocessableEntity && response.Request.Method == http.MethodDelete:
		err.Kind = provider.AgentBusy
	case response.StatusCode == http.StatusUnprocessableEntity:
		err.Kind = provider.InvalidConfig
	}
}

// isGitHubError reports whether body is an error of GitHub's API. A gateway's can also be JSON with a message.
func isGitHubError(body []byte) bool {
	var errorResponse github.ErrorResponse
	return json.Unmarshal(body, &errorResponse) == nil && errorResponse.DocumentationURL != ""
}

// newUnauthorizedError returns an Unauthorized error that wraps cause with a hint.
func newUnauthorizedError(cause error, hintFormat string, args ...any) error {
	return provider.Errorf(provider.Unauthorized, "%w", hint.Wrap(cause, hintFormat, args...))
}

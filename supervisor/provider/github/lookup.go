package github

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-github/v94/github"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// tenantCredentialPath is the endpoint that exchanges a registration token for a tenantCredential.
const tenantCredentialPath = "actions/runner-registration"

// runnerFinder finds a runner by name with a registration token. It sends the read-only requests that "configure"
// sends. GitHub does not document them, so go-github has no methods for them, and a server can reject them.
type runnerFinder struct{ api *apiService }

// existingRunner is a runner that runnerFinder found.
type existingRunner struct {
	provider.AgentInfo
	identity  runnerIdentity
	hasLabels bool // if false, the server lists no labels, so ManagedByOnejob is unknown
}

// tenantCredential identifies the service that stores the target's runners, and grants access to it.
type tenantCredential struct {
	URL           string
	Token         string
	UsesAdminFlow bool `json:"use_v2_flow"`
}

// findRunner returns NotFound only if the list has no runner with name. It treats any 404 as a rejected lookup.
func (f runnerFinder) findRunner(ctx context.Context, name string) (existingRunner, error) {
	runner, err := f.queryRunner(ctx, name)
	if provider.IsKind(err, provider.Unauthorized) || errors.Is(err, httpclient.ErrNotAPI) {
		cause, _ := hint.Split(err) // the hint is for an access token
		err = provider.Errorf(provider.Unauthorized, "this server does not let a registration token look up runners (%s)", cause)
	}
	return runner, err
}

func (f runnerFinder) queryRunner(ctx context.Context, name string) (existingRunner, error) {
	const operation = "authenticate with the registration token"
	var tenant tenantCredential
	body := map[string]string{"url": f.api.target.String(), "runner_event": "register"}
	err := sendRequest(ctx, f.api.client, http.MethodPost, tenantCredentialPath, body, &tenant)
	var runner *github.Runner
	switch {
	case err != nil:
		err = httpclient.WrapOp(operation, err)
	case tenant.URL == "":
		err = f.api.newInvalidResponseError(operation)
	case tenant.UsesAdminFlow:
		runner, err = f.api.findRunner(ctx, name)
	default:
		runner, err = f.findInPipelines(ctx, tenant, name)
	}
	if err != nil {
		return existingRunner{}, err
	}
	return existingRunner{
		AgentInfo: toAgentInfo(runner),
		identity:  runnerIdentity{id: runner.GetID(), name: name, serverURL: tenant.URL, usesAdminFlow: tenant.UsesAdminFlow},
		hasLabels: len(runner.Labels) > 0,
	}, nil
}

// findInPipelines queries the legacy pipelines service, which Enterprise Server uses.
func (f runnerFinder) findInPipelines(ctx context.Context, tenant tenantCredential, name string) (*github.Runner, error) {
	const operation = "list the runners"
	if !strings.HasPrefix(tenant.URL, "https://") && f.api.target.apiURL.Scheme == "https" {
		return nil, provider.Errorf(provider.InvalidConfig, "cannot %s: the server's pipelines service does not use HTTPS", operation)
	}
	getToken := func(context.Context, bool) (string, error) { return tenant.Token, nil }
	client := f.api.newClient("Bearer", config.NewTokenSource(getToken, f.api.tokens.DescribeSource))
	listURL := strings.TrimRight(tenant.URL, "/") + "/_apis/distributedtask/pools/0/agents?api-version=6.0-preview&agentName=" + url.QueryEscape(name)
	var list struct{ Value []*github.Runner }
	err := sendRequest(ctx, client, http.MethodGet, listURL, nil, &list)
	if err := f.api.checkResponse(operation, list.Value != nil, err); err != nil {
		return nil, err
	}
	return selectRunnerByName(list.Value, name)
}

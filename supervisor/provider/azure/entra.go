package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// devOpsScope is the OAuth scope of Azure DevOps in Entra.
const devOpsScope = "499b84ac-1321-427f-aa17-267ca6975798/.default"

type identityKind string

const (
	servicePrincipal identityKind = "service principal"
	workloadIdentity identityKind = "workload identity"
	managedIdentity  identityKind = "managed identity"
)

// entraIdentity authenticates with Microsoft Entra. Its kind is empty if an access token is configured instead.
type entraIdentity struct {
	kind               identityKind
	sourceVariable     string // the variable that selected kind
	tenantID, clientID string
	clientSecret       config.Secret
	useManagedIdentity bool
	federatedTokenFile string
	authorityHost      string
	// metadataURL replaces the address of the instance metadata service, for pod identity.
	metadataURL *url.URL

	mu         sync.Mutex
	credential azcore.TokenCredential
}

// validate selects the kind of identity. A missing credential never causes a request to the instance metadata service.
func (e *entraIdentity) validate(in *config.Input, settings *config.Settings) {
	e.federatedTokenFile = in.Env.Get("AZURE_FEDERATED_TOKEN_FILE")
	e.authorityHost = in.Env.Get("AZURE_AUTHORITY_HOST")
	e.metadataURL = httpclient.ParseProxy(in.Env.Get("AZURE_POD_IDENTITY_AUTHORITY_HOST"))
	// A tenant ID indicates a service principal whose secret is missing.
	mayInferManagedIdentity := in.Lookup("MANAGED_IDENTITY").Value == "" && e.tenantID == ""

	switch {
	case e.useManagedIdentity:
		e.kind, e.sourceVariable = managedIdentity, in.Source("MANAGED_IDENTITY")
	case e.clientSecret.IsSet():
		e.kind, e.sourceVariable = servicePrincipal, e.clientSecret.Source
		settings.ValidateSecret(in, &e.clientSecret, config.RejectEnvFileSyntax)
	case e.federatedTokenFile != "":
		e.kind, e.sourceVariable = workloadIdentity, "AZURE_FEDERATED_TOKEN_FILE"
	case mayInferManagedIdentity && e.clientID != "":
		e.kind, e.sourceVariable = managedIdentity, in.Source("CLIENT_ID")
	case mayInferManagedIdentity && in.Env.Get("IDENTITY_ENDPOINT") != "":
		e.kind, e.sourceVariable = managedIdentity, "IDENTITY_ENDPOINT"
	case e.clientID != "":
		in.Errorf(in.Source("CLIENT_ID"), "the client id has no credential").WithHint("set AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE, or ONEJOB_MANAGED_IDENTITY=true")
		return
	default:
		in.Errorf("ONEJOB_TOKEN", "there is no credential").WithHint("set ONEJOB_TOKEN or ONEJOB_TOKEN_FILE, or the AZURE_* variables of an Entra identity")
		return
	}
	if e.kind == managedIdentity {
		return
	}
	if e.tenantID == "" {
		in.Errorf("AZURE_TENANT_ID", "it is not set").WithHint("set it to the tenant id of the %s", e.kind)
	}
	if e.clientID == "" {
		in.Errorf("AZURE_CLIENT_ID", "it is not set").WithHint("set it to the client id of the %s", e.kind)
	}
}

// formatErrorPrefix returns the start of every authentication error.
func (e *entraIdentity) formatErrorPrefix() string {
	return fmt.Sprintf("cannot authenticate as a %s (credential from %s)", e.kind, e.sourceVariable)
}

// getToken returns a valid token. The library renews a token that is about to expire; renew bypasses its cache.
func (e *entraIdentity) getToken(ctx context.Context, transport http.RoundTripper, renew bool) (string, error) {
	request := policy.TokenRequestOptions{Scopes: []string{devOpsScope}}
	if renew && e.kind == managedIdentity {
		request.Claims = "{}" // only claims bypass the cache that the library's managed identities share
	}
	e.mu.Lock()
	var err error
	if e.credential == nil || renew {
		e.credential, err = e.newCredential(transport)
	}
	credential := e.credential
	e.mu.Unlock()
	if err != nil {
		return "", hint.Wrap(provider.Errorf(provider.InvalidConfig, "%s: %w", e.formatErrorPrefix(), err), "check the AZURE_* variables")
	}

	var transportErr atomic.Pointer[error]
	token, err := credential.GetToken(context.WithValue(ctx, transportErrorKey{}, &transportErr), request)
	if cause := transportErr.Load(); err != nil && cause != nil && provider.IsKind(*cause, provider.InvalidConfig) {
		return "", fmt.Errorf("%s: %w", e.formatErrorPrefix(), *cause)
	}
	if err != nil {
		return "", e.classifyError(err)
	}
	return token.Token, nil
}

func (e *entraIdentity) newCredential(transport http.RoundTripper) (credential azcore.TokenCredential, err error) {
	options := azcore.ClientOptions{
		Transport: entraTransport{transport, e.metadataURL},
		Retry:     policy.RetryOptions{MaxRetries: -1}, // the caller retries, within its deadline
		Cloud:     cloud.Configuration{ActiveDirectoryAuthorityHost: e.authorityHost},
	}
	// Instance discovery would query the public cloud about a user-configured authority.
	switch e.kind {
	case servicePrincipal:
		var secret string
		secret, err = e.clientSecret.Read()
		if err == nil {
			credential, err = azidentity.NewClientSecretCredential(e.tenantID, e.clientID, secret,
				&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		}
	case workloadIdentity:
		// The file is rotated, so it is read for each token.
		readAssertion := func(context.Context) (string, error) {
			file := config.Secret{Source: "AZURE_FEDERATED_TOKEN_FILE", File: e.federatedTokenFile, Validate: config.ValidateToken}
			return file.Read()
		}
		_, err = readAssertion(context.Background())
		if err == nil {
			credential, err = azidentity.NewClientAssertionCredential(e.tenantID, e.clientID, readAssertion,
				&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		}
	default:
		managedOptions := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: options}
		if e.clientID != "" {
			managedOptions.ID = azidentity.ClientID(e.clientID)
		}
		credential, err = azidentity.NewManagedIdentityCredential(managedOptions)
	}
	if err != nil {
		return nil, err
	}
	return credential, nil
}

// classifyError shortens the library's multi-line err, and distinguishes Unauthorized from Unreachable.
func (e *entraIdentity) classifyError(err error) error {
	authErr, _ := errors.AsType[*azidentity.AuthenticationFailedError](err)
	if authErr == nil || authErr.RawResponse == nil {
		kind := provider.Unreachable
		if strings.Contains(err.Error(), "isn't assigned") || strings.Contains(err.Error(), "system assigned identity") {
			kind = provider.Unauthorized
		}
		return provider.Errorf(kind, "%s: %.300s", e.formatErrorPrefix(), strings.Join(strings.Fields(err.Error()), " "))
	}

	var payload struct {
		Description string `json:"error_description"`
		Message     string
	}
	body, _ := runtime.Payload(authErr.RawResponse) // the status is sufficient if the body is unreadable
	_ = json.Unmarshal(body, &payload)
	status := authErr.RawResponse.StatusCode
	detail, _, _ := strings.Cut(cmp.Or(payload.Description, payload.Message, http.StatusText(status)), "\r")
	cause := fmt.Sprintf("%s: HTTP status %d: %.300s", e.formatErrorPrefix(), status, detail)
	// The metadata service returns 404 and 410 while it is being updated.
	isMetadataUpdating := e.kind == managedIdentity && (status == http.StatusNotFound || status == http.StatusGone)
	// Entra describes every rejection, so a 404 or a success with no description is from a gateway.
	isFromGateway := payload.Description+payload.Message == "" && (status < 300 || status == http.StatusNotFound)
	if status >= 500 || status == http.StatusTooManyRequests || isMetadataUpdating || isFromGateway {
		return provider.Errorf(provider.Unreachable, "%s", cause)
	}
	return hint.Wrap(provider.Errorf(provider.Unauthorized, "%s", cause), "check the tenant id, the client id and its secret or federated token")
}

// transportErrorKey is the context key by which entraTransport returns its error, which the library would flatten to text.
type transportErrorKey struct{}

// entraTransport limits the response's size, and follows no redirect, which could send the secret to another host.
type entraTransport struct {
	base        http.RoundTripper
	metadataURL *url.URL
}

func (t entraTransport) Do(request *http.Request) (*http.Response, error) {
	if t.metadataURL != nil && request.URL.Hostname() == "169.254.169.254" {
		request = request.Clone(request.Context())
		request.URL.Scheme, request.URL.Host = t.metadataURL.Scheme, t.metadataURL.Host
		request.Host = ""
	}
	response, err := t.base.RoundTrip(request)
	if transportErr, ok := request.Context().Value(transportErrorKey{}).(*atomic.Pointer[error]); ok {
		transportErr.Store(&err)
	}
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, httpclient.MaxResponseSize)
	}
	return response, err
}

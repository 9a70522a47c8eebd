package sim

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// The one Entra identity that the simulated organisation knows, and its proofs.
const (
	EntraTenantID     = "11111111-2222-4333-8444-555555555555"
	EntraClientID     = "66666666-7777-4888-9999-000000000000"
	EntraClientSecret = "sim~entra-client-secret"
	// EntraAssertion is what a workload identity's token file must start with.
	EntraAssertion = "sim.federated.assertion"
	IdentityHeader = "sim-identity-header"
)

const devOpsResource = "499b84ac-1321-427f-aa17-267ca6975798"

// AuthorityURL is the value for AZURE_AUTHORITY_HOST. It always uses TLS: see [CAPEM]. A client must turn instance
// discovery off, or MSAL asks Microsoft's own host whether this one is genuine.
func (a *Azure) AuthorityURL() string { return a.entra.url + "/" }

// MetadataURL is the origin that stands in for a VM's metadata service. MSAL has no variable for that address, so a
// client must be pointed here through its HTTP transport.
func (a *Azure) MetadataURL() string { return a.identity.url }

// ServicePrincipalEnv is Env with a client secret in place of the access token.
func (a *Azure) ServicePrincipalEnv() []string {
	return a.entraEnv("AZURE_CLIENT_SECRET=" + EntraClientSecret)
}

// WorkloadIdentityEnv is Env with a file that holds [EntraAssertion] in place of the access token.
func (a *Azure) WorkloadIdentityEnv(tokenFile string) []string {
	return a.entraEnv("AZURE_FEDERATED_TOKEN_FILE=" + tokenFile)
}

// ContainerAppsEnv is Env with a managed identity in place of the access token.
func (a *Azure) ContainerAppsEnv() []string {
	return append(a.Env()[:2], "IDENTITY_ENDPOINT="+a.identity.url+"/msi/token", "IDENTITY_HEADER="+IdentityHeader)
}

func (a *Azure) entraEnv(proof string) []string {
	return append(a.Env()[:2], "AZURE_AUTHORITY_HOST="+a.AuthorityURL(), "AZURE_TENANT_ID="+EntraTenantID, "AZURE_CLIENT_ID="+EntraClientID, proof)
}

func (a *Azure) entraRoutes() router {
	r := a.newRouter(oauthError("invalid_tenant", "AADSTS90002: Tenant not found."))
	r.route("GET /"+EntraTenantID+"/v2.0/.well-known/openid-configuration", OpEntraMetadata, func(*request) reply {
		tenant := a.AuthorityURL() + EntraTenantID
		return ok(object{
			"issuer": tenant + "/v2.0", "token_endpoint": tenant + "/oauth2/v2.0/token", "authorization_endpoint": tenant + "/oauth2/v2.0/authorize",
		})
	})
	r.route("POST /"+EntraTenantID+"/oauth2/v2.0/token", OpEntraToken, a.clientCredentials)
	return r
}

// isFederated also accepts a Kubernetes token with Entra's audience, whoever signed it.
func isFederated(assertion string) bool {
	var claims jwt.RegisteredClaims
	_, _, err := jwt.NewParser().ParseUnverified(assertion, &claims)
	return strings.HasPrefix(assertion, EntraAssertion) || err == nil && slices.Contains(claims.Audience, "api://AzureADTokenExchange")
}

func (a *Azure) clientCredentials(req *request) reply {
	form, _ := url.ParseQuery(string(req.body))
	switch {
	case form.Get("grant_type") != "client_credentials":
		return oauthError("unsupported_grant_type", "AADSTS70003: The grant type is not supported.")
	case form.Get("client_id") != EntraClientID:
		return oauthError("unauthorized_client", "AADSTS700016: The application was not found in the directory.")
	case form.Get("client_secret") != EntraClientSecret && !isFederated(form.Get("client_assertion")):
		refusal := oauthError("invalid_client", "AADSTS7000215: Invalid client secret or assertion provided.")
		refusal.status = http.StatusUnauthorized
		return refusal
	case !slices.Contains(strings.Fields(form.Get("scope")), devOpsResource+"/.default"):
		return oauthError("invalid_scope", "AADSTS70011: The provided value for scope is not valid.")
	}
	token, _ := a.issueShortLived(entraToken)
	return ok(object{"token_type": "Bearer", "access_token": token, "expires_in": a.tokenSeconds()})
}

func (a *Azure) tokenSeconds() int { return int(a.switches.TokenLifetime / time.Second) }

func (a *Azure) identityRoutes() router {
	r := a.newRouter(reply{status: http.StatusNotFound})
	r.route("GET /msi/token", OpEntraToken, a.managedIdentity("X-Identity-Header", IdentityHeader))
	r.route("GET /metadata/identity/oauth2/token", OpEntraToken, a.managedIdentity("Metadata", "true"))
	return r
}

func (a *Azure) managedIdentity(header, value string) handler {
	return func(req *request) reply {
		switch client := req.query("client_id"); {
		case req.Header.Get(header) != value:
			return oauthError("invalid_request", "Required header "+header+" is missing or wrong.")
		case client != "" && client != EntraClientID:
			return oauthError("invalid_request", "Identity not found")
		case strings.TrimSuffix(req.query("resource"), "/") != devOpsResource:
			return oauthError("invalid_resource", "AADSTS500011: The resource principal was not found in the tenant.")
		}
		token, expires := a.issueShortLived(entraToken)
		// The times are strings here, and only a VM gives expires_in.
		body := object{
			"token_type": "Bearer", "access_token": token, "resource": devOpsResource, "client_id": EntraClientID,
			"expires_on": strconv.FormatInt(expires.Unix(), 10),
		}
		if header == "Metadata" {
			body["expires_in"] = strconv.Itoa(a.tokenSeconds())
		}
		return ok(body)
	}
}

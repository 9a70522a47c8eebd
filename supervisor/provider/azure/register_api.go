package azure

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7"
	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

const keyBits = 2048

// registerWithAPI does what "configure" does in Microsoft's ConfigurationManager.cs. It replaces existing, unless that is nil.
func (s *service) registerWithAPI(ctx context.Context, name string, existing *taskagent.TaskAgent) (int64, error) {
	if err := s.clearIdentity(); err != nil {
		return 0, err
	}
	isHosted, err := s.isHostedService(ctx)
	if err != nil {
		return 0, provider.NewUnsentError(s.wrapError("read the server's deployment type", err))
	}
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return 0, provider.NewUnsentError(err)
	}
	keyFile := encodeKey(key)
	agent, err := s.sendRegistration(ctx, name, existing, &taskagent.TaskAgentPublicKey{Exponent: new(keyFile["exponent"]), Modulus: new(keyFile["modulus"])})
	if err != nil {
		return 0, s.wrapError("register the agent", err)
	}
	if valueOrZero(agent.Id) == 0 {
		return 0, s.newInvalidResponseError("register the agent")
	}

	pool := s.resolvedPool()
	credentialsFile, err := buildCredentials(valueOrZero(agent.Authorization), pool.collection.origin, isHosted)
	if err != nil {
		return 0, err
	}
	agentFile := map[string]any{
		"acceptTeeEula": true,
		"agentId":       *agent.Id,
		"agentName":     name,
		"poolId":        pool.id,
		"poolName":      pool.name,
		"serverUrl":     resolveServerURL(agent, pool.collection),
		"workFolder":    s.Agent.WorkDir(),
	}
	err = cmp.Or(s.writeIdentityFile(".credentials_rsaparams", keyFile), s.writeIdentityFile(".credentials", credentialsFile), s.writeIdentityFile(".agent", agentFile))
	if err != nil {
		return 0, &provider.Error{Kind: provider.InvalidConfig, Err: httpclient.WrapOp("write the agent's identity", err)}
	}
	return int64(*agent.Id), nil
}

// isHostedService distinguishes Azure DevOps Services from Azure DevOps Server. The taskagent client has no method for it.
func (s *service) isHostedService(ctx context.Context) (bool, error) {
	ctx, cancel := httpclient.WithCancelOnStop(ctx)
	defer cancel()
	collection := s.resolvedPool().collection
	client := s.newClient(collection).Client
	request, err := client.CreateRequestMessage(ctx, http.MethodGet, collection.String()+"/_apis/connectionData", "", nil, "", azuredevops.MediaTypeApplicationJson, nil)
	if err != nil {
		return false, err
	}
	response, err := client.SendRequest(request) //nolint:bodyclose // UnmarshalBody closes it
	if err != nil {
		return false, err
	}
	var connection struct{ DeploymentType string }
	err = client.UnmarshalBody(response, &connection)
	return strings.EqualFold(connection.DeploymentType, "hosted"), err
}

// sendRegistration sends only the marker and the agent's built-in capabilities. The listener sends the others with its
// session, after it has masked the secrets in them.
func (s *service) sendRegistration(ctx context.Context, name string, existing *taskagent.TaskAgent, key *taskagent.TaskAgentPublicKey) (*taskagent.TaskAgent, error) {
	agent := cmp.Or(existing, &taskagent.TaskAgent{Name: &name, MaxParallelism: new(1), ProvisioningState: new("Provisioned")})
	agent.Version = new(s.Agent.ReadVersion())
	agent.OsDescription = new("Linux")
	agent.Authorization = &taskagent.TaskAgentAuthorization{PublicKey: key}
	hostname, _ := os.Hostname() // only informative
	capabilities := map[string]string{}
	maps.Copy(capabilities, valueOrZero(agent.SystemCapabilities))
	maps.Copy(capabilities, map[string]string{
		driver.ManagedMarker:   "1",
		"Agent.Name":           name,
		"Agent.Version":        *agent.Version,
		"Agent.OS":             "Linux",
		"Agent.OSArchitecture": strings.ToUpper(agentlog.Architecture()),
		"Agent.ComputerName":   hostname,
		"Agent.HomeDirectory":  s.Agent.Dir(),
	})
	agent.SystemCapabilities = &capabilities

	ctx = httpclient.WithoutRetry(ctx)
	pool := s.resolvedPool()
	if existing != nil {
		return s.newClient(pool.collection).ReplaceAgent(ctx, taskagent.ReplaceAgentArgs{PoolId: &pool.id, AgentId: agent.Id, Agent: agent})
	}
	return s.newClient(pool.collection).AddAgent(ctx, taskagent.AddAgentArgs{PoolId: &pool.id, Agent: agent})
}

// encodeKey returns .NET's RSAParameters, which are big-endian and have fixed lengths.
func encodeKey(key *rsa.PrivateKey) map[string][]byte {
	pad := func(number *big.Int, bits int) []byte { return number.FillBytes(make([]byte, bits/8)) }
	return map[string][]byte{
		"exponent": big.NewInt(int64(key.E)).Bytes(),
		"modulus":  pad(key.N, keyBits),
		"d":        pad(key.D, keyBits),
		"p":        pad(key.Primes[0], keyBits/2),
		"q":        pad(key.Primes[1], keyBits/2),
		"dp":       pad(key.Precomputed.Dp, keyBits/2),
		"dq":       pad(key.Precomputed.Dq, keyBits/2),
		"inverseQ": pad(key.Precomputed.Qinv, keyBits/2),
	}
}

// buildCredentials returns the content of .credentials. A Server advertises its public URL, which the agent may be unable
// to reach, so there the token endpoint gets origin. The authorization URL is the token's audience, and never changes.
func buildCredentials(authorization taskagent.TaskAgentAuthorization, origin url.URL, isHosted bool) (map[string]any, error) {
	authorizationURL := valueOrZero(authorization.AuthorizationUrl)
	endpoint, err := url.Parse(authorizationURL)
	if err != nil || endpoint.Host == "" || valueOrZero(authorization.ClientId) == [16]byte{} {
		return nil, errors.New("the server did not issue OAuth credentials to the agent")
	}
	if !isHosted {
		endpoint.Scheme = origin.Scheme
		endpoint.Host = origin.Host
	}
	data := map[string]any{"clientId": authorization.ClientId, "authorizationUrl": authorizationURL, "oauthEndpointUrl": endpoint.String()}
	return map[string]any{"scheme": "OAuth", "data": data}, nil
}

// resolveServerURL returns the URL of collection, with the path of the agent's ServerUrl property if it has one.
func resolveServerURL(agent *taskagent.TaskAgent, collection collectionURL) string {
	properties, _ := agent.Properties.(map[string]any)
	property, _ := properties["ServerUrl"].(map[string]any)
	value, _ := property["$value"].(string)
	advertised, err := url.Parse(value)
	if err != nil || value == "" {
		return collection.String()
	}
	return collection.origin.String() + advertised.EscapedPath()
}

func (s *service) writeIdentityFile(name string, content any) error {
	data, _ := json.Marshal(content) // these types always marshal
	return s.Agent.WriteIdentityFile(name, data)
}

package sim

import (
	"cmp"
	"crypto/rsa"
	"math/big"
	"net/url"

	"github.com/golang-jwt/jwt/v5"
)

// agentAuthorization is the "authorization" member of a request to add or replace an agent.
type agentAuthorization struct {
	PublicKey struct{ Exponent, Modulus []byte }
}

// parseKey returns nil if the request has no key.
func (in agentAuthorization) parseKey() *rsa.PublicKey {
	if len(in.PublicKey.Exponent) == 0 || len(in.PublicKey.Modulus) == 0 {
		return nil
	}
	return &rsa.PublicKey{N: new(big.Int).SetBytes(in.PublicKey.Modulus), E: int(new(big.Int).SetBytes(in.PublicKey.Exponent).Int64())}
}

// getAuthorizationURL returns the token endpoint that the service advertises, which is also the audience of an assertion.
func (a *Azure) getAuthorizationURL() string {
	return cmp.Or(a.switches.PublicURL, a.url) + "/_apis/oauth2/token"
}

// issueAgentToken requires a client assertion that the agent's registered key has signed.
func (a *Azure) issueAgentToken(req *request) reply {
	r := a.asserted(req)
	if r == nil || r.publicKey == nil { // a seeded record has no key
		return a.agentToken(req)
	}
	form, _ := url.ParseQuery(string(req.body)) // asserted has parsed it
	_, err := jwt.Parse(form.Get("client_assertion"), func(*jwt.Token) (any, error) { return r.publicKey, nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithAudience(a.getAuthorizationURL()), jwt.WithIssuer(r.clientID), jwt.WithExpirationRequired())
	if err != nil || r.isRegisteredBySupervisor && a.switches.APIRegistration == APIKeyRejected {
		return oauthError("invalid_client", "The client assertion is not valid.")
	}
	return a.agentToken(req)
}

package sim

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"strconv"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// The GitHub App that is installed on the simulated repository and organisation.
const (
	AppID             = "4242"
	AppInstallationID = "77"
)

// AppKeyPEM is the App's private key, in PKCS#1 as GitHub hands it out.
func AppKeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(rsaKey())})
}

// AppEnv is Env with the App in place of the access token.
func (g *GitHub) AppEnv() []string {
	return append(g.Env()[:2], "ONEJOB_APP_ID="+AppID, "ONEJOB_APP_KEY="+string(AppKeyPEM()))
}

func badCredentials() reply { return githubError(http.StatusUnauthorized, "Bad credentials") }

// admin guards a handler with the access token's checks and the rate limit.
func (g *GitHub) admin(h handler) handler {
	return func(req *request) reply {
		scheme, token := req.authorization()
		cred := g.valid(token, accessToken, installationToken)
		switch {
		case cred == nil || scheme != "bearer" && scheme != "token":
			return badCredentials()
		case !g.spendQuota():
			return g.withQuota(githubError(g.switches.RateLimitStatus, "API rate limit exceeded for user ID 1."))
		case cred.readOnly && req.Method != http.MethodGet:
			return g.withQuota(githubError(http.StatusForbidden, "Resource not accessible by personal access token"))
		}
		return g.withQuota(h(req))
	}
}

// remote guards what configure and remove call: they bear a registration or remove token, under a scheme of their own.
func (g *GitHub) remote(h handler) handler {
	return func(req *request) reply {
		if scheme, token := req.authorization(); scheme != "remoteauth" || g.switches.PipelinesRegistration || g.valid(token, registrationToken, removeToken) == nil {
			return badCredentials()
		}
		return h(req)
	}
}

func (g *GitHub) adminOrRemote(h handler) handler {
	return func(req *request) reply {
		if scheme, _ := req.authorization(); scheme == "remoteauth" {
			return g.remote(h)(req)
		}
		return g.admin(h)(req)
	}
}

func (g *GitHub) withQuota(r reply) reply {
	limit, q := g.switches.RateLimit, g.quota
	if limit == 0 {
		limit, q = 5000, quota{used: 1, reset: time.Now().Add(time.Hour)}
	}
	return r.with("X-RateLimit-Limit", strconv.Itoa(limit)).
		with("X-RateLimit-Remaining", strconv.Itoa(max(0, limit-q.used))).
		with("X-RateLimit-Used", strconv.Itoa(q.used)).
		with("X-RateLimit-Reset", strconv.FormatInt(q.reset.Unix(), 10)).
		with("X-RateLimit-Resource", "core")
}

func secondaryLimit(status int, retryAfter time.Duration) reply {
	return reply{status: status, body: object{
		"message":           "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.",
		"documentation_url": "https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits",
	}}.retryAfter(retryAfter)
}

// app guards a handler with GitHub's rules for an App's JWT.
func (g *GitHub) app(h handler) handler {
	return func(req *request) reply {
		_, token := req.authorization()
		claims := jwt.MapClaims{}
		_, err := jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return rsaKey().Public(), nil },
			jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithIssuedAt())
		if err != nil {
			return githubError(http.StatusUnauthorized, "A JSON web token could not be decoded")
		}
		issued, _ := claims["iat"].(float64)
		expires, _ := claims["exp"].(float64)
		switch issuer := jsonText(claims["iss"]); {
		case issued == 0 || issued != float64(int64(issued)) || expires != float64(int64(expires)):
			return githubError(http.StatusUnauthorized, "'Issued at' claim ('iat') and 'Expiration time' claim ('exp') must be Integers")
		case int64(expires) > time.Now().Add(10*time.Minute).Unix():
			return githubError(http.StatusUnauthorized, "'Expiration time' claim ('exp') is too far in the future")
		case issuer != AppID && issuer != strconv.Quote(AppID):
			return githubError(http.StatusNotFound, "Integration not found")
		}
		return h(req)
	}
}

func installation(*request) reply {
	return ok(object{"id": must(strconv.Atoi(AppInstallationID)), "app_id": must(strconv.Atoi(AppID)), "account": object{"login": "acme"}})
}

func (g *GitHub) newToken(kind tokenKind) handler {
	return func(*request) reply {
		token, expires := g.issueShortLived(kind)
		return reply{status: http.StatusCreated, body: object{"token": token, "expires_at": expires.Format("2006-01-02T15:04:05.000Z07:00")}}
	}
}

func (g *GitHub) revokeInstallationToken(req *request) reply {
	_, token := req.authorization()
	cred := g.valid(token, installationToken)
	if cred == nil {
		return badCredentials()
	}
	cred.expires = time.Now()
	return reply{status: http.StatusNoContent}
}

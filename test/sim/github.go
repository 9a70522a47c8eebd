package sim

import (
	"encoding/base64"
	"errors"
	"math/big"
	"net/http"
	"strconv"
	"sync"
)

// Scope is where GitHub's runners are registered.
type Scope int

const (
	Repository   Scope = iota // acme/widgets
	Organization              // acme
	Enterprise                // enterprises/acme
)

func (s Scope) paths() (web, api string) {
	switch s {
	case Organization:
		return "/acme", "/orgs/acme"
	case Enterprise:
		return "/enterprises/acme", "/enterprises/acme"
	}
	return "/acme/widgets", "/repos/acme/widgets"
}

// GitHub simulates one scope of a GitHub Enterprise Server, whose REST root is /api/v3. The REST API, the broker and
// the services for tokens and jobs have a port each, and a fourth has the addresses of a migration.
type GitHub struct {
	*core
	broker, run, newAddress *port
	feed                    feed
	messages                int

	deprecations  map[string]Deprecation
	repositories  []string
	actionCommits []actionCommit
}

var _ Service = (*GitHub)(nil)

// NewGitHub starts the service.
func NewGitHub(options Options) (*GitHub, error) {
	rsaKey() // it can take seconds on a busy machine, which must not count against the first registration's time limit
	g := &GitHub{core: newCore(PlatformGitHub, options)}
	g.throttled = secondaryLimit
	if err := g.start(); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// start holds the lock, so that no handler sees a port or the URL unset.
func (g *GitHub) start() error {
	defer g.write()()
	var errs [5]error
	g.api, errs[0] = g.listen(g.restRoutes(), g.options.TLS)
	g.broker, errs[1] = g.listen(g.brokerRoutes(), g.options.TLS)
	g.run, errs[2] = g.listen(g.runRoutes(), g.options.TLS)
	g.newAddress, errs[3] = g.listen(g.newAddressRoutes(), g.options.TLS)
	g.feed, errs[4] = g.startFeed()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	web, _ := g.options.Scope.paths()
	g.url = g.api.url + web
	return nil
}

// APIURL is the REST root.
func (g *GitHub) APIURL() string { return g.api.url + "/api/v3" }

// BrokerURL ends in a slash, as it does in a runner's settings.
func (g *GitHub) BrokerURL() string { return g.broker.url + "/" }

func (g *GitHub) RefuseConnections(group Op) *Injection {
	switch group {
	case AllBroker:
		return g.refuse(g.broker, g.newAddress)
	case AllREST:
		return g.refuse(g.api)
	case OpRenew:
		return g.refuse(g.run)
	}
	return g.refuse(g.api, g.broker, g.run, g.newAddress)
}

// IssueRegistrationToken issues a token as the "new runner" page does.
func (g *GitHub) IssueRegistrationToken() string {
	defer g.write()()
	token, _ := g.issueShortLived(registrationToken)
	return token
}

// GenerateJITConfig registers a runner as a controller would, and returns its ACTIONS_RUNNER_INPUT_JITCONFIG.
// It counts as no call and no registration.
func (g *GitHub) GenerateJITConfig(name string, labels ...string) (string, Record) {
	defer g.write()()
	if g.named(nil, name) != nil {
		panic("sim: a runner named " + name + " exists already")
	}
	r := g.add(g.pools[0], name)
	r.Labels, r.ephemeral = labels, true
	return g.jitConfig(r, "_work"), r.snapshot()
}

func (g *GitHub) jitConfig(r *record, workFolder string) string {
	signIn := object{"ClientId": r.clientID, "AuthorizationUrl": g.tokenURL(), "RequireFipsCryptography": "True"}
	if g.switches.AuthMigration {
		// The runner looks only at whether the key is there.
		signIn["EnableAuthMigrationByDefault"], signIn["AuthorizationUrlV2"] = "true", g.newAddress.url+"/token"
	}
	settings := object{
		"AgentId": strconv.FormatInt(r.ID, 10), "AgentName": r.Name, "DisableUpdate": "True", "Ephemeral": "True",
		"PoolId": strconv.FormatInt(r.pool.id, 10), "PoolName": nil, "WorkFolder": workFolder,
		"ServerUrl": g.pipelinesURL(), "ServerUrlV2": g.BrokerURL(), "UseV2Flow": "True",
	}
	// Bytes encode as base64, which is what each file must be.
	files := map[string][]byte{
		".runner":                []byte(jsonText(settings)),
		".credentials":           []byte(jsonText(object{"Scheme": "OAuth", "Data": signIn})),
		".credentials_rsaparams": rsaParameters(),
	}
	if g.switches.MigratedSettings {
		files[".runner_migrated"] = []byte(jsonText(g.migratedSettings(settings)))
	}
	return base64.StdEncoding.EncodeToString([]byte(jsonText(files)))
}

func (g *GitHub) pipelinesURL() string { return g.run.url + "/pipelines/" }
func (g *GitHub) tokenURL() string     { return g.run.url + "/token" }

// rsaParameters is the key as .NET reads it, with each number padded to its full length.
var rsaParameters = sync.OnceValue(func() []byte {
	key := rsaKey()
	padded := func(n *big.Int, size int) []byte { return n.FillBytes(make([]byte, size)) }
	return []byte(jsonText(object{
		"modulus": padded(key.N, 256), "exponent": padded(big.NewInt(int64(key.E)), 3), "d": padded(key.D, 256),
		"p": padded(key.Primes[0], 128), "q": padded(key.Primes[1], 128), "dp": padded(key.Precomputed.Dp, 128),
		"dq": padded(key.Precomputed.Dq, 128), "inverseQ": padded(key.Precomputed.Qinv, 128),
	}))
})

func githubError(status int, message string) reply {
	return reply{status: status, body: object{
		"message": message, "documentation_url": "https://docs.github.com/rest", "status": strconv.Itoa(status),
	}}
}

func githubNotFound() reply { return githubError(http.StatusNotFound, "Not Found") }

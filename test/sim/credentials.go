package sim

import (
	"crypto/rand"
	"maps"
	"slices"
	"time"
)

// TokenSpec describes an access token. The zero value may do everything, for ever.
type TokenSpec struct {
	Value    string // random if empty
	Lifetime time.Duration
	ReadOnly bool // may list but not register or remove
}

// tokenKind is also the token's prefix.
type tokenKind string

const (
	accessToken       tokenKind = "simpat"
	installationToken tokenKind = "simghs"
	registrationToken tokenKind = "simreg"
	removeToken       tokenKind = "simrem"
	entraToken        tokenKind = "simaad"
)

type credential struct {
	kind     tokenKind
	expires  time.Time // zero is never
	readOnly bool
}

func (c *core) IssueToken(spec TokenSpec) string {
	defer c.write()()
	return c.issue(accessToken, spec)
}

func (c *core) RevokeToken(token string) {
	defer c.write()()
	if cred := c.credentials[token]; cred != nil {
		cred.expires = time.Now()
	}
}

func (c *core) ExpireTokens() {
	defer c.write()()
	for _, cred := range c.credentials {
		if !cred.expires.IsZero() {
			cred.expires = time.Now()
		}
	}
}

func (c *core) IssuedTokens() []string {
	defer c.read()()
	return slices.Sorted(maps.Keys(c.credentials))
}

func (c *core) issue(kind tokenKind, spec TokenSpec) string {
	if spec.Value == "" {
		spec.Value = string(kind) + "_" + rand.Text()
	}
	cred := &credential{kind: kind, readOnly: spec.ReadOnly}
	if spec.Lifetime != 0 {
		cred.expires = time.Now().Add(spec.Lifetime)
	}
	c.credentials[spec.Value] = cred
	return spec.Value
}

func (c *core) issueShortLived(kind tokenKind) (token string, expires time.Time) {
	token = c.issue(kind, TokenSpec{Lifetime: c.switches.TokenLifetime})
	return token, c.credentials[token].expires.UTC()
}

// valid returns the token's credential if it is current and of one of those kinds.
func (c *core) valid(token string, kinds ...tokenKind) *credential {
	cred := c.credentials[token]
	if cred == nil || !slices.Contains(kinds, cred.kind) || !cred.expires.IsZero() && !time.Now().Before(cred.expires) {
		return nil
	}
	return cred
}

// quota is the rate limit's current window, which all credentials share.
type quota struct {
	used  int
	reset time.Time
}

// spendQuota reports whether one more admin call is allowed.
func (c *core) spendQuota() bool {
	if c.switches.RateLimit == 0 {
		c.quota = quota{}
		return true
	}
	if now := time.Now(); !now.Before(c.quota.reset) {
		// Rounded up, because the headers give whole seconds.
		c.quota = quota{reset: now.Add(c.switches.RateWindow + time.Second - 1).Truncate(time.Second)}
	}
	if c.quota.used >= c.switches.RateLimit {
		return false
	}
	c.quota.used++
	return true
}

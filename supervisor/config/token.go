package config

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// TokenFunc returns the current token. If renew is true, the service rejected the previous one, so it must bypass any cache.
type TokenFunc func(ctx context.Context, renew bool) (string, error)

// TokenSource supplies the token for HTTP requests and for the agent's commands. Copies share their state.
type TokenSource struct {
	GetToken TokenFunc
	// DescribeSource returns the name of the setting that holds the credential, for error messages.
	DescribeSource func() string

	lastAccepted *atomic.Pointer[string]
}

// NewTokenSource returns the source for tokens that getToken derives from a credential, such as a private key.
func NewTokenSource(getToken TokenFunc, describeSource func() string) TokenSource {
	return TokenSource{GetToken: getToken, DescribeSource: describeSource, lastAccepted: new(atomic.Pointer[string])}
}

// TokenSource returns the source for a secret that is itself a token.
func (s *Secret) TokenSource() TokenSource {
	return TokenSource{
		GetToken:       func(context.Context, bool) (string, error) { return s.Read() },
		DescribeSource: s.DescribeSource,
		lastAccepted:   &s.lastAccepted,
	}
}

// WithToken calls send with the current token. If the service rejects that, and the call had no effect, it retries
// with a renewed token, and then with the last token that the service accepted: a corrupt file can contain a
// well-formed value, such as "null". It never tries one token twice. ctx applies only to GetToken.
func (s TokenSource) WithToken(ctx context.Context, send func(token string) error) error {
	token, err := s.GetToken(ctx, false)
	if err != nil {
		return provider.NewUnsentError(err)
	}
	err = s.tryToken(token, send)
	if !canRetryWithOtherToken(err) {
		return err
	}

	renewed, renewErr := s.GetToken(ctx, true)
	if provider.IsKind(renewErr, provider.Unreachable) {
		return provider.Errorf(provider.Unreachable, "%w", renewErr)
	}
	if renewErr == nil && renewed != token {
		err = s.tryToken(renewed, send)
	}

	fallback := s.lastAccepted.Load()
	hasUntriedFallback := fallback != nil && *fallback != token && *fallback != renewed
	if hasUntriedFallback && canRetryWithOtherToken(err) {
		return send(*fallback)
	}
	return err
}

func (s TokenSource) tryToken(token string, send func(token string) error) error {
	err := send(token)
	if err == nil {
		s.lastAccepted.Store(&token)
	}
	return err
}

func canRetryWithOtherToken(err error) bool {
	return provider.IsKind(err, provider.Unauthorized) && provider.AsError(err).HadNoEffect
}

// ValidateToken returns an error if token cannot be a token in an HTTP header. The error does not contain token.
func ValidateToken(token string) error {
	var reason string
	switch {
	case len(token) > MaxSecretSize:
		reason = fmt.Sprintf("is larger than the limit of %d KiB", MaxSecretSize>>10)
	case strings.ContainsAny(token, "\r\n"):
		reason = "has more than one line"
	case RejectEnvFileSyntax(token) != nil:
		return RejectEnvFileSyntax(token)
	case strings.HasPrefix(token, "$"), strings.HasPrefix(token, "<"), strings.HasPrefix(token, "{{"):
		reason = "looks like a variable or a template placeholder that was never filled in"
	case strings.ContainsAny(token, " \t"):
		reason = "contains a space"
	case strings.Contains(token, "#"):
		reason = "contains a #, so it may end in a comment"
	case !tokenPattern.MatchString(token):
		reason = "contains a stray quote, a NAME= prefix or another character that no token has"
	default:
		return nil
	}
	return hint.Wrap(fmt.Errorf("the value %s", reason), "supply only the token")
}

// tokenPattern is the syntax of a bearer token in RFC 6750. It also matches "", which is an unset secret.
var tokenPattern = regexp.MustCompile(`^[\w.~+/-]*=*$`)

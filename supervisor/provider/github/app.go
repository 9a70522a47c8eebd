package github

import (
	"context"
	"strconv"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/go-github/v94/github"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// appAuthenticator creates installation tokens, which are valid for one hour, from a GitHub App's private key.
type appAuthenticator struct {
	*localRunner
	client *github.Client // authenticates as the App itself, with a JWT
	// semaphore guards the fields below. Unlike a mutex, it lets a context cancel the wait.
	semaphore      chan struct{}
	installationID int64
	token          string
	expiresAt      time.Time
}

func newAppTokenSource(runner *localRunner) config.TokenSource {
	app := &appAuthenticator{localRunner: runner, semaphore: make(chan struct{}, 1), installationID: runner.appInstallationID}
	app.client = runner.newClient("Bearer", config.NewTokenSource(app.signJWT, runner.appKey.DescribeSource))
	return config.NewTokenSource(app.getToken, runner.appKey.DescribeSource)
}

// getToken implements config.TokenFunc. If an early refresh fails, it returns the cached token, which is still valid.
func (a *appAuthenticator) getToken(ctx context.Context, renew bool) (string, error) {
	const refreshMargin = 5 * time.Minute
	select {
	case a.semaphore <- struct{}{}:
		defer func() { <-a.semaphore }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if !renew && time.Until(a.expiresAt) >= refreshMargin {
		return a.token, nil
	}
	err := a.createInstallationToken(ctx)
	if err != nil && (renew || time.Until(a.expiresAt) <= 0) {
		return "", err
	}
	return a.token, nil
}

func (a *appAuthenticator) createInstallationToken(ctx context.Context) error {
	if err := a.resolveInstallationID(ctx); err != nil {
		return err
	}
	token, _, err := a.client.Apps.CreateInstallationToken(ctx, a.installationID, github.CreateInstallationTokenRequest{})
	if err := a.checkResponse("create a token for the App's installation", token.GetToken() != "", err); err != nil {
		return err
	}
	a.token = token.GetToken()
	a.expiresAt = token.GetExpiresAt().Time
	return nil
}

// resolveInstallationID looks up installationID, unless it is already known.
func (a *appAuthenticator) resolveInstallationID(ctx context.Context) (err error) {
	var installation *github.Installation
	switch {
	case a.installationID != 0:
		return nil
	case a.target.scope == scopeRepository:
		installation, _, err = a.client.Apps.GetRepositoryInstallation(ctx, a.target.owner, a.target.repo)
	default: // validateApp rejects an enterprise
		installation, _, err = a.client.Apps.GetOrganizationInstallation(ctx, a.target.owner)
	}
	a.installationID = installation.GetID()
	return a.checkResponse("find the App's installation", a.installationID != 0, err)
}

// checkResponse returns an error if operation failed with err, or if hasData is false.
// It converts NotFound to Unauthorized, because a removal would treat NotFound as success.
func (a *appAuthenticator) checkResponse(operation string, hasData bool, err error) error {
	if err == nil && !hasData {
		return a.newInvalidResponseError(operation)
	}
	err = httpclient.WrapOp(operation, err)
	switch provider.AsError(err).Kind {
	case provider.NotFound:
		return newUnauthorizedError(err, "install the App on %s, and check that %s contains the key of App %s", a.target, a.appKey.Source, a.appID)
	case provider.Unauthorized:
		return newUnauthorizedError(err, "check that the key belongs to App %s, and that this machine's clock is correct", a.appID)
	default:
		return err
	}
}

// signJWT implements config.TokenFunc for the App itself. It corrects the timestamps for any known clock skew.
func (a *appAuthenticator) signJWT(context.Context, bool) (string, error) {
	keyText, err := a.appKey.Read()
	if err != nil {
		return "", err
	}
	key, _ := parseAppKey(keyText) // Read has validated it
	var issuer any = a.appID
	if numericID, err := strconv.ParseInt(a.appID, 10, 64); err == nil {
		issuer = numericID // Enterprise Server requires a JSON number
	}
	now := time.Now().Add(a.rateLimits.ClockSkew())
	claims := jwt.MapClaims{"iss": issuer, "iat": now.Add(-time.Minute).Unix(), "exp": now.Add(5 * time.Minute).Unix()}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
	if err != nil {
		return "", provider.Errorf(provider.InvalidConfig, "%s: cannot sign with the key: %w", a.appKey.Source, hint.Wrap(err, "generate a new key"))
	}
	return signed, nil
}

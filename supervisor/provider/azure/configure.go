package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// registerWithConfigure runs "configure". The stop context cancels only the wait for a token.
func (s *service) registerWithConfigure(ctx context.Context, requested provider.Registration) (int64, error) {
	readCtx, cancel := httpclient.WithCancelOnStop(ctx)
	defer cancel()
	s.rateLimits.WaitForRetryAfter(readCtx)
	err := s.tokens.WithToken(readCtx, func(token string) error { return s.runConfigure(ctx, requested, token) })
	if err != nil {
		return 0, err
	}
	return s.readAgentID()
}

func (s *service) runConfigure(ctx context.Context, requested provider.Registration, token string) error {
	if err := s.clearIdentity(); err != nil {
		return err
	}
	pool := s.resolvedPool()
	args := []string{
		"configure", "--unattended", "--url", pool.collection.String(), "--auth", "PAT",
		"--pool", pool.name, "--agent", requested.Name, "--work", s.Agent.WorkDir(), "--acceptTeeEula",
	}
	if s.isPlaceholder || requested.ID != 0 {
		args = append(args, "--replace")
	}
	// "--auth PAT" also accepts an Entra token. The token is in a variable, because every user can read a command line.
	env, cleanup := s.loadAgentProxyConfig().applyToConfigureEnv(s.Agent.Dir(), s.buildListenerEnv().With(inputVariablePrefix+"TOKEN", token))
	defer cleanup()
	if pool.collection.origin.Scheme == "http" {
		// "configure" requires this to send a token over HTTP, which Validate has already allowed.
		const allowHTTP = "VSS_ALLOW_UNSAFE_BASICAUTH"
		env = env.With(allowHTTP, "true").With("VSO_AGENT_IGNORE", env.Get("VSO_AGENT_IGNORE")+","+allowHTTP)
	}
	var stderrTail agentlog.StderrTail
	mayExist, err := agentlog.RunConfigure(ctx, s.Agent, driver.ListenerCommand{Args: args, Env: env, OnLine: stderrTail.AddLine})
	if _, isNotStarted := errors.AsType[*provider.Error](err); isNotStarted {
		return err // from the integrity check
	}
	if err != nil {
		configureErr := s.classifyConfigureError(ctx, token, stderrTail.ClassifyError(), fmt.Errorf("cannot register the agent: %w", err))
		configureErr.HadNoEffect = !mayExist
		return configureErr
	}
	return nil
}

// classifyConfigureError queries the API to refine kind, because the output of "configure" may be localized.
func (s *service) classifyConfigureError(ctx context.Context, token string, kind provider.ErrorKind, err error) *provider.Error {
	ctx, cancel := httpclient.WithCancelOnStop(ctx)
	defer cancel()
	if kind == provider.Unexpected && ctx.Err() == nil {
		if _, cause := s.VerifyCredential(ctx); cause != nil {
			classified := provider.AsError(cause)
			return &provider.Error{Kind: classified.Kind, Err: fmt.Errorf("%w; %w", err, cause), RetryAt: classified.RetryAt}
		}
	}
	if kind == provider.Unauthorized && ctx.Err() == nil && s.hasNewerValidToken(ctx, token) {
		return &provider.Error{Kind: provider.Unexpected, Err: fmt.Errorf("%w; the token has since been rotated", err)}
	}
	if kind == provider.Unauthorized {
		err = hint.Wrap(err, "the credential from %s needs %s", s.tokens.DescribeSource(), requiredPermissions)
	}
	return &provider.Error{Kind: kind, Err: err}
}

// hasNewerValidToken reports whether the current token differs from token and is not rejected.
// The API call renews an expired Entra token.
func (s *service) hasNewerValidToken(ctx context.Context, token string) bool {
	_, verifyErr := s.VerifyCredential(ctx)
	current, err := s.tokens.GetToken(ctx, false)
	return err == nil && current != token && !provider.IsKind(verifyErr, provider.Unauthorized)
}

func (s *service) readAgentID() (int64, error) {
	var identity struct {
		AgentID int64
		Scheme  string
	}
	for _, name := range []string{".agent", ".credentials"} {
		data, err := fsutil.ReadFile(filepath.Join(s.Agent.Dir(), name), 1<<20)
		if err == nil {
			err = json.Unmarshal([]byte(fsutil.DecodeText(data)), &identity)
		}
		if err != nil {
			return 0, fmt.Errorf("cannot read the file %s that configure wrote: %w", name, err)
		}
	}
	if !strings.EqualFold(identity.Scheme, "OAuth") {
		err := hint.Wrap(errors.New("the server did not issue OAuth credentials to the agent, so configure saved the access token where a job could read it"),
			"upgrade Azure DevOps Server")
		return 0, &provider.Error{Kind: provider.InvalidConfig, Err: errors.Join(err, s.Agent.ClearIdentity())}
	}
	if identity.AgentID == 0 {
		return 0, errors.New("the file .agent that configure wrote has no agentId")
	}
	return identity.AgentID, nil
}

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"onejob/supervisor/provider"
)

const (
	// apiCallTimeout bounds one call to the service, including the HTTP client's retries.
	apiCallTimeout = 90 * time.Second
	// relaunchCallTimeout bounds a call that delays the relaunch of a listener.
	relaunchCallTimeout = 3 * time.Second
)

// serviceClient combines a provider.Service with its API, or with noopAPI.
// It is immutable, so any goroutine may call its methods.
type serviceClient struct {
	provider.Service
	provider.API
	capabilities        provider.Capabilities
	hasAPI              bool // the credential is an access token
	isControllerManaged bool // a controller creates and removes the registration
}

func newServiceClient(service provider.Service) serviceClient {
	capabilities := service.Capabilities()
	client := serviceClient{Service: service, API: capabilities.API, capabilities: capabilities, hasAPI: capabilities.API != nil}
	if !client.hasAPI {
		client.API = noopAPI{capabilities.RemoveWithListener}
		client.isControllerManaged = capabilities.RemoveWithListener == nil
	}
	return client
}

// isFatalAuthError reports whether err is an authorization failure after which the agent must accept no job.
func (c serviceClient) isFatalAuthError(err error) bool {
	return c.capabilities.ExitOnAuthFailure && errors.Is(err, errPersistentAuthFailure)
}

// isRemoved reports whether err, the result of a removal, shows that the agent no longer exists.
func isRemoved(err error) bool { return err == nil || provider.IsKind(err, provider.NotFound) }

// verifyNotFound returns err, the result of a call about agent. If err is a NotFound that may mean "forbidden", it
// searches the agent list, and returns a different error unless the agent is absent there too.
func (c serviceClient) verifyNotFound(ctx context.Context, agent provider.Registration, err error) error {
	if !provider.IsKind(err, provider.NotFound) || !c.capabilities.NotFoundMayMeanForbidden {
		return err
	}
	listed, listErr := c.FindAgent(ctx, agent.Name)
	switch {
	case listErr == nil && listed.ID == agent.ID:
		return provider.Errorf(provider.Unreachable, "%s, but the service still lists it", err)
	case listErr != nil && !provider.IsKind(listErr, provider.NotFound):
		return fmt.Errorf("the agent is not found, but the credential may have lost its access: %w", listErr)
	}
	return err
}

// getVerifiedAgent is GetAgent with verifyNotFound.
func (c serviceClient) getVerifiedAgent(ctx context.Context, agent provider.Registration) (provider.AgentInfo, error) {
	info, err := c.GetAgent(ctx, agent.ID)
	return info, c.verifyNotFound(ctx, agent, err)
}

// lookUpAgent resolves the pool, and finds agent by its ID, or by its name if the ID is unknown.
func (c serviceClient) lookUpAgent(ctx context.Context, agent provider.Registration) (provider.AgentInfo, error) {
	if !c.hasAPI {
		return c.capabilities.FindOwnAgent(ctx, agent)
	}
	if err := c.ResolvePool(ctx); err != nil {
		return provider.AgentInfo{}, err
	}
	if agent.ID != 0 {
		return c.getVerifiedAgent(ctx, agent)
	}
	return c.FindAgent(ctx, agent.Name)
}

// removeAgent is Remove with verifyNotFound.
// It saves the verification's API call if isJobReported is true and the service removes such an agent by itself.
func (c serviceClient) removeAgent(ctx context.Context, agent provider.Registration, isJobReported bool) error {
	err := c.Remove(ctx, agent.ID)
	if isJobReported && c.capabilities.RemovesAgentAfterJob {
		return err
	}
	return c.verifyNotFound(ctx, agent, err)
}

// disableAndRemoveAgent removes an agent whose listener is still running.
func (c serviceClient) disableAndRemoveAgent(ctx context.Context, agent provider.Registration) error {
	// Only the removal's result matters, so a DisableAgent that hangs may use only half of the time.
	deadline, _ := ctx.Deadline()
	disableCtx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	if err := c.DisableAgent(disableCtx, agent.ID); provider.IsKind(err, provider.NotFound) {
		return c.verifyNotFound(ctx, agent, err)
	}
	return c.removeAgent(ctx, agent, false)
}

// disableIdleAgent replaces the removal of a retained registration. Like Remove, it returns AgentBusy if agent has a job.
func (c serviceClient) disableIdleAgent(ctx context.Context, agent provider.Registration) error {
	if err := c.DisableAgent(ctx, agent.ID); err != nil {
		return err
	}
	info, err := c.GetAgent(ctx, agent.ID)
	if err == nil && info.Busy {
		return provider.Errorf(provider.AgentBusy, "the service reports that the agent %q still has a job", agent.Name)
	}
	return err
}

// getAgentStatus queries the current registration, and records whether it is disabled, has a job, or is unauthorized.
func (s *Supervisor) getAgentStatus(timeout time.Duration, shouldInterrupt func() bool) (provider.AgentInfo, error) {
	agent := s.registrations.current.Registration
	info, err := awaitResult(s, timeout, shouldInterrupt, func(ctx context.Context) (provider.AgentInfo, error) {
		return s.service.getVerifiedAgent(ctx, agent)
	})
	if err == nil {
		s.recordJobAssignment(info.Busy)
		s.registrations.current.isDisabled = info.Disabled
	}
	return info, s.registrations.current.recordAuthResult(err, s.getRecheckInterval())
}

// noopAPI replaces the API for a credential that has none. Its queries return zero values.
type noopAPI struct {
	removeWithListener func(ctx context.Context, id int64) error
}

func (a noopAPI) Remove(ctx context.Context, id int64) error { return a.removeWithListener(ctx, id) }

func (noopAPI) ListAgents() provider.NextPageFunc         { return nil }
func (noopAPI) ResolvePool(context.Context) error         { return nil }
func (noopAPI) DisableAgent(context.Context, int64) error { return nil }
func (noopAPI) RefreshToken(context.Context) error        { return nil }
func (noopAPI) Usage() provider.APIUsage                  { return provider.APIUsage{} }

func (noopAPI) FindAgent(context.Context, string) (provider.AgentInfo, error) {
	return provider.AgentInfo{}, nil
}

func (noopAPI) GetAgent(context.Context, int64) (provider.AgentInfo, error) {
	return provider.AgentInfo{}, nil
}

package azure

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// The values of ONEJOB_AZURE_REGISTRATION.
const (
	methodAPI       = "api"
	methodConfigure = "configure"
)

// ignorableInputs are the inputs that the arguments of "configure" override, or that "run" reads itself.
var ignorableInputs = []string{"URL", "AUTH", "TOKEN", "POOL", "AGENT", "WORK", "UNATTENDED", "ACCEPTTEEEULA", "ONCE"}

func (s *service) Register(ctx context.Context, name string) (int64, error) {
	return s.registerAgent(ctx, provider.Registration{Name: name})
}

// replaceAgent enables the agent after the registration, because "configure --replace" preserves its disabled state.
func (s *service) replaceAgent(ctx context.Context, old provider.Registration) (int64, error) {
	id, err := s.registerAgent(ctx, old)
	if err != nil {
		return id, err
	}
	if err := s.setAgentEnabled(ctx, id, true, "enable the agent"); err != nil {
		cause := provider.AsError(err)
		return id, &provider.Error{Kind: cause.Kind, Err: err, RetryAt: cause.RetryAt} // HadNoEffect is false after the registration
	}
	return id, nil
}

// registerAgent replaces the agent with requested.ID, unless that is 0.
func (s *service) registerAgent(ctx context.Context, requested provider.Registration) (int64, error) {
	existing, err := s.findReplaceableAgent(ctx, requested)
	if err != nil {
		return 0, provider.NewUnsentError(err)
	}
	if s.usesAPIMethod() {
		if reason := s.findConfigureRequirement(); reason != "" {
			s.fallBackToConfigure(reason)
		}
	}
	if s.usesAPIMethod() {
		id, err := s.registerWithAPI(ctx, requested.Name, existing)
		if !s.isRejection(ctx, err) {
			return id, err
		}
		s.fallBackToConfigure(err.Error())
		if !provider.AsError(err).HadNoEffect {
			return 0, err // the caller removes the registration before it retries
		}
	}
	return s.registerWithConfigure(ctx, requested)
}

// findReplaceableAgent returns the agent with the requested name, nil if there is none, or NameTaken if it may not be replaced.
// Without this check, "--replace" would evict a running agent, and a name conflict would look like any other failure.
func (s *service) findReplaceableAgent(ctx context.Context, requested provider.Registration) (*taskagent.TaskAgent, error) {
	if s.settings.Name == "" {
		return nil, nil // a generated name is unique
	}
	ctx, cancel := httpclient.WithCancelOnStop(ctx)
	defer cancel()
	agent, err := s.getAgentByName(ctx, requested.Name)
	if provider.IsKind(err, provider.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	existing := s.newAgentInfo(agent)
	isOldPlaceholder := s.isPlaceholder && !existing.Online && (existing.IsPlaceholder || !existing.ManagedByOnejob)
	isReplaceable := !existing.Busy && (existing.ID == requested.ID || isOldPlaceholder)
	if !isReplaceable {
		return nil, provider.Errorf(provider.NameTaken, "the pool already has an agent named %q", requested.Name)
	}
	return agent, nil
}

func (p *Platform) usesAPIMethod() bool {
	return p.registrationMethod == methodAPI && !p.hasFallenBack.Load()
}

// fallBackToConfigure implements provider.Capabilities.SwitchRegistrationMethod.
func (s *service) fallBackToConfigure(reason string) bool {
	if s.hasFallenBack.Swap(true) {
		return false
	}
	s.Log.Warn("registering with configure instead of the API", "reason", reason, "hint", "set ONEJOB_AZURE_REGISTRATION=configure")
	return true
}

// findConfigureRequirement returns the reason why only "configure" can register this agent, or "".
func (s *service) findConfigureRequirement() string {
	for _, variable := range s.buildListenerEnv().WithFile(filepath.Join(s.Agent.Dir(), ".env")) {
		name, value, _ := strings.Cut(variable, "=")
		input, isInput := strings.CutPrefix(strings.ToUpper(name), inputVariablePrefix)
		if isInput && value != "" && !slices.Contains(ignorableInputs, input) {
			return "only configure reads " + name
		}
	}
	switch {
	case s.isPlaceholder:
		return "a placeholder never listens, so only configure can report its capabilities"
	case s.loadAgentProxyConfig().needsCredentialStore():
		return "only configure can store the proxy's password"
	case s.Agent.ReadVersion() == "":
		return "the agent's version is unknown"
	}
	return ""
}

// isRejection reports whether "configure" could succeed where registerWithAPI has returned err.
func (s *service) isRejection(ctx context.Context, err error) bool {
	if !provider.IsKind(err, provider.Unauthorized) {
		return provider.IsKind(err, provider.Unexpected)
	}
	_, verifyErr := s.VerifyCredential(ctx)
	return verifyErr == nil
}

// clearIdentity removes the files of an earlier registration, and the proxy credentials that were stored with it.
func (s *service) clearIdentity() error {
	if !s.loadAgentProxyConfig().isFromProxyFile {
		_ = os.Remove(filepath.Join(s.Agent.Dir(), ".proxycredentials")) // the file may not exist
	}
	if err := s.Agent.ClearIdentity(); err != nil {
		return provider.Errorf(provider.InvalidConfig, "%w", err)
	}
	return nil
}

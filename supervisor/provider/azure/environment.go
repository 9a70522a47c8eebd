package azure

import (
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider/driver"
)

// secretVariables may be needed by a job, but must not become capabilities, which every reader of the pool can see.
var secretVariables = []string{
	"AZP_TOKEN", "AZP_TOKEN_FILE", "AZP_CLIENTSECRET", "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD",
	"AZURE_PASSWORD", "AZURE_FEDERATED_TOKEN_FILE", "IDENTITY_HEADER", "MSI_SECRET", "VSTS_HTTP_PROXY_PASSWORD",
}

// registrationInputs are the inputs of "configure" that would change what it registers.
var registrationInputs = []string{"REPLACE", "DEPLOYMENTGROUP", "DEPLOYMENTPOOL", "ENVIRONMENT"}

// buildListenerEnv includes the marker as a variable, so that the agent registers it as a capability.
func (s *service) buildListenerEnv() config.Env {
	env := s.loadAgentProxyConfig().applyToEnv(s.Agent.Env()).WithoutFunc(func(name, _ string) bool {
		input, isInput := strings.CutPrefix(strings.ToUpper(name), inputVariablePrefix)
		return isMarker(name) || isInput && slices.Contains(registrationInputs, input)
	})
	marker := driver.ManagedMarker
	if s.isPlaceholder {
		marker = driver.PlaceholderMarker
	}
	return env.With("VSO_AGENT_IGNORE", strings.Join(listIgnoredVariables(env), ",")).With(marker, "1")
}

func isMarker(name string) bool {
	return name == driver.ManagedMarker || name == driver.PlaceholderMarker
}

// listIgnoredVariables returns the names of the variables that the agent must not register as capabilities.
func listIgnoredVariables(env config.Env) []string {
	ignored := slices.Clone(secretVariables)
	for _, name := range []string{"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		if strings.Contains(env.Get(name), "@") {
			ignored = append(ignored, name)
		}
	}
	for entry := range strings.SplitSeq(env.Get("VSO_AGENT_IGNORE"), ",") {
		name := strings.TrimSpace(entry)
		if name != "" && !isMarker(name) && !slices.Contains(ignored, name) {
			ignored = append(ignored, name)
		}
	}
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		hasURLPassword := string(logging.MaskPasswords([]byte(variable))) != variable
		if hasURLPassword && !slices.Contains(ignored, name) {
			ignored = append(ignored, name)
		}
	}
	return ignored
}

func (s *service) ListenerCommand() driver.ListenerCommand {
	return driver.ListenerCommand{Args: []string{"run", "--once"}, Env: s.buildListenerEnv()}
}

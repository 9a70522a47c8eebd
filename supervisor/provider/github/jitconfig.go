package github

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
)

// jitConfigService runs a runner that a controller, such as actions-runner-controller, has registered.
type jitConfigService struct{ *localRunner }

// Register adopts the controller's registration, and sends no request.
func (s jitConfigService) Register(context.Context, string) (int64, error) {
	encoded, err := s.jitConfig.Read()
	if err != nil {
		return 0, err
	}
	identity, _ := parseJITConfig(encoded) // Read has validated it
	s.identity.Store(&identity)
	return identity.id, s.clearIdentityFiles()
}

func (jitConfigService) VerifyCredential(context.Context) (string, error) {
	return "a controller owns the registration; its just-in-time configuration is well formed, and cannot be tested further", nil
}

func validateJITConfig(encoded string) error {
	if err := config.RejectEnvFileSyntax(encoded); err != nil {
		return err
	}
	_, err := parseJITConfig(encoded)
	return hint.Wrap(err, "supply encoded_jit_config exactly as the API returned it")
}

// parseJITConfig parses encoded, a base64-encoded JSON object that maps file names to base64-encoded contents.
func parseJITConfig(encoded string) (runnerIdentity, error) {
	var files map[string][]byte
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(decoded, &files) != nil {
		return runnerIdentity{}, errors.New("the value is not a base64-encoded JSON object, so it may be truncated")
	}
	identity, err := parseIdentity(files[".runner"])
	if err == nil {
		identity.encodedJITConfig = encoded
	}
	return identity, err
}

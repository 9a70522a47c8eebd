package github

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
)

// registrationTokenService has only a registration token, so it changes registrations through the listener's
// "configure" and "remove" commands.
type registrationTokenService struct {
	*localRunner
	tokens config.TokenSource
	finder runnerFinder
	// lastFound is the runner that findOwnAgent last returned. Remove accepts its ID, and that of the current registration.
	lastFound atomic.Pointer[runnerIdentity]
}

func newRegistrationTokenService(runner *localRunner) *registrationTokenService {
	tokens := runner.registrationToken.TokenSource()
	return &registrationTokenService{localRunner: runner, tokens: tokens, finder: runnerFinder{newAPIService(runner, "RemoteAuth", tokens)}}
}

func (s *registrationTokenService) Capabilities() provider.Capabilities {
	capabilities := s.localRunner.Capabilities()
	capabilities.RemoveWithListener = s.Remove
	capabilities.FindOwnAgent = s.findOwnAgent
	return capabilities
}

func (*registrationTokenService) VerifyCredential(context.Context) (string, error) {
	return "a registration token cannot be tested without registering", nil
}

func (s *registrationTokenService) Register(ctx context.Context, name string) (int64, error) {
	if err := s.tokens.WithToken(ctx, func(token string) error { return s.runConfigure(ctx, name, token) }); err != nil {
		return 0, err
	}
	identity := s.readIdentity()
	if identity.id == 0 {
		return 0, fmt.Errorf("cannot register the runner: configure wrote no ID to %s", s.getAgentPath(".runner"))
	}
	s.identity.Store(&identity)
	return identity.id, nil
}

func (s *registrationTokenService) runConfigure(ctx context.Context, name, token string) error {
	if err := s.clearIdentityFiles(); err != nil {
		return err
	}
	args := []string{
		"configure", "--unattended", "--ephemeral", "--url", s.target.String(), "--name", name, "--work", s.Agent.WorkDir(),
		"--no-default-labels", "--labels", strings.Join(s.buildLabels(), ","),
	}
	if s.target.scope != scopeRepository && !s.usesDefaultGroup() {
		args = append(args, "--runnergroup", s.commonSettings.Pool)
	}
	if s.commonSettings.Legacy.DisableSelfUpdate {
		args = append(args, "--disableupdate")
	}
	var output commandOutput
	mayExist, err := agentlog.RunConfigure(ctx, s.Agent, s.newCommand(token, &output, args...))
	if err == nil {
		return nil
	}
	commandErr := s.wrapCommandError("register the runner", &output, err)
	commandErr.HadNoEffect = commandErr.HadNoEffect || !mayExist
	return commandErr
}

// readIdentity returns the zero value if the .runner file is missing or malformed.
func (s *registrationTokenService) readIdentity() runnerIdentity {
	contents, _ := fsutil.ReadFile(s.getAgentPath(".runner"), 1<<20)
	identity, _ := parseIdentity(contents)
	return identity
}

// findOwnAgent implements provider.Capabilities.FindOwnAgent. If the server lists no labels, a runner counts as
// onejob's only if it has both the ID of registration and the configured name, which a job cannot change.
func (s *registrationTokenService) findOwnAgent(ctx context.Context, registration provider.Registration) (provider.AgentInfo, error) {
	runner, err := s.finder.findRunner(ctx, registration.Name)
	if !runner.hasLabels {
		runner.ManagedByOnejob = runner.ID == registration.ID && registration.Name == s.commonSettings.Name
	}
	switch {
	case provider.IsKind(err, provider.NotFound), provider.IsKind(err, provider.Unreachable):
		return provider.AgentInfo{}, err
	case err != nil:
		return provider.AgentInfo{}, provider.Errorf(provider.InvalidConfig, "%w", err)
	case registration.ID != 0 && runner.ID != registration.ID:
		return provider.AgentInfo{}, provider.Errorf(provider.NotFound, "the runner named %q has the ID %d, not %d", runner.Name, runner.ID, registration.ID)
	case !runner.ManagedByOnejob, runner.IsPlaceholder:
		return provider.AgentInfo{}, provider.Errorf(provider.InvalidConfig, "onejob did not register it (id %d)", runner.ID)
	}
	s.lastFound.Store(&runner.identity)
	return runner.AgentInfo, nil
}

// Remove implements provider.Capabilities.RemoveWithListener.
func (s *registrationTokenService) Remove(ctx context.Context, id int64) error {
	current := s.getIdentity()
	if id != current.id {
		found := s.lastFound.Load()
		if found == nil || found.id != id {
			return provider.Errorf(provider.InvalidConfig, "cannot remove the runner: its identity files have been deleted")
		}
		return s.removeRunnerWithoutIdentityFiles(ctx, *found)
	}
	if _, err := os.Stat(s.getAgentPath(".credentials")); err == nil && s.readIdentity().id == id {
		return s.runRemove(ctx, current)
	}
	// The listener deletes its identity files when the runner or its job no longer exists. In both cases GitHub
	// assigns it no more jobs, so an expired token, which prevents the confirmation, is not an error.
	if err := s.removeRunnerWithoutIdentityFiles(ctx, current); !provider.IsKind(err, provider.Unauthorized) {
		return err
	}
	return nil
}

// removeRunnerWithoutIdentityFiles writes temporary identity files for identity, without which "remove" exits with 0 and sends no request.
func (s *registrationTokenService) removeRunnerWithoutIdentityFiles(ctx context.Context, identity runnerIdentity) error {
	runnerFile, _ := json.Marshal(map[string]any{ // these types always marshal
		"agentId":            identity.id,
		"agentName":          identity.name,
		"gitHubUrl":          s.target.String(),
		"serverUrl":          identity.serverURL,
		"useRunnerAdminFlow": identity.usesAdminFlow,
	})
	defer func() { _ = s.Agent.ClearIdentity() }() // the next runConfigure reports a failure
	err := errors.Join(s.Agent.ClearIdentity(), s.createIdentityFile(".runner", runnerFile), s.createIdentityFile(".credentials", []byte("{}")))
	if err != nil {
		return fmt.Errorf("cannot remove the runner: %w", err)
	}
	return s.runRemove(ctx, identity)
}

// createIdentityFile makes the file world-writable, because the listener can run as another user, and .NET
// does not delete a file that its user cannot write.
func (s *registrationTokenService) createIdentityFile(fileName string, contents []byte) error {
	file, err := os.OpenFile(s.getAgentPath(fileName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(contents)
	return errors.Join(err, file.Chmod(0o666), file.Close())
}

// runRemove runs "remove", and confirms the result with a lookup: the command treats any empty 200 as success,
// and a 404 can mean that the token is invalid.
func (s *registrationTokenService) runRemove(ctx context.Context, identity runnerIdentity) error {
	const operation = "remove the runner"
	removeErr := s.tokens.WithToken(ctx, func(token string) error {
		var output commandOutput
		if _, err := s.Agent.RunListener(ctx, s.newCommand(token, &output, "remove")); err != nil {
			return s.wrapCommandError(operation, &output, err)
		}
		return nil
	})
	mayBeRemoved := removeErr == nil || provider.IsKind(removeErr, provider.NotFound) || provider.IsKind(removeErr, provider.Unauthorized)
	if !mayBeRemoved {
		return removeErr
	}
	listed, lookupErr := s.finder.findRunner(ctx, identity.name)
	switch {
	case provider.IsKind(lookupErr, provider.NotFound), lookupErr == nil && listed.ID != identity.id:
		return nil
	case provider.IsKind(removeErr, provider.Unauthorized):
		return removeErr
	case lookupErr == nil:
		return s.newInvalidResponseError(operation)
	case provider.IsKind(lookupErr, provider.Unreachable):
		return lookupErr
	case removeErr != nil:
		return provider.Errorf(provider.Unauthorized, "%w", s.wrapRenewalHint(removeErr))
	}
	return nil // the server rejects lookups, so the command's success is the only evidence
}

// newCommand passes token in a variable, because every user can read a process's arguments.
func (s *registrationTokenService) newCommand(token string, output *commandOutput, args ...string) driver.ListenerCommand {
	env := s.Agent.Env().Without(inputVariablePrefix+"REPLACE").With(inputVariablePrefix+"TOKEN", token)
	return driver.ListenerCommand{Args: args, Env: env, OnLine: output.addLine}
}

// wrapCommandError classifies cause, the error of a listener command, by the command's output.
func (s *registrationTokenService) wrapCommandError(operation string, output *commandOutput, cause error) *provider.Error {
	kind, hadNoEffect := output.classifyFailure()
	err := fmt.Errorf("cannot %s: %w", operation, cause)
	switch {
	case provider.IsKind(cause, provider.Unreachable): // the command was aborted, so output has no final error
		return &provider.Error{Kind: provider.Unreachable, Err: err}
	case kind == provider.Unauthorized:
		err = s.wrapRenewalHint(err)
	case kind == provider.VersionUnsupported:
		err = hint.Wrap(fmt.Errorf("cannot %s: GitHub reports that its version is out of date", operation), "install a newer runner")
	case kind == provider.InvalidConfig && output.ContainsAny("runner group"):
		err = hint.Wrap(err, "check %s", s.commonSettings.Source("POOL"))
	}
	return &provider.Error{Kind: kind, Err: err, HadNoEffect: hadNoEffect}
}

func (s *registrationTokenService) wrapRenewalHint(err error) error {
	return hint.Wrap(err, "a registration token lasts an hour, so put a new one for %s in %s", s.target, s.tokens.DescribeSource())
}

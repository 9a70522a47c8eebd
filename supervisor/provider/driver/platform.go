// Package driver defines the contract between onejob and a CI service. Each adapter implements it
// in a separate package, which contains all vendor-specific code.
package driver

import (
	"context"
	"log/slog"
	"net/http"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// Platform is an adapter. Validate is called after its settings are loaded. Profile, Settings, ResolveProxy and
// PackageSource must work without Validate, which "onejob install" can skip.
type Platform interface {
	Profile() Profile
	// Settings declares the settings that only this platform has.
	Settings() config.Group
	// Validate checks settings, and records each validation error in input.
	Validate(input *config.Input, settings *config.Settings)
	// Summary describes the validated settings.
	Summary() SettingsSummary
	// ResolveProxy returns the proxy selection that an agent in agentDir would make with env.
	ResolveProxy(agentDir string, env config.Env) httpclient.ProxyFunc
	// PackageSource locates the vendor's public packages.
	PackageSource() PackageSource
	// Open returns the service for the configured credential. It sends no request.
	Open(dependencies Dependencies) Service
}

// SettingsSummary describes the registration target and the credential. It contains no secret. Unknown fields are empty.
type SettingsSummary struct {
	URL, Pool, Labels string
	// CredentialSource is the variable or flag that supplied the credential.
	CredentialSource string
	// PassesCredentialToListener is true if the listener's commands can receive the credential.
	PassesCredentialToListener bool
	// IsConfigureFallback is true if they receive it only after a registration through the API has proved impossible.
	IsConfigureFallback bool
}

// Dependencies is the argument of Platform.Open.
type Dependencies struct {
	Transport http.RoundTripper
	Log       *slog.Logger
	// Agent is nil for the commands that run no agent.
	Agent Agent
}

// Agent is the installed agent.
type Agent interface {
	// Dir returns the agent's directory.
	Dir() string
	// Env returns the agent's environment.
	Env() config.Env
	// WorkDir returns the jobs' directory in the form that is sent to the service. A relative path is relative to Dir.
	WorkDir() string
	// ClearIdentity removes the profile's IdentityFiles.
	ClearIdentity() error
	// WriteIdentityFile creates one of the profile's IdentityFiles, which only the agent's user can read.
	WriteIdentityFile(name string, data []byte) error
	// ReadVersion returns the agent's version, or "" if it is unknown.
	ReadVersion() string
	// RunListener runs the listener until it exits, and returns the tail of its output.
	// It returns an error unless the exit code is 0.
	RunListener(ctx context.Context, command ListenerCommand) (output string, err error)
}

// IsolatedRootName is the subdirectory of Agent.Dir that RunListener may use as the listener's root.
// The files that the listener creates there are in Agent.Dir when RunListener returns.
const IsolatedRootName = ".onejob-root"

// ListenerCommand has the arguments and environment of one run of the listener.
type ListenerCommand struct {
	Args []string
	Env  config.Env
	// OnLine, if not nil, receives each line of output during RunListener. Calls do not overlap.
	OnLine func(line []byte, isStderr bool)
}

// Service adds to provider.Service the operations that the commands use with any credential.
type Service interface {
	provider.Service
	// ListenerCommand returns the command that starts a listener for the latest registration.
	ListenerCommand() ListenerCommand
	// VerifyCredential checks, without registering, that the credential may register an agent. It returns a summary.
	VerifyCredential(ctx context.Context) (string, error)
	// PackageSource is Platform.PackageSource, with GetOfferedPackage set if the credential can query the service.
	PackageSource() PackageSource
}

// The labels or capabilities that mark a registration. Sweeps by all later releases depend on these values.
const (
	ManagedMarker     = "onejob"
	PlaceholderMarker = "onejob_placeholder"
)

package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// Settings are the parsed values of the settings that all platforms share.
type Settings struct {
	URL, Pool string
	Token     Secret
	AllowHTTP bool
	CAFile    string

	Name, NamePrefix          string
	AgentDir, RunDir, WorkDir string
	User                      string
	BeforeHook, AfterHook     string
	HookTimeout               time.Duration
	MemoryGuard               bool
	UpdateCACerts, LeaseGuard bool
	Repeat                    bool
	Timeouts                  provider.Timeouts
	JobSettings

	AgentVersion, AgentMirror, AgentSHA256 string
	AgentUpdate                            bool

	LogFormat                               string
	LogLevel                                slog.Level
	ReportFile, ListenAddress, StatusSocket string

	Legacy LegacyOptions
	// Secrets lists the configured secrets. Env is the environment for child processes, without secrets or ONEJOB_ variables.
	Secrets          []*Secret
	Env              Env
	configuredValues map[string]SourcedValue
}

// LegacyOptions describe behaviour of the entrypoint that onejob replaces, where no setting expresses it.
// Package compat sets them.
type LegacyOptions struct {
	// AllowRootSource is a variable in use whose original entrypoint allowed the agent to run as root.
	AllowRootSource string
	// PersistentReason explains why the original entrypoint would run more than one job, or is "".
	PersistentReason string
	// WorkRoot is a directory that contains one workspace for each agent name.
	WorkRoot SourcedValue
	// RenamedDirs maps the image's names for the agent's subdirectories to the names that the agent expects.
	RenamedDirs map[string]string
	// HiddenVariables are removed from the jobs' environment.
	HiddenVariables []string
	// DisableSelfUpdate prevents the listener's self-update. DockerOptional continues if the Docker daemon fails to start.
	DisableSelfUpdate, DockerOptional bool
}

// Finalize sets the fields that derive from the validated input. The settings are read-only afterwards.
func (s *Settings) Finalize(in *Input) {
	s.Legacy = in.Legacy
	s.Secrets = in.Secrets()
	s.Env = in.buildChildEnv()
	s.configuredValues = map[string]SourcedValue{}
	for _, effective := range in.Effective {
		s.configuredValues[effective.Name] = in.Lookup(effective.Name)
	}
}

// IsSet reports whether the setting name has an explicit or fallback value, as opposed to its default.
func (s *Settings) IsSet(name string) bool { return s.configuredValues[name].Value != "" }

// Source returns the flag or variable that supplied a setting, or else the name of its ONEJOB_ variable.
func (s *Settings) Source(name string) string {
	return cmp.Or(s.configuredValues[name].Source, EnvPrefix+name)
}

// Group is a titled list of settings.
type Group struct {
	Title    string
	Settings []Setting
}

// ServiceGroup declares the settings of every command that calls the CI service.
func (s *Settings) ServiceGroup(platforms []string) Group {
	return Group{"Service", []Setting{
		{Name: "URL", Value: String("URL", &s.URL), Help: "Repository, organisation, enterprise or Azure DevOps URL, as copied from a browser"},
		{Name: "PLATFORM", Value: Choice(new(string), platforms...), DefaultHelp: "inferred", Help: "The CI service. By default it is inferred from the URL, the environment variables or the installed agent"},
		{Name: "TOKEN", Value: SecretValue(&s.Token), Help: "Access token. The file is read again at each use, so it can be rotated"},
		{Name: "POOL", Value: String("NAME", &s.Pool), Default: "Default", AllowsHash: true, Help: "Azure pool, or GitHub runner group (a repository has none)"},
		{Name: "CA_FILE", Value: String("PATH", &s.CAFile), Help: "Additional CA certificates for onejob, the agent and jobs: a PEM or DER file, or a directory of them"},
		{Name: "ALLOW_HTTP", Value: Bool(&s.AllowHTTP), Default: "false", Help: "Allow sending the credential over plain HTTP to a host that is not loopback"},
	}}
}

// AgentGroup declares how the agent is named and run.
func (s *Settings) AgentGroup() Group {
	return Group{"Agent", []Setting{
		{Name: "NAME", Value: Func("NAME", s.setName), DefaultHelp: "unique", Help: "The agent's name. An offline agent with that name is removed; an online one is an error"},
		{Name: "NAME_PREFIX", Value: String("TEXT", &s.NamePrefix), DefaultHelp: "the host name", Help: "Prefix of the generated name"},
		{Name: "REPEAT", Value: Bool(&s.Repeat), Default: "false", Help: "Keep running jobs, each with a new registration, instead of exiting after the first"},
		{Name: "WORK_DIR", Value: String("PATH", &s.WorkDir), Default: "_work", Help: "The workspace directory. A relative path is resolved against the agent directory"},
		{Name: "RUN_DIR", Value: String("PATH", &s.RunDir), DefaultHelp: "$TMPDIR, or /tmp", Help: "Where to copy the agent if the agent directory is read-only, or in use by another onejob"},
		{Name: "USER", Value: String("USER[:GROUP]", &s.User), Help: "When started as root, run the agent as this user"},
		{Name: "BEFORE_HOOK", Value: String("PATH", &s.BeforeHook), Help: "Executable that runs before registration. If it fails, nothing is registered"},
		{Name: "AFTER_HOOK", Value: String("PATH", &s.AfterHook), Help: "Executable that runs after deregistration, with ONEJOB_REPORT, ONEJOB_OUTCOME and ONEJOB_EXIT_CODE set"},
		{Name: "UPDATE_CA_CERTS", Value: Bool(&s.UpdateCACerts), Default: "false", Help: "Trust the CA certificates in /usr/local/share/ca-certificates, /etc/pki/ca-trust/source/anchors and NODE_EXTRA_CA_CERTS. With root or sudo, also add them to the system's trust store"},
		{Name: "AGENT_UPDATE", Value: Bool(&s.AgentUpdate), Default: "true", DefaultHelp: "false with a number in ONEJOB_AGENT_VERSION", Help: "Download the current agent if the service no longer accepts the installed version. Always off with a just-in-time configuration"},
		{Name: "LEASE_GUARD", Value: Bool(&s.LeaseGuard), Default: "true", Help: "Suspend GitHub's listener during an outage, so that it does not exhaust its lease renewal attempts and cancel the running job"},
		{Name: "MEMORY_GUARD", Value: Bool(&s.MemoryGuard), Default: "true", Help: "Kill a step that runs out of memory before the kernel kills or throttles the whole container"},
	}}
}

// PackageGroup declares where the agent is installed, and where to download it.
func (s *Settings) PackageGroup() Group {
	return Group{"Agent package", []Setting{
		{Name: "AGENT_DIR", Value: String("PATH", &s.AgentDir), DefaultHelp: "the working directory, the vendors' default directories, then a search of the image", Help: "The directory that contains bin/*.Listener, or in which to install the agent"},
		{Name: "AGENT_VERSION", Value: String("VERSION", &s.AgentVersion), DefaultHelp: "the version that the service offers", Help: "Version to install if no agent is installed. If another version is installed, onejob uses it and logs a warning"},
		{Name: "AGENT_MIRROR", Value: String("URL", &s.AgentMirror), Help: "Base URL of a mirror that has the package under the vendor's file name, and its checksum under that name plus .sha256"},
		{Name: "AGENT_SHA256", Value: String("HEX", &s.AgentSHA256), DefaultHelp: "published with the package", Help: "The package's checksum"},
	}}
}

// TimeoutGroup declares the lifecycle's timeouts.
func (s *Settings) TimeoutGroup() Group {
	timeouts := &s.Timeouts
	return Group{"Timeouts", []Setting{
		{Name: "STOP_TIMEOUT", Value: Timeout(&timeouts.Stop), Default: "10s", DefaultHelp: "30s under Kubernetes", Help: "The container's grace period between SIGTERM and SIGKILL. With off, SIGTERM never cancels a job"},
		{Name: "IDLE_TIMEOUT", Value: OptionalTimeout(&timeouts.Idle), Default: "off", Help: "Deregister and exit after this long without a job"},
		{Name: "CONNECT_TIMEOUT", Value: Timeout(&timeouts.Connect), Default: "2m", Help: "Timeout of one attempt to register, to start listening or to self-update"},
		{Name: "OUTAGE_TIMEOUT", Value: Timeout(&timeouts.Outage), Default: "15m", Help: "Exit if the agent cannot connect for this long"},
		{Name: "CHECK_INTERVAL", Value: OptionalTimeout(&timeouts.CheckInterval), Default: "15m", Help: "How often to verify that the agent is still registered and online. Up to 50 % jitter is added"},
		{Name: "JOB_TIMEOUT", Value: OptionalTimeout(&timeouts.Job), Default: "off", Help: "Cancel a job that runs longer than this"},
		{Name: "EXIT_TIMEOUT", Value: Timeout(&timeouts.Exit), Default: "45s", Help: "How long the listener may take to exit after its job"},
		{Name: "REMOVE_TIMEOUT", Value: Timeout(&timeouts.Remove), Default: "12m", Help: "How long to retry deregistration when no grace period applies. The services consider a killed agent busy for up to 11 minutes"},
		{Name: "HOOK_TIMEOUT", Value: Timeout(&s.HookTimeout), Default: "2m", Help: "Timeout of each hook"},
	}}
}

// LogGroup declares the format and level of onejob's log.
func (s *Settings) LogGroup() Group {
	return Group{"Log", []Setting{
		{Name: "LOG_FORMAT", Value: Choice(&s.LogFormat, "text", "json"), Default: "text", Help: "Format of onejob's own log, on stderr"},
		{Name: "LOG_LEVEL", Value: Func("debug|info|warn|error", s.setLogLevel), Default: "info", Help: "Minimum level that is logged"},
	}}
}

// StatusGroup declares the report file and the status endpoints.
func (s *Settings) StatusGroup() Group {
	return Group{"Status and report", []Setting{
		{Name: "REPORT_FILE", Value: String("PATH", &s.ReportFile), DefaultHelp: "/dev/termination-log if present", Help: "File that receives the final report, as one JSON object"},
		s.ListenSetting(),
		s.StatusSocketSetting(),
	}}
}

// ListenSetting declares the TCP address for probes and metrics.
func (s *Settings) ListenSetting() Setting {
	return Setting{Name: "LISTEN", Value: Func("ADDRESS", s.setListen), Default: "off", Help: "Address or port for /healthz, /readyz, /status and /metrics; sweep --every serves only /healthz and /metrics"}
}

// StatusSocketSetting declares the Unix socket to which "onejob status" connects.
func (s *Settings) StatusSocketSetting() Setting {
	return Setting{Name: "STATUS_SOCKET", Value: String("PATH", &s.StatusSocket), DefaultHelp: "an abstract socket", Help: "Unix socket to which onejob status connects"}
}

func (s *Settings) setLogLevel(text string) error {
	if s.LogLevel.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(text), "ing"))) != nil {
		return hint.Wrap(fmt.Errorf("%q is not a log level", text), "use debug, info, warn or error")
	}
	return nil
}

func (s *Settings) setListen(address string) error {
	if strings.EqualFold(address, "off") {
		return nil
	}
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return hint.Wrap(errors.New("invalid address"), "use a port such as 8080, or 127.0.0.1:8080")
	}
	s.ListenAddress = address
	return nil
}

// ValidateScheme rejects an address that would send the credential unencrypted, unless ONEJOB_ALLOW_HTTP is set.
func (s *Settings) ValidateScheme(in *Input, source string, address *url.URL) {
	if address.Scheme == "http" && !IsLoopback(address.Hostname()) && !s.AllowHTTP {
		in.Errorf(source, "plain HTTP would expose the credential").WithHint("use https, or set ONEJOB_ALLOW_HTTP=true")
	}
}

// ValidateSecret calls read now, unless secret is a file that the before hook may create.
func (s *Settings) ValidateSecret(in *Input, secret *Secret, validate func(value string) error) string {
	secret.Validate = validate
	if secret.File != "" && s.BeforeHook != "" {
		return ""
	}
	value, err := secret.Read()
	in.AddError(err)
	return value
}

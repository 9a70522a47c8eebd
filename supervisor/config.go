package supervisor

import (
	"io"
	"os/exec"

	"onejob/supervisor/agent/install"
	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/container/cacerts"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// Config is the configuration of one command: the flags and variables, and the values derived from them.
type Config struct {
	// Input holds the flags and variables, and collects their validation errors. Set it before LoadSettings.
	Input    *config.Input
	Settings config.Settings
	// Platform is nil if LoadSettings could not infer it. Input then has a validation error.
	Platform driver.Platform

	version        string
	platforms      []driver.Platform
	caCertificates []byte
}

// NewConfig returns a Config with no input. The log and the metrics show version as onejob's version.
func NewConfig(version string) *Config {
	return &Config{version: version, platforms: NewPlatforms()}
}

// ListRunGroups returns the settings of "onejob run". Every command accepts their variables, so that all commands
// can share one environment.
func (c *Config) ListRunGroups() []config.Group {
	return append(c.listSharedGroups(), c.listPlatformGroups()...)
}

// ListClientGroups returns the settings of a command that only calls the CI service.
func (c *Config) ListClientGroups() []config.Group {
	return append([]config.Group{c.Settings.ServiceGroup(c.listPlatformNames()), c.Settings.LogGroup()}, c.listPlatformGroups()...)
}

func (c *Config) listSharedGroups() []config.Group {
	s := &c.Settings
	return []config.Group{s.ServiceGroup(c.listPlatformNames()), s.AgentGroup(), s.JobGroup(), s.PackageGroup(), s.TimeoutGroup(), s.StatusGroup(), s.LogGroup()}
}

func (c *Config) listPlatformGroups() (groups []config.Group) {
	for _, platform := range c.platforms {
		groups = append(groups, platform.Settings())
	}
	return groups
}

// LoadSettings infers the platform, and parses the shared settings, the platform's, and the command's options.
func (c *Config) LoadSettings(options ...config.Setting) {
	in := c.Input
	in.ValidateVariableNames(config.FlattenGroups(c.ListRunGroups()...))
	proxyVariables := []string{"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"}
	c.Platform = c.inferPlatform()
	if c.Platform != nil {
		compat.ReadVariables(in, c.Platform.Profile())
		c.warnOfUnusedPlatformSettings()
		options = append(options, c.Platform.Settings().Settings...)
		proxyVariables = append(proxyVariables, c.Platform.Profile().ProxyVariables...)
	}
	// With any of these, the operator or a controller chooses the agent's version, so upgrades are off by default.
	for _, name := range []string{"AGENT_VERSION", "JIT_CONFIG", "JIT_CONFIG_FILE"} {
		if configured := in.Lookup(name); configured.Value != "" && configured.Value != install.LatestVersion {
			in.SetFallback("AGENT_UPDATE", "false", configured.Source)
		}
	}
	in.Load(append(config.FlattenGroups(c.listSharedGroups()...), options...))

	_, requestErrors := c.newInstallRequest("").Normalize()
	for _, err := range requestErrors {
		in.AddError(err)
	}
	for _, name := range proxyVariables {
		if address := in.Env.Get(name); address != "" && httpclient.ParseProxy(address) == nil {
			in.Warnf(name, "ignored: not a valid proxy URL").
				WithHint("use http://USER:PASSWORD@HOST:PORT, with the password percent-encoded")
		}
	}
	c.loadCACertificates()
}

func (c *Config) loadCACertificates() {
	if c.Settings.CAFile != "" {
		var err error
		c.caCertificates, err = cacerts.ReadPath(c.Settings.CAFile)
		if err != nil {
			c.Input.Errorf(c.Input.Source("CA_FILE"), "%w", err)
		}
	}
	if c.Settings.UpdateCACerts {
		c.caCertificates = append(c.caCertificates, cacerts.ReadLocal(c.Input.Env)...)
	}
}

// ValidateSettings runs the platform's validation of the loaded settings. c.Settings is read-only afterwards.
func (c *Config) ValidateSettings() {
	if c.Platform != nil {
		c.Platform.Validate(c.Input, &c.Settings)
	}
	if c.Settings.IsPlaceholder {
		c.Settings.DockerMode = config.DockerOff
	}
	c.Settings.Finalize(c.Input)
}

// loadRunSettings calls LoadSettings and ValidateSettings, and adds the validation that only running an agent needs.
func (c *Config) loadRunSettings() {
	in := c.Input
	if in.Env.Get("KUBERNETES_SERVICE_HOST") != "" {
		if isApplied := in.SetFallback("STOP_TIMEOUT", "30s", "Kubernetes' default"); isApplied {
			in.Warnf("ONEJOB_STOP_TIMEOUT", "not set, so a grace period of 30s is assumed").
				WithHint("set it to the pod's terminationGracePeriodSeconds")
		}
	}
	c.LoadSettings()
	in.AddError(proc.CheckProcMount())
	for _, hook := range []config.SourcedValue{in.Lookup("BEFORE_HOOK"), in.Lookup("AFTER_HOOK")} {
		if _, err := exec.LookPath(hook.Value); hook.Value != "" && err != nil {
			in.Errorf(hook.Source, "%w", err).WithHint("set it to the path of one executable file, without arguments")
		}
	}
	c.ValidateSettings()
	if warning := compat.CheckPersistence(&c.Settings); warning != nil {
		in.Warnf("", "%w", warning)
	}
}

// resolveLayout resolves the agent's user and directories without creating any. It returns nil if c.Platform is nil.
func (c *Config) resolveLayout() *layout.Layout {
	if c.Platform == nil {
		return nil
	}
	agentLayout := layout.Resolve(&c.Settings, c.Platform.Profile(), c.caCertificates, &c.Input.Diagnostics)
	if c.isRepeating() {
		validateRepeat(&c.Settings, agentLayout, &c.Input.Diagnostics)
	}
	return agentLayout
}

// isRepeating reports whether the container runs more than one job.
func (c *Config) isRepeating() bool { return c.Settings.Repeat && !c.Settings.IsPlaceholder }

// NewLog returns a log with the configured format and level.
func (c *Config) NewLog(writer io.Writer) logging.Log {
	return logging.NewLog(writer, c.Settings.LogFormat == "json", c.Settings.LogLevel)
}

// LogDiagnostics logs the warnings and the validation errors, and reports whether there are no errors.
func (c *Config) LogDiagnostics(log logging.Log) (isValid bool) {
	for _, warning := range c.Input.Warnings {
		log.Warn("configuration warning", "detail", warning)
	}
	for _, err := range c.Input.Errors {
		log.Error("invalid configuration", "error", err)
	}
	return len(c.Input.Errors) == 0
}

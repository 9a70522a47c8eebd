package supervisor

import (
	"log/slog"
	"net/url"
	"sync"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// OpenService returns a client of the CI service for a command that runs no agent. The settings must be valid.
func (c *Config) OpenService(log *slog.Logger) driver.Service {
	return c.Platform.Open(driver.Dependencies{Transport: c.newTransport(), Log: log})
}

// newTransport returns a transport that uses the same proxy as the agent. A job can modify the agent's proxy files,
// so they are read at the first request, which is after the rollback.
func (c *Config) newTransport() *httpclient.Transport {
	getProxyFunc := sync.OnceValue(func() httpclient.ProxyFunc {
		profile := c.Platform.Profile()
		agentDir, _ := layout.FindAgentDir(c.Settings.AgentDir, profile) // layout.Resolve reports the warnings
		return c.Platform.ResolveProxy(agentDir, layout.ApplyEnvFile(c.Input.Env, agentDir, profile))
	})
	return httpclient.NewTransport(func(target *url.URL) *url.URL {
		if selectProxy := getProxyFunc(); selectProxy != nil {
			return selectProxy(target)
		}
		return nil
	}, c.caCertificates)
}

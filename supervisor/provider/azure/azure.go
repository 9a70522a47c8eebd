// Package azure is the adapter for Azure Pipelines.
package azure

import (
	"os"
	"sync/atomic"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
)

const (
	listenerName        = "Agent.Listener"
	inputVariablePrefix = "VSTS_AGENT_INPUT_"
)

// Platform implements driver.Platform.
type Platform struct {
	settings           *config.Settings
	collection         collectionURL
	isPlaceholder      bool
	identity           entraIdentity
	registrationMethod string
	// hasFallenBack is true once the API method has failed. It outlives the service, which lasts for one job.
	hasFallenBack atomic.Bool
}

// New returns the adapter, with no settings loaded.
func New() driver.Platform { return &Platform{} }

// Profile implements driver.Platform.
func (*Platform) Profile() driver.Profile {
	return driver.Profile{
		Name:           "azure",
		Hosts:          []string{"dev.azure.com", "visualstudio.com"},
		ProxyVariables: []string{"VSTS_HTTP_PROXY"},

		ListenerName:       listenerName,
		WorkerName:         "Agent.Worker",
		PluginHostName:     "Agent.PluginHost",
		BinDir:             "bin",
		DependencyScript:   "bin/installdependencies.sh",
		EnvFile:            ".env",
		DefaultDirs:        []string{"/azp", "/azp/agent", "/app-root/azp-agent"},
		HomeSubdir:         "myagent",
		AllowRootVariable:  "AGENT_ALLOW_RUNASROOT",
		ToolCacheVariables: []string{"AGENT_TOOLSDIRECTORY", "agent.ToolsDirectory"},

		IdentityFiles:          []string{".agent", ".credentials", ".credentials_rsaparams"},
		WorkerLogGlob:          "_diag/Worker_*",
		WorkerLogDirVariable:   "WORKER_DIAGLOGPATH",
		ListenerLogGlob:        "_diag/Agent_*",
		ListenerLogDirVariable: "AGENT_DIAGLOGPATH",
		LogTimeLayout:          agentlog.LogTimeLayout,
		RedactLog:              agentlog.RedactLog,
		SummarizeJobLogs:       agentlog.SummarizeJobLogs,
		ErrorAnnotationPrefix:  "##vso[task.logissue type=error]",
		ShutdownLogText:        "Agent will be shutdown for ",
		UpdateSucceededGlob:    "_diag/SelfUpdate-*.log.succeed",
		UpdateFailedGlob:       "_diag/SelfUpdate-*.log.failed",
		UpdateDirVariable:      "AGENT_DIAGLOGPATH",
		ParseLine:              parseLine,
		ReadJobSource:          readJobSource,
		ExitKinds: map[int]provider.ExitKind{
			0: provider.ExitNormal, 1: provider.ExitRejected, 2: provider.ExitRetryable, 3: provider.ExitUpdating, 4: provider.ExitUpdating,
		},
		IsWorkerCompletionCode: agentlog.IsWorkerCompletionCode,
		NeedsPlaceholder:       true,
		// The service limits resource usage and not calls, so its Retry-After determines the effective rate.
		RemovalsPerMinute: 300,
	}
}

// PackageSource implements driver.Platform.
func (p *Platform) PackageSource() driver.PackageSource {
	return driver.PackageSource{
		ReleasesURL:  "https://api.github.com/repos/microsoft/azure-pipelines-agent/releases",
		ListenerPath: p.Profile().ListenerPath(""),
		FileName: func(version string) string {
			return "vsts-agent-" + detectPackagePlatform() + "-" + version + ".tar.gz"
		},
		DownloadURL: func(version, fileName string) string {
			return "https://download.agent.dev.azure.com/agent/" + version + "/" + fileName
		},
	}
}

func detectPackagePlatform() string {
	if _, err := os.Stat("/etc/alpine-release"); err == nil {
		return "linux-musl-" + agentlog.Architecture()
	}
	return "linux-" + agentlog.Architecture()
}

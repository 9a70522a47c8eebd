// Package github is the adapter for GitHub Actions.
package github

import (
	"bytes"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
)

const (
	listenerName        = "Runner.Listener"
	inputVariablePrefix = "ACTIONS_RUNNER_INPUT_"
	jitConfigVariable   = inputVariablePrefix + "JITCONFIG"
)

// Platform implements driver.Platform.
type Platform struct {
	commonSettings *config.Settings
	target         registrationTarget

	apiURL            string
	labels            []string
	useDefaultLabels  bool
	groupID           int64
	appID             string
	appKey            config.Secret
	appInstallationID int64
	registrationToken config.Secret
	jitConfig         config.Secret
}

// New returns the adapter. Its settings must be loaded and validated before Open.
func New() driver.Platform { return &Platform{} }

// Profile implements driver.Platform.
func (*Platform) Profile() driver.Profile {
	return driver.Profile{
		Name:                  "github",
		Hosts:                 []string{"github.com", "ghe.com"},
		ListenerName:          listenerName,
		WorkerName:            "Runner.Worker",
		PluginHostName:        "Runner.PluginHost",
		BinDir:                "bin",
		DependencyScript:      "bin/installdependencies.sh",
		EnvFile:               ".env",
		DefaultDirs:           []string{"/home/runner", "/actions-runner", "/home/runner/actions-runner", "/runner", "/runnertmp"},
		HomeSubdir:            "actions-runner",
		AllowRootVariable:     "RUNNER_ALLOW_RUNASROOT",
		ToolCacheVariables:    []string{"RUNNER_TOOL_CACHE", "RUNNER_TOOLSDIRECTORY", "AGENT_TOOLSDIRECTORY", "agent.ToolsDirectory"},
		JobHookVariables:      map[string]bool{"ACTIONS_RUNNER_HOOK_JOB_STARTED": true, "ACTIONS_RUNNER_HOOK_JOB_COMPLETED": false, "ACTIONS_RUNNER_CONTAINER_HOOKS": false},
		IdentityFiles:         []string{".runner", ".runner_migrated", ".credentials", ".credentials_migrated", ".credentials_rsaparams"},
		WorkerLogGlob:         "_diag/Worker_*",
		ListenerLogGlob:       "_diag/Runner_*",
		LogTimeLayout:         agentlog.LogTimeLayout,
		LogToStdoutVariable:   "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT",
		RedactLog:             agentlog.RedactLog,
		SummarizeJobLogs:      summarizeJobLogs,
		ErrorAnnotationPrefix: "::error::",
		MustSignalStep:        true,
		UpdateSucceededGlob:   "update.finished",
		ParseLine:             parseLine,
		ReadJobSource:         readJobSource,
		ParseLease:            parseLease,
		ReportFailedLogText:   " WARN RunServer] Back off ",
		ExitKinds: map[int]provider.ExitKind{
			0: provider.ExitNormal, 1: provider.ExitRejected, 2: provider.ExitRetryable,
			3: provider.ExitUpdating, 4: provider.ExitUpdating, 5: provider.ExitRejected, 7: provider.ExitOutdated,
		},
		IsWorkerCompletionCode: agentlog.IsWorkerCompletionCode,
		HasVersionExpiry:       true,
		// A removal and its status check cost 6 of the secondary rate limit's 900 points a minute. The fleet needs the rest.
		RemovalsPerMinute: 100,
	}
}

// parseLine classifies a line of the listener's output. It matches prefixes, because GitHub's image repeats each line as a trace.
func parseLine(line []byte, isStderr bool) provider.ListenerLine {
	parsed := agentlog.ParseLine(line, isStderr)
	// Older runners exit with 1 for both a deprecated version and a deleted registration. During GitHub's
	// authentication migration, newer ones first report a deprecated version as a connect error.
	switch {
	case !isStderr && string(line) == "√ Removed .runner":
		parsed.Kind = provider.LineIdentityDeleted
	case parsed.Kind != provider.LineError && parsed.Kind != provider.LineConnectError:
	case bytes.Contains(line, []byte("is deprecated and cannot receive messages")):
		parsed.Kind = provider.LineVersionUnsupported
	case parsed.Kind == provider.LineConnectError:
		parsed.IsNotFound = strings.HasSuffix(strings.ReplaceAll(parsed.Text, " ", ""), "session:Error:NotFound")
		parsed.IsRegistrationDeleted = strings.Contains(parsed.Text, "Registration was not found or is not medium trust")
	case bytes.HasPrefix(line, []byte("An error occurred: Runner not found")),
		bytes.HasPrefix(line, []byte("The runner no longer exists")), bytes.Contains(line, []byte("registration has been deleted")):
		parsed.Kind = provider.LineRegistrationDeleted
	}
	return parsed
}

// summarizeJobLogs extends agentlog.SummarizeJobLogs to a crashed worker, whose job the listener reports as failed.
// The listener logs only the failure of that call, and logs the job's end after it.
func summarizeJobLogs(listenerLog, workerLog string) provider.JobLogSummary {
	summary := agentlog.SummarizeJobLogs(listenerLog, workerLog)
	hasWorkerThrown := strings.Contains(workerLog, " ERR  Worker] System.AggregateException")
	summary.HasDeliveryFailed = summary.HasDeliveryFailed || hasWorkerThrown
	containsText := func(text string) bool { return strings.Contains(listenerLog, text) }
	switch {
	case slices.ContainsFunc(crashReportErrors, containsText):
		summary.HasDeliveryFailed = true
	case summary.WorkerDied && containsText("] finish job request for job "):
		summary.DeliveredResult = provider.ResultFailed
	}
	return summary
}

var crashReportErrors = []string{
	"] Fail to raise job completion back to service", "] Fail to report unhandled exception from Runner.Worker",
	"] Catch exception during log worker process unhandled exception",
}

// PackageSource implements driver.Platform.
func (p *Platform) PackageSource() driver.PackageSource {
	return driver.PackageSource{
		ReleasesURL:  "https://api.github.com/repos/actions/runner/releases",
		ListenerPath: p.Profile().ListenerPath(""),
		FileName: func(version string) string {
			return "actions-runner-linux-" + agentlog.Architecture() + "-" + version + ".tar.gz"
		},
		DownloadURL: func(version, fileName string) string {
			return "https://github.com/actions/runner/releases/download/v" + version + "/" + fileName
		},
	}
}

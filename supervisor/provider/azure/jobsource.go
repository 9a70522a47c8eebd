package azure

import (
	"io"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
)

// readJobSource reads the "plan" of the job message, which both a build and a classic release have.
func readJobSource(workerLog io.Reader) (source provider.JobSource, isComplete bool) {
	isComplete = agentlog.ScanJobMessage(workerLog, func(path, value string) {
		switch path {
		case "variables/system.teamProject/value":
			source.Project = value
		case "plan/definition/name":
			source.Pipeline = value
		case "plan/owner/_links/web/href":
			source.URL = agentlog.SanitizeURL(value)
		}
	})
	return source, isComplete
}

// newJobFromRequest describes an assigned job for which no worker has started.
func newJobFromRequest(request *taskagent.TaskAgentJobRequest) *provider.Job {
	links, _ := valueOrZero(request.Owner).Links.(map[string]any)
	web, _ := links["web"].(map[string]any)
	runURL, _ := web["href"].(string)
	return &provider.Job{Name: valueOrZero(request.JobName), Pipeline: valueOrZero(valueOrZero(request.Definition).Name), URL: agentlog.SanitizeURL(runURL)}
}

package github

import (
	"io"
	"strings"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
)

// readJobSource reads the "github" context, a list of key-value pairs, from the job message in workerLog.
// It also reports whether the message is complete.
func readJobSource(workerLog io.Reader) (provider.JobSource, bool) {
	values := map[string]string{"repository": "", "workflow": "", "server_url": "", "run_id": "", "run_attempt": ""}
	var key string
	isComplete := agentlog.ScanJobMessage(workerLog, func(path, value string) {
		_, isNeeded := values[key]
		switch {
		case path == "contextData/github/d//k":
			key = value
		case path == "contextData/github/d//v" && isNeeded:
			values[key] = value
			key = ""
		}
	})
	source := provider.JobSource{Repository: values["repository"], Workflow: values["workflow"]}
	if source.Repository != "" && values["run_id"] != "" {
		runURL := strings.TrimSuffix(values["server_url"], "/") + "/" + source.Repository + "/actions/runs/" + values["run_id"]
		if attempt := values["run_attempt"]; attempt != "" && attempt != "1" {
			runURL += "/attempts/" + attempt
		}
		source.URL = agentlog.SanitizeURL(runURL)
	}
	return source, isComplete
}

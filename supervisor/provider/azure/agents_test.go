package azure

import (
	"encoding/json"
	"testing"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"
)

func TestOnlyARequestThatTheAgentReceivedAndFinishedEndsItsJob(t *testing.T) {
	const (
		waiting   = `{"requestId":2}`
		running   = `{"requestId":2,"receiveTime":"2026-01-01T00:00:00Z","finishTime":"0001-01-01T00:00:00"}`
		finished  = `{"requestId":1,"receiveTime":"2026-01-01T00:00:00Z","finishTime":"2026-01-01T00:01:00Z"}`
		withdrawn = `{"requestId":1,"finishTime":"2026-01-01T00:01:00Z"}`
	)
	for name, row := range map[string]struct {
		assigned, last     string
		finished, stranded bool
	}{
		"no request at all":                      {"null", "null", false, false},
		"the job runs":                           {running, "null", false, false},
		"the job is over":                        {"null", finished, true, false},
		"the job is over and still assigned":     {finished, finished, true, false},
		"a second job waits":                     {waiting, finished, true, true},
		"a request was withdrawn":                {"null", withdrawn, false, false},
		"a job waits after a withdrawn request":  {waiting, withdrawn, false, false},
		"a job runs after a withdrawn request":   {running, withdrawn, false, false},
		"a job runs after an earlier listener's": {running, finished, false, false},
	} {
		var agent taskagent.TaskAgent
		if err := json.Unmarshal([]byte(`{"assignedRequest":`+row.assigned+`,"lastCompletedRequest":`+row.last+`}`), &agent); err != nil {
			t.Fatal(err)
		}
		if finished, stranded := classifyJobRequests(agent.AssignedRequest, agent.LastCompletedRequest); finished != row.finished || stranded != row.stranded {
			t.Errorf("%s: finished %t, stranded %t", name, finished, stranded)
		}
	}
}

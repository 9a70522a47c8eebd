package azure

import (
	"encoding/json"
	"testing"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"
)

const registeredAgentJSON = `{
	"authorization": {"clientId": "0b1c7a52-6f0e-4c55-9d0a-3c3f1f0e8a11", "authorizationUrl": "https://public.test/_apis/oauth2/token"},
	"properties": {"ServerUrl": {"$type": "System.String", "$value": "https://public.test/tfs/"}}
}`

func TestOnlyAServersTokenEndpointGetsTheConfiguredOrigin(t *testing.T) {
	var agent taskagent.TaskAgent
	if err := json.Unmarshal([]byte(registeredAgentJSON), &agent); err != nil {
		t.Fatal(err)
	}
	collection, _ := parseCollectionURL("http://internal.test:8080/tfs/Collection")
	for isHosted, want := range map[bool]string{true: "https://public.test/_apis/oauth2/token", false: "http://internal.test:8080/_apis/oauth2/token"} {
		credentials, err := buildCredentials(*agent.Authorization, collection.origin, isHosted)
		data, _ := credentials["data"].(map[string]any)
		if err != nil || data["oauthEndpointUrl"] != want || data["authorizationUrl"] != "https://public.test/_apis/oauth2/token" {
			t.Errorf("isHosted=%t: got %v, %v; want the endpoint %s", isHosted, data, err, want)
		}
	}
	if got, want := resolveServerURL(&agent, collection), "http://internal.test:8080/tfs/"; got != want {
		t.Errorf("got the server URL %s, want %s", got, want)
	}
}

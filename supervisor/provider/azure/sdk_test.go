package azure

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

const testAPIURL = "http://127.0.0.1/tfs/My%20Collection/_apis/distributedtask/"

// recordingTransport serves pool 1 with agent 7, and records each request.
type recordingTransport struct {
	t            *testing.T
	deleteStatus int
	requests     []string
}

func (r *recordingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	r.requests = append(r.requests, request.Method+" "+strings.TrimPrefix(request.URL.String(), testAPIURL))
	if got, want := request.Header.Get("Accept"), "application/json;api-version=6.0"; got != want {
		r.t.Errorf("%s has Accept %q, want %q", request.URL, got, want)
	}
	response := httptest.NewRecorder()
	response.Header().Set("X-TFS-Session", "from-the-service")
	if request.Method == http.MethodDelete {
		response.WriteHeader(r.deleteStatus)
		return response.Result(), nil
	}
	_, err := response.WriteString(`{"id": 7, "value": [{"id": 1, "name": "Default"}]}`)
	return response.Result(), err
}

func openRecordedService(t *testing.T, deleteStatus int) (driver.Service, *recordingTransport) {
	transport := &recordingTransport{t: t, deleteStatus: deleteStatus}
	platform, _ := loadPlatform("ONEJOB_URL=http://127.0.0.1/tfs/My Collection", "ONEJOB_TOKEN=token")
	service := platform.Open(driver.Dependencies{Transport: transport, Log: slog.New(slog.DiscardHandler)})
	if err := service.Capabilities().API.ResolvePool(t.Context()); err != nil {
		t.Fatal(err)
	}
	return service, transport
}

func TestEachOperationSendsOneRequestAndNoDiscovery(t *testing.T) {
	ctx := t.Context()
	service, transport := openRecordedService(t, http.StatusNoContent)
	api := service.Capabilities().API
	_, getErr := api.GetAgent(ctx, 7)
	_, findErr := api.FindAgent(ctx, "Default")
	_, listErr := api.ListAgents()(ctx, func(provider.AgentInfo) {})
	_, packageErr := service.PackageSource().GetOfferedPackage(ctx)
	for index, err := range []error{getErr, findErr, listErr, packageErr, api.DisableAgent(ctx, 7), api.Remove(ctx, 7)} {
		if err != nil {
			t.Errorf("operation %d: %v", index, err)
		}
	}

	want := []string{
		"GET pools?poolName=Default",
		"GET pools/1/agents/7?includeAssignedRequest=true&includeCapabilities=true&includeLastCompletedRequest=true",
		"GET pools/1/agents?agentName=Default&includeAssignedRequest=true&includeCapabilities=true",
		"GET pools/1/agents?includeAssignedRequest=true&includeCapabilities=true",
		"GET packages/agent?%24top=1&platform=" + detectPackagePlatform(),
		"PATCH pools/1/agents/7",
		"DELETE pools/1/agents/7",
	}
	if !slices.Equal(transport.requests, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(transport.requests, "\n"), strings.Join(want, "\n"))
	}
	if azuredevops.SessionId == "from-the-service" {
		t.Error("a response overwrote the SDK's unlocked SessionId")
	}
}

func TestRemoveFailsIfAgentExistsAfterStatus200(t *testing.T) {
	service, _ := openRecordedService(t, http.StatusOK)
	if err := service.Capabilities().API.Remove(t.Context(), 7); !provider.IsKind(err, provider.Unreachable) {
		t.Errorf("got %v, want an Unreachable error", err)
	}
}

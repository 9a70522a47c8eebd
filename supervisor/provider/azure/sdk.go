package azure

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"uuid"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7"
	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"
)

// apiVersion is the latest version that both Azure DevOps Services and Server 2020 support.
const apiVersion = "6.0"

// The IDs by which the SDK looks up a resource's route.
const (
	poolsLocationID    = "a8c47e17-4d56-4a56-92bb-de7ea7dc65be"
	agentsLocationID   = "e298ef32-5878-4cab-993c-043836571f42"
	packagesLocationID = "8ffcd551-079c-493a-9c02-54346299d144"
)

// resourceLocations is the part of the service's response to "OPTIONS /_apis" that this adapter uses.
// Its version range makes the SDK negotiate apiVersion.
const (
	commonLocationFields = `"area": "distributedtask", "resourceVersion": 1,
		"minVersion": "1.0", "maxVersion": "` + apiVersion + `", "releasedVersion": "` + apiVersion + `"`
	resourceLocations = `{"value": [
		{"id": "` + poolsLocationID + `", "resourceName": "pools", ` + commonLocationFields + `,
		 "routeTemplate": "_apis/{area}/{resource}/{poolId}"},
		{"id": "` + agentsLocationID + `", "resourceName": "agents", ` + commonLocationFields + `,
		 "routeTemplate": "_apis/{area}/pools/{poolId}/{resource}/{agentId}"},
		{"id": "` + packagesLocationID + `", "resourceName": "packages", ` + commonLocationFields + `,
		 "routeTemplate": "_apis/{area}/{resource}/{packageType}/{platform}/{version}"}
	]}`
)

// errUnconfirmedDelete is the result of a DELETE whose status is a success other than 204.
var errUnconfirmedDelete = errors.New("the response does not confirm the removal")

// newClient returns the SDK's client for collection. taskagent.NewClient is unsuitable, because it creates its own HTTP client.
func (s *service) newClient(collection collectionURL) *taskagent.ClientImpl {
	connection := &azuredevops.Connection{SuppressFedAuthRedirect: true, UserAgent: "onejob"}
	client := azuredevops.NewClientWithOptions(connection, collection.String(), azuredevops.WithHTTPClient(s.httpClient))
	return &taskagent.ClientImpl{Client: *client}
}

// parseLocationID returns id in a type that is assignable to the SDK's UUID type.
func parseLocationID(id string) [16]byte { return uuid.MustParse(id) }

// sdkTransport works around the behaviours of the SDK that no option changes.
type sdkTransport struct{ base http.RoundTripper }

func (t sdkTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// Route discovery is served locally. It would add a call and 190 KB to every run, and the SDK caches
	// a gateway's empty response for the life of the process, and panics on an incomplete one.
	if request.Method == http.MethodOptions {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(resourceLocations))}, nil
	}
	response, err := t.base.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// The SDK would store this header in a global variable, without a lock.
	response.Header.Del("X-TFS-Session")
	// DeleteAgent discards the status, which service.Remove needs.
	if request.Method == http.MethodDelete && response.StatusCode < http.StatusNoContent {
		_ = response.Body.Close()
		return nil, errUnconfirmedDelete
	}
	return response, nil
}

// valueOrZero dereferences a field of the SDK's models, all of which are optional.
func valueOrZero[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}

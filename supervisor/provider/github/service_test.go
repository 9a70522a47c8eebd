package github

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// fakeAgent has the methods of driver.Agent that apiService calls.
type fakeAgent struct{ driver.Agent }

func (fakeAgent) ClearIdentity() error { return nil }
func (fakeAgent) WorkDir() string      { return "_work" }

// openAPIService returns the service for targetPath on a server that calls handler.
func openAPIService(t *testing.T, targetPath string, handler http.HandlerFunc, env ...string) *apiService {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	platform, in := loadPlatform(append(env, "ONEJOB_URL="+server.URL+targetPath, "ONEJOB_TOKEN=s3cret")...)
	if err := in.Err(); err != nil {
		t.Fatal(err)
	}
	return platform.Open(driver.Dependencies{Transport: server.Client().Transport, Log: slog.New(slog.DiscardHandler), Agent: fakeAgent{}}).(*apiService)
}

// callEachEndpoint returns the error of each call.
func callEachEndpoint(t *testing.T, service *apiService) []error {
	_, registerErr := service.Register(t.Context(), "a b")
	_, getErr := service.GetAgent(t.Context(), 7)
	_, findErr := service.FindAgent(t.Context(), "a b")
	removeErr := service.Remove(t.Context(), 7)
	_, verifyErr := service.VerifyCredential(t.Context())
	_, packageErr := service.getOfferedPackage(t.Context())
	return []error{registerErr, getErr, findErr, removeErr, verifyErr, packageErr}
}

func TestRequestPathsForEachScope(t *testing.T) {
	for targetPath, apiPath := range map[string]string{
		"/o/r": "/repos/o/r", "/o": "/orgs/o", "/enterprises/e": "/enterprises/e", "/o%3Fx/r%23y": "/repos/o%3Fx/r%23y",
	} {
		var got []string
		service := openAPIService(t, targetPath, func(w http.ResponseWriter, request *http.Request) {
			got = append(got, request.Method+" "+request.RequestURI)
			// Older Enterprise Servers reject a later version.
			if version := request.Header.Get("X-GitHub-Api-Version"); version != "2022-11-28" {
				t.Errorf("%s has API version %q", request.RequestURI, version)
			}
			_, _ = fmt.Fprint(w, "{}")
		})
		callEachEndpoint(t, service)
		_, _ = service.GetVersionExpiry(t.Context(), "2.330.0")

		runners := " /api/v3" + apiPath + "/actions/runners"
		want := []string{
			"POST" + runners + "/generate-jitconfig", "GET" + runners + "/7", "GET" + runners + "?name=a+b&page=1&per_page=100",
			"DELETE" + runners + "/7", "POST" + runners + "/registration-token", "GET" + runners + "/downloads", "GET" + runners + "/deprecations/2.330.0",
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", targetPath, got, want)
		}
	}
}

func TestResponseWithoutDataIsAnError(t *testing.T) {
	for _, body := range []string{"{}", " null", "\n"} {
		for _, targetPath := range []string{"/o", "/enterprises/e"} {
			service := openAPIService(t, targetPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, body) })
			for index, err := range append(callEachEndpoint(t, service), service.ResolvePool(t.Context())) {
				if err == nil || provider.IsKind(err, provider.NotFound) {
					t.Errorf("%s, body %q: call %d returned %v", targetPath, body, index, err)
				}
			}
		}
	}
}

func TestRemoveIsSentWhenQuotaIsExhausted(t *testing.T) {
	service := openAPIService(t, "/o/r", func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodDelete {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("X-RateLimit-Limit", "5000")
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(time.Hour).Unix()))
		_, _ = fmt.Fprint(w, `{"id": 7}`)
	})
	if _, err := service.GetAgent(t.Context(), 7); err != nil {
		t.Fatal(err)
	}
	if err := service.Remove(t.Context(), 7); err != nil {
		t.Error(err)
	}
}

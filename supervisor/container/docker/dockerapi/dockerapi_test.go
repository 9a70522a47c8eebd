package dockerapi

import (
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/privilege"
)

// startFakeDaemon returns an environment that names a socket on which every request gets statusCode.
func startFakeDaemon(t *testing.T, statusCode int) config.Env {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(statusCode) })}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return config.Env{"DOCKER_HOST=unix://" + path}
}

func TestIsAvailableToJobs(t *testing.T) {
	missingSocketEnv := config.Env{"DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "s")}
	for name, test := range map[string]struct {
		settings *config.Settings
		expected bool
	}{
		"a socket that responds to a ping": {&config.Settings{Env: startFakeDaemon(t, http.StatusOK), DockerMode: config.DockerOff}, true},
		"another server's socket":          {&config.Settings{Env: startFakeDaemon(t, http.StatusNotFound), DockerMode: config.DockerOff}, false},
		"a missing socket":                 {&config.Settings{Env: missingSocketEnv, DockerMode: config.DockerOff}, false},
		"ONEJOB_DOCKER=start":              {&config.Settings{Env: missingSocketEnv, DockerMode: config.DockerStart}, true},
		"a TCP address":                    {&config.Settings{Env: config.Env{"DOCKER_HOST=tcp://127.0.0.1:0"}, DockerMode: config.DockerOff}, true},
	} {
		if got := IsAvailableToJobs(test.settings, new(privilege.User)); got != test.expected {
			t.Errorf("%s: got %t, want %t", name, got, test.expected)
		}
	}
}

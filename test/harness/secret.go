package harness

import (
	"os"
	"path/filepath"
)

// SecretsDir returns the equivalent of /run/secrets. It is in the user's cache directory, because the sandbox cannot hide a file
// in HOME or /tmp. [Agent.Remove] deletes it.
func (a *Agent) SecretsDir() string {
	cache, _ := os.UserCacheDir() // the Go build cache already requires one
	return filepath.Join(cache, "onejob-test-secrets", filepath.Base(filepath.Dir(a.Dir)))
}

// WriteSecret atomically creates or replaces the file name in SecretsDir, and returns its path.
func (a *Agent) WriteSecret(name, content string) (string, error) {
	path := filepath.Join(a.SecretsDir(), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(path+".next", []byte(content), 0o644); err != nil {
		return "", err
	}
	return path, os.Rename(path+".next", path)
}

package cacerts

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
)

const bundleFileName = ".onejob-ca.pem"

// bundleVariables are read by .NET and OpenSSL, Node.js, git, curl and Python, in that order.
var bundleVariables = []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}

var systemBundlePaths = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// SetBundleVariables returns env with every bundle variable set to the bundle file in agentDir.
func SetBundleVariables(env config.Env, agentDir string) config.Env {
	for _, name := range bundleVariables {
		env = env.With(name, filepath.Join(agentDir, bundleFileName))
	}
	return env
}

// writeBundle writes the bundle file in agentDir. Most bundle variables replace the system's CAs, so besides
// certificates the file has the system's bundle, and the files that those variables named in onejob's environment.
func writeBundle(agentDir string, certificates []byte) error {
	var sourcePaths []string
	for _, path := range systemBundlePaths {
		if _, err := os.Stat(path); err == nil {
			sourcePaths = append(sourcePaths, path)
			break
		}
	}
	for _, name := range bundleVariables {
		sourcePaths = append(sourcePaths, os.Getenv(name))
	}
	bundle := bytes.Clone(certificates)
	for _, path := range sourcePaths {
		data, _ := fsutil.ReadFile(path, maxFileBytes) // an unreadable file provided no CA before either
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if encoded := pem.EncodeToMemory(block); block.Type == "CERTIFICATE" && !bytes.Contains(bundle, encoded) {
				bundle = append(bundle, encoded...)
			}
		}
	}
	if err := fsutil.WriteFileAtomic(filepath.Join(agentDir, bundleFileName), bundle); err != nil {
		return fmt.Errorf("cannot write the certificates of ONEJOB_CA_FILE for the agent: %w", err)
	}
	return nil
}

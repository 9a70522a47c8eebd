// Package cacerts makes the agent and its jobs trust additional certificate authorities (CAs).
package cacerts

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

const maxFileBytes = 8 << 20

// pem.Decode is too strict: PEM arrives with any line ending, indented from YAML, or on one line from a variable.
var (
	certificateBlockPattern = regexp.MustCompile(`BEGIN [A-Z0-9 ]*CERTIFICATE-----([^-]*)-----END`)
	whitespacePattern       = regexp.MustCompile(`\\+[rn]|[\s\x{a0}]`)
)

// ReadPath returns, as PEM, the certificates in the file at path, or in the files of the directory at path.
func ReadPath(path string) ([]byte, error) {
	files := []string{path}
	entries, err := os.ReadDir(path)
	isDir := err == nil
	if isDir {
		files = nil
		for _, entry := range entries {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	var certificates []byte
	for _, file := range files {
		data, err := fsutil.ReadFile(file, maxFileBytes)
		if err != nil && !isDir {
			return nil, hint.Wrap(err, "mount the certificate there")
		}
		certificates = append(certificates, extractCertificates(data)...)
	}
	if len(certificates) == 0 {
		return nil, hint.Wrap(fmt.Errorf("%s holds no certificate", path), "give one in PEM or DER form")
	}
	return certificates, nil
}

// ReadLocal returns the certificates that update-ca-certificates or update-ca-trust would add to the system's store,
// and those in NODE_EXTRA_CA_CERTS, where actions-runner-controller names its own. Reading them needs no root.
func ReadLocal(env config.Env) (certificates []byte) {
	for _, path := range []string{env.Get("NODE_EXTRA_CA_CERTS"), "/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"} {
		if found, err := ReadPath(path); err == nil && !bytes.Contains(certificates, found) {
			certificates = append(certificates, found...)
		}
	}
	return certificates
}

// extractCertificates returns the valid certificates in data as PEM. It omits all else, such as a private key.
func extractCertificates(data []byte) (certificates []byte) {
	candidates := [][]byte{data}
	for _, block := range certificateBlockPattern.FindAllStringSubmatch(fsutil.DecodeText(data), -1) {
		der, _ := base64.StdEncoding.DecodeString(whitespacePattern.ReplaceAllString(block[1], "")) // a corrupt block fails to parse below
		candidates = append(candidates, der)
	}
	for _, der := range candidates {
		if _, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
	}
	return certificates
}

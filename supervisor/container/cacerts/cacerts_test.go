package cacerts

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/sim"
)

func listCertificateEncodings() map[string]string {
	text := string(sim.CAPEM())
	block, _ := pem.Decode(sim.CAPEM())
	return map[string]string{
		"PEM": text, "DER": string(block.Bytes), "CRLF and a BOM": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR": strings.ReplaceAll(text, "\n", "\r"), "indented": "ca: |\n  " + strings.ReplaceAll(text, "\n", "\n  "),
		"escaped": strings.ReplaceAll(text, "\n", `\n`), "one line": strings.ReplaceAll(text, "\n", " "),
		"UTF-16": "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00", "with a key and notes": "subject=x\n" + string(sim.AppKeyPEM()) + text,
	}
}

func TestACertificateIsTheSameHoweverItWasSaved(t *testing.T) {
	for name, content := range listCertificateEncodings() {
		dir := t.TempDir()
		file := filepath.Join(dir, "corp.crt")
		if os.WriteFile(file, []byte(content), 0o600) != nil || os.Mkdir(filepath.Join(dir, "..data"), 0o700) != nil {
			t.Fatal("cannot write the certificate")
		}
		for _, path := range []string{file, dir} {
			if got, err := ReadPath(path); !bytes.Equal(got, sim.CAPEM()) || err != nil {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}

func TestTheBundleKeepsTheAuthoritiesThatItsVariablesNamedBefore(t *testing.T) {
	earlier := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("an earlier authority")})
	agentDir := t.TempDir()
	file := filepath.Join(agentDir, "earlier.pem")
	t.Setenv("NODE_EXTRA_CA_CERTS", file)
	t.Setenv("GIT_SSL_CAINFO", file)
	if os.WriteFile(file, earlier, 0o600) != nil || writeBundle(agentDir, sim.CAPEM()) != nil {
		t.Fatal("cannot write the bundle")
	}
	if bundle, err := os.ReadFile(filepath.Join(agentDir, bundleFileName)); bytes.Count(bundle, earlier) != 1 || !bytes.Contains(bundle, sim.CAPEM()) {
		t.Errorf("got %d bytes without each authority once, %v", len(bundle), err)
	}
}

func FuzzCertificates(f *testing.F) {
	for _, content := range listCertificateEncodings() {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for block, rest := pem.Decode(extractCertificates(data)); block != nil; block, rest = pem.Decode(rest) {
			if _, err := x509.ParseCertificate(block.Bytes); err != nil || block.Type != "CERTIFICATE" {
				t.Errorf("passed on a %s: %v", block.Type, err)
			}
		}
	})
}

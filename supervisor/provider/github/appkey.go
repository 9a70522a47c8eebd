package github

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

func validateAppKey(text string) error {
	_, err := parseAppKey(text)
	return hint.Wrap(err, `supply the .pem file that "Generate a private key" on the App's settings page downloads`)
}

// looksLikePath reports whether text, the value of the key's variable, is a file path instead of a key.
func looksLikePath(text string) bool {
	const minKeyLength = 400
	hasPathPrefix := strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".")
	hasKeyExtension := strings.HasSuffix(text, ".pem") || strings.HasSuffix(text, ".key")
	return len(text) < minKeyLength && !strings.Contains(text, "\n") && (hasPathPrefix || hasKeyExtension)
}

// parseAppKey parses PEM, base64-encoded PEM or base64-encoded DER. It does not use encoding/pem, which
// requires the line breaks that environment variables often lose. Its errors never contain key material.
func parseAppKey(text string) (*rsa.PrivateKey, error) {
	if len(text) > config.MaxSecretSize {
		return nil, fmt.Errorf("the value is larger than the limit of %d KiB", config.MaxSecretSize>>10)
	}
	if decoded, err := decodeBase64(text); err == nil && strings.Contains(fsutil.DecodeText(decoded), "-----BEGIN") {
		text = fsutil.DecodeText(decoded)
	}

	_, block, isPEM := strings.Cut(text, "-----BEGIN ")
	blockType, body, _ := strings.Cut(block, "-----")
	body, _, hasEndLine := strings.Cut(body, "-----END")
	switch {
	case isAccessToken(text):
		return nil, errors.New("the value is an access token, not a key")
	case !isPEM:
		body = text
	case !hasEndLine:
		return nil, errors.New("the key has no END line, so it is truncated (an env file keeps only the first line)")
	case strings.Contains(block, "ENCRYPTED"):
		return nil, errors.New("the key is encrypted with a password")
	case blockType != "RSA PRIVATE KEY" && blockType != "PRIVATE KEY":
		return nil, fmt.Errorf("the value is a PEM block of type %.24q, not an RSA private key", blockType)
	}

	der, _ := decodeBase64(body) // invalid base64 fails to parse below
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	if key, ok := parsed.(*rsa.PrivateKey); ok {
		return key, nil
	}
	switch {
	case err == nil:
		return nil, errors.New("the private key is not an RSA key")
	case !isPEM:
		return nil, fmt.Errorf("the value has %d characters and no BEGIN line, and is not a private key (a client secret cannot be used)", len(text))
	default:
		return nil, errors.New("the data between the key's BEGIN and END lines is corrupt")
	}
}

// decodeBase64 ignores padding, white space and escaped line breaks in text.
func decodeBase64(text string) ([]byte, error) {
	text = strings.NewReplacer(`\\n`, "", `\n`, "", `\r`, "").Replace(text)
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
}

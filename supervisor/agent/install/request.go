package install

import (
	"fmt"
	"net/url"
	"strings"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// LatestVersion is the value of ONEJOB_AGENT_VERSION that pins no version.
const LatestVersion = "latest"

// Normalize returns r with its version and checksums in canonical form, and one error for each invalid setting.
func (r Request) Normalize() (normalized Request, validationErrors []error) {
	require := func(isValid bool, cause, fix string) {
		if !isValid {
			validationErrors = append(validationErrors, hint.Wrap(provider.Errorf(provider.InvalidConfig, "%s", cause), "%s", fix))
		}
	}
	normalized = Request{Dir: r.Dir, Mirror: r.Mirror}
	var ok bool
	if r.Version == "" || r.Version == LatestVersion {
		require(r.Mirror == "" && r.SHA256 == "",
			"ONEJOB_AGENT_VERSION: a mirror or a checksum needs a version", "set it to the version in the package's file name")
	} else {
		normalized.Version, ok = parseVersion(r.Version)
		require(ok, fmt.Sprintf("ONEJOB_AGENT_VERSION: %q is not a version", r.Version), "set it to the number of an agent release, or to latest")
	}
	if r.SHA256 != "" {
		checksums := strings.Split(r.SHA256, ",")
		for i, text := range checksums {
			checksums[i], ok = parseChecksum(strings.TrimSpace(text))
			require(ok, fmt.Sprintf("ONEJOB_AGENT_SHA256: %q is not a SHA-256", text), "use 64 hexadecimal digits")
		}
		normalized.SHA256 = strings.Join(checksums, ",")
	}
	require(r.Mirror == "" || isHTTPURL(r.Mirror), "ONEJOB_AGENT_MIRROR: the value is not an HTTP URL", "use a URL that starts with https://")
	return normalized, validationErrors
}

// parseVersion returns the version in text, which may have the prefix "v". It accepts only characters that are safe in
// a URL's path.
func parseVersion(text string) (string, bool) {
	version := strings.TrimPrefix(text, "v")
	if version == "" || version[0] < '0' || version[0] > '9' {
		return "", false
	}
	return version, !strings.ContainsFunc(version, func(r rune) bool { return !isAlphanumeric(r) && r != '.' && r != '-' })
}

func isAlphanumeric(r rune) bool {
	return '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

func isHTTPURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "https" || parsed.Scheme == "http")
}

package config

import (
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"onejob/supervisor/hint"

	"golang.org/x/text/unicode/norm"
)

// TrimValue strips what editors and env files add around a value: a byte-order mark,
// white space, and the quotes that "docker run --env-file" does not remove.
func TrimValue(value string) string {
	isPadding := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }
	for {
		value = strings.TrimFunc(value, isPadding)
		if !isQuoted(value) {
			return value
		}
		value = value[1 : len(value)-1]
	}
}

func isQuoted(value string) bool {
	return len(value) >= 2 && value[0] == value[len(value)-1] && (value[0] == '"' || value[0] == '\'')
}

var inlineCommentPattern = regexp.MustCompile(`(?s)(^#\s|\s#).*`)

// CutInlineComment returns value without a trailing comment, which "docker run --env-file" does not strip.
// It also returns an error if there is one.
func CutInlineComment(value string) (string, error) {
	if !inlineCommentPattern.MatchString(value) {
		return value, nil
	}
	err := hint.Wrap(errors.New("the value ends in a # comment, which an env file does not strip"), "put the comment on a line of its own")
	return TrimValue(inlineCommentPattern.ReplaceAllString(value, "")), err
}

// EqualNames compares names ignoring letter case, repeated white space and Unicode normalisation.
func EqualNames(a, b string) bool {
	normalize := func(name string) string { return norm.NFC.String(strings.Join(strings.Fields(name), " ")) }
	return strings.EqualFold(normalize(a), normalize(b))
}

// ParseURL parses an address as copied from a browser. It returns the origin without user info, and the
// path segments. Its errors never include address, which can contain a password.
func ParseURL(address string) (origin *url.URL, segments []string, err error) {
	if !strings.Contains(address, "://") {
		// OWNER/REPO must not send the credential to a host named OWNER.
		if host, _, _ := strings.Cut(address, "/"); !strings.ContainsAny(host, ".:") && host != "localhost" {
			return nil, nil, hint.Wrap(errors.New("the URL does not start with a host name"), "use the full URL, including https://")
		}
		address = "https://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return nil, nil, hint.Wrap(errors.New("not an http or https URL"), "copy the URL from the browser")
	}
	host := strings.ToLower(parsed.Host)
	if parsed.Scheme == "https" {
		host = strings.TrimSuffix(host, ":443")
	}
	segments = strings.FieldsFunc(parsed.Path, func(r rune) bool { return r == '/' })
	for _, segment := range segments {
		if segment == "." || segment == ".." {
			return nil, nil, hint.Wrap(errors.New(`the URL's path contains "." or ".."`), "copy the URL from the browser")
		}
	}
	return &url.URL{Scheme: parsed.Scheme, Host: host}, segments, nil
}

// IsLoopback reports whether host is "localhost" or a loopback address.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// FindClosest returns the candidate of which name is most likely a typo, or "".
func FindClosest(name string, candidates []string) string {
	best, bestDistance := "", min(3, len(name)/3+1)
	for _, candidate := range candidates {
		if d := computeEditDistance(name, candidate); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// computeEditDistance counts the insertions, deletions, substitutions and transpositions that turn a into b.
func computeEditDistance(a, b string) int {
	const maxLength = 100
	if len(a) > maxLength || len(b) > maxLength {
		return maxLength
	}
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}

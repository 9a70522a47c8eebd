package logging

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
)

const passwordMask = ":***@"

// imageDigest matches the digest in an image reference, such as docker://alpine:3.19@sha256:...
var imageDigest = regexp.MustCompile(`^@sha(256|384|512):[0-9a-f]{7}`)

// proxyPasswords returns the password of each proxy variable, as ":PASSWORD@". Such values often have no scheme, or have
// unencoded spaces and quotes, so findPassword would miss them.
var proxyPasswords = sync.OnceValue(func() (found [][]byte) {
	proxy := regexp.MustCompile(`(?i)^[^=]*proxy(?:url)?=(?:[^:]*://)?[^:]*(:.+@)`)
	for _, variable := range os.Environ() {
		if match := proxy.FindStringSubmatch(variable); match != nil && !strings.HasPrefix(match[1], "://") {
			found = append(found, []byte(match[1]))
		}
	}
	return found
})

// MaskPasswords replaces the password of each URL in text. It keeps JSON valid, and does not copy text that has no password.
func MaskPasswords(text []byte) []byte {
	if bytes.IndexByte(text, '@') < 0 {
		return text
	}
	for _, password := range proxyPasswords() {
		if bytes.Contains(text, password) {
			text = bytes.ReplaceAll(text, password, []byte(passwordMask))
		}
	}
	var masked []byte
	copied := 0
	for offset := 0; ; {
		scheme := bytes.Index(text[offset:], []byte("://"))
		if scheme < 0 {
			break
		}
		offset += scheme + len("://")
		if colon, end, found := findPassword(text[offset:]); found {
			masked = append(append(masked, text[copied:offset+colon]...), passwordMask...)
			offset += end
			copied = offset
		}
	}
	if masked == nil {
		return text
	}
	return append(masked, text[copied:]...)
}

// findPassword locates ":PASSWORD@" in the part of a URL after the scheme. The password can contain an unencoded / or @.
func findPassword(url []byte) (colon, end int, found bool) {
	url, _, _ = bytes.Cut(url, []byte("://"))
	if space := bytes.IndexAny(url, " \t\r\n\""); space >= 0 {
		url = url[:space]
	}
	colon = bytes.IndexAny(url, ":/[")
	if colon < 0 || url[colon] != ':' || bytes.IndexByte(url[colon:], '@') < 0 {
		return 0, 0, false
	}
	afterPort := bytes.TrimLeft(url[colon+1:], "0123456789")
	if hasPort := len(afterPort) < len(url)-colon-1; hasPort && strings.IndexByte("/?,", afterPort[0]) >= 0 {
		return 0, 0, false // the @ is in the path, as in registry:5000/image@sha256
	}
	first := colon + bytes.IndexByte(url[colon:], '@')
	if imageDigest.Match(url[first:]) {
		return 0, 0, false
	}
	host, _, _ := bytes.Cut(url[first:], []byte("/"))
	return colon, first + bytes.LastIndexByte(host, '@') + 1, true
}

// StreamMasker masks a stream in which a long line arrives as several chunks.
type StreamMasker struct{ pendingTail []byte }

// MaskChunk masks chunk. If isPartial, it keeps the tail for the next call, because a URL can span two chunks.
func (m *StreamMasker) MaskChunk(chunk []byte, isPartial bool) []byte {
	if m.pendingTail != nil {
		chunk, m.pendingTail = append(m.pendingTail, chunk...), nil
	}
	chunk = MaskPasswords(chunk)
	if isPartial {
		const maxURLLength = 512
		end := max(len(chunk)-maxURLLength, 0)
		chunk, m.pendingTail = chunk[:end], bytes.Clone(chunk[end:])
	}
	return chunk
}

// MaskingWriter applies MaskPasswords to each write.
type MaskingWriter struct{ Writer io.Writer }

func (m MaskingWriter) Write(text []byte) (int, error) {
	_, err := m.Writer.Write(MaskPasswords(text))
	return len(text), err
}

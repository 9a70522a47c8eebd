package agentlog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
)

// ScanJobMessage calls visit for each string in the job message at the top of workerLog. The path is the enclosing keys,
// joined by "/". It reports whether the message is complete.
//
// It parses by indentation and not with a JSON decoder: the worker masks secrets in the text, so a secret such as "{"
// or "true" makes the JSON invalid.
func ScanJobMessage(workerLog io.Reader, visit func(path, value string)) (isComplete bool) {
	const maxLogSize, maxDepth = 8 << 20, 8
	reader := bufio.NewReader(io.LimitReader(workerLog, maxLogSize))
	var keys [maxDepth]string
	for isInMessage := false; ; {
		line, err := reader.ReadSlice('\n')
		isTooLong := errors.Is(err, bufio.ErrBufferFull)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = reader.ReadSlice('\n')
		}
		if err != nil {
			return false
		}
		if isTooLong {
			continue
		}
		line = bytes.TrimRight(line, ",\r\n")
		if !isInMessage {
			isInMessage = bytes.HasPrefix(line, []byte("[")) && bytes.HasSuffix(line, []byte("] Job message:"))
			continue
		}
		text := bytes.TrimLeft(line, " ")
		if len(text) == len(line) {
			return true
		}
		depth := (len(line) - len(text)) / 2
		if depth == 0 || depth > maxDepth {
			continue
		}
		key, literal, found := bytes.Cut(text, []byte(`": `))
		if !found {
			keys[depth-1] = "" // an array element has no key
			continue
		}
		keys[depth-1] = string(bytes.TrimPrefix(key, []byte(`"`)))
		var value string
		if json.Unmarshal(literal, &value) == nil {
			visit(strings.Join(keys[:depth], "/"), value)
		}
	}
}

// SanitizeURL returns rawURL if it is an absolute HTTP or HTTPS URL with no credentials and no masked part, and otherwise "".
func SanitizeURL(rawURL string) string {
	const maxLength = 500
	parsed, err := url.Parse(rawURL)
	isWebURL := err == nil && (parsed.Scheme == "https" || parsed.Scheme == "http") && parsed.Host != ""
	if !isWebURL || parsed.User != nil || len(rawURL) > maxLength || strings.Contains(rawURL, "***") {
		return ""
	}
	return rawURL
}

package agentlog

import (
	"regexp"
	"strings"
	"sync"
)

// LogTimeLayout is the layout of the time in a log file's name.
const LogTimeLayout = "20060102-150405"

var credentialPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(://)[^/\s]+(@)|(\bBearer |\bsig=|token=)[^\s&"']+|\b(?:eyJ|gh[pousr]_|github_pat_)[\w.-]{12,}`)
})

// RedactLog returns the lines of text that are safe to print to the container's output. The agents mask the secrets
// that they know, but also log their environment, the job message and, if tracing is enabled, raw requests.
func RedactLog(text string) (lines []string) {
	isInErrorEntry := false
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		isSafe := isInErrorEntry // continuation lines are a stack trace in an error entry, but can be a data dump in INFO or VERB
		if level, source, found := parseLogHeader(line); found {
			isSafe = source != "HttpTrace" && !strings.HasSuffix(source, "CapabilitiesProvider")
			isInErrorEntry = isSafe && level != "INFO" && level != "VERB"
		}
		if isSafe && line != "" {
			lines = append(lines, credentialPattern().ReplaceAllString(line, "$1$3***$2"))
		}
	}
	return lines
}

// parseLogHeader parses the "[2006-01-02 15:04:05Z INFO Source]" prefix of line.
func parseLogHeader(line string) (level, source string, found bool) {
	header, _, hasCloseBracket := strings.Cut(line, "]")
	header, hasOpenBracket := strings.CutPrefix(header, "[")
	rest, hasTimestamp := CutTimestamp([]byte(header))
	level, source, _ = strings.Cut(rest, " ")
	return level, strings.TrimSpace(source), hasOpenBracket && hasCloseBracket && hasTimestamp
}

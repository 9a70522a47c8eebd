// Package agentlog parses the output and the log files that are common to the Azure Pipelines agent and the
// GitHub Actions runner, which is a fork of it.
package agentlog

import (
	"bytes"
	"runtime"
	"slices"
	"strings"

	"onejob/supervisor/provider"
)

// maxErrorLength is the number of bytes of an error line that are kept.
const maxErrorLength = 300

// Architecture returns runtime.GOARCH in the spelling of the vendors' package names.
func Architecture() string {
	if runtime.GOARCH == "amd64" {
		return "x64"
	}
	return runtime.GOARCH
}

// IsWorkerCompletionCode reports whether code is 100 plus an index of jobResults.
func IsWorkerCompletionCode(code int) bool { return code >= 100 && code < 100+len(jobResults) }

var jobResults = []string{"Succeeded", "SucceededWithIssues", "Failed", "Canceled", "Skipped", "Abandoned"}

// CutTimestamp returns line without its "2006-01-02 15:04:05Z: " prefix, and whether it has one.
func CutTimestamp(line []byte) (message string, found bool) {
	const pattern = "0000-00-00 00:00:00Z"
	if len(line) < len(pattern) {
		return "", false
	}
	for i, char := range line[:len(pattern)] {
		matchesDigit := pattern[i] == '0' && '0' <= char && char <= '9'
		if char != pattern[i] && !matchesDigit {
			return "", false
		}
	}
	// French puts a space before the colon.
	return strings.TrimLeft(string(line[len(pattern):]), ": \u00a0"), true
}

// ParseLine parses the English messages that both listeners print.
func ParseLine(line []byte, isStderr bool) provider.ListenerLine {
	if message, hasTimestamp := CutTimestamp(line); hasTimestamp {
		return parseTimestampedLine(message, isStderr)
	}
	return parsePlainLine(line, isStderr)
}

func parseTimestampedLine(message string, isStderr bool) provider.ListenerLine {
	if isStderr {
		if _, cause, found := strings.Cut(message, " connect error: "); found {
			cause = strings.TrimSuffix(cause, "Retrying until reconnected.")
			return provider.ListenerLine{Kind: provider.LineConnectError, Text: strings.TrimRight(cause, ". ")}
		}
		return provider.ListenerLine{}
	}
	if message == "Listening for Jobs" {
		return provider.ListenerLine{Kind: provider.LineListening}
	}
	if name, found := strings.CutPrefix(message, "Running job: "); found {
		return provider.ListenerLine{Kind: provider.LineJobStarted, Text: name}
	}
	// The result is the last word in every language, and is never translated.
	if result := message[strings.LastIndexByte(message, ' ')+1:]; slices.Contains(jobResults, result) {
		return provider.ListenerLine{Kind: provider.LineJobCompleted, Result: result}
	}
	return provider.ListenerLine{}
}

func parsePlainLine(line []byte, isStderr bool) provider.ListenerLine {
	switch {
	case !isStderr && string(line) == "Exiting...":
		return provider.ListenerLine{Kind: provider.LineExiting}
	case !isStderr || len(line) == 0:
		return provider.ListenerLine{}
	case bytes.HasPrefix(line, []byte("A session for this ")):
		return provider.ListenerLine{Kind: provider.LineSessionConflict}
	case line[0] == ' ' || line[0] == '\t':
		return provider.ListenerLine{} // a stack trace
	}
	return provider.ListenerLine{Kind: provider.LineError, Text: string(line[:min(len(line), maxErrorLength)])}
}

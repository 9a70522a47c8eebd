package install

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// parseChecksum returns text in lower case, if it is a hexadecimal SHA-256.
func parseChecksum(text string) (string, bool) {
	digest, err := hex.DecodeString(text)
	if err != nil || len(digest) != sha256.Size {
		return "", false
	}
	return hex.EncodeToString(digest), true
}

// findChecksum returns the SHA-256 in text, such as the output of sha256sum or a table row. It fails unless there is
// exactly one distinct SHA-256.
func findChecksum(text string) (string, bool) {
	var checksum string
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !isAlphanumeric(r) }) {
		digest, ok := parseChecksum(word)
		if !ok {
			continue
		}
		if checksum != "" && checksum != digest {
			return "", false
		}
		checksum = digest
	}
	return checksum, checksum != ""
}

// findFileChecksum returns the checksum of fileName in releaseNotes. Both vendors put the two on one line.
func findFileChecksum(fileName, releaseNotes string) (string, bool) {
	var matchingLines strings.Builder
	for line := range strings.Lines(releaseNotes) {
		if strings.Contains(line, fileName) {
			matchingLines.WriteString(line)
		}
	}
	return findChecksum(matchingLines.String())
}

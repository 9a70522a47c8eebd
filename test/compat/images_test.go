package compat_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
)

func TestDockerfilesAndBuildArguments(t *testing.T) {
	seen := observations{}
	for _, path := range []string{"images/github/Dockerfile", "images/azure/Dockerfile", "images/onejob/Dockerfile"} {
		text, err := os.ReadFile(filepath.Join(cmp.Or(*record, "../.."), path))
		fixture.Must(t, err)
		for line := range strings.Lines(string(text)) {
			// A later line wins, as the last stage is the one that a plain build makes.
			switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
			case "ARG":
				name, preset, _ := strings.Cut(rest, "=")
				seen[path+": ARG "+name] = preset
			case "FROM":
				if strings.HasSuffix(rest, " AS full") {
					seen[path+": --target full"] = "exists"
				}
			case "ENTRYPOINT":
				seen[path+": ENTRYPOINT"] = rest
			}
		}
	}
	assertMatchesRecording(t, "images", seen)
}

package install

import (
	"net/url"
	"strings"
	"testing"
)

var (
	expectedChecksum = computeSHA256([]byte("wanted"))
	otherChecksum    = computeSHA256([]byte("other"))

	// These follow releaseNote.md in each vendor's repository.
	githubNotes = "tar xzf ./actions-runner-linux-arm-2.336.0.tar.gz\r\n" +
		"- actions-runner-linux-arm64-2.336.0.tar.gz <!-- BEGIN SHA linux-arm64 -->" + otherChecksum + "<!-- END SHA linux-arm64 -->\r\n" +
		"- actions-runner-linux-arm-2.336.0.tar.gz <!-- BEGIN SHA linux-arm -->" + expectedChecksum + "<!-- END SHA linux-arm -->"
	azureNotes = "| Linux x64 | [vsts-agent-linux-x64-4.275.0.tar.gz](/agent/4.275.0/vsts-agent-linux-x64-4.275.0.tar.gz) | " + strings.ToUpper(expectedChecksum) + " |\n" +
		"| Linux x64 | [pipelines-agent-linux-x64-4.275.0.tar.gz](/agent/4.275.0/pipelines-agent-linux-x64-4.275.0.tar.gz) | " + otherChecksum + " |\n"
)

func TestChecksumFor(t *testing.T) {
	for name, test := range map[string]struct{ file, notes, want string }{
		"GitHub":        {"actions-runner-linux-arm-2.336.0.tar.gz", githubNotes, expectedChecksum},
		"Azure":         {"vsts-agent-linux-x64-4.275.0.tar.gz", azureNotes, expectedChecksum},
		"not listed":    {"vsts-agent-linux-arm64-4.275.0.tar.gz", azureNotes, ""},
		"contradictory": {"a.tar.gz", "a.tar.gz " + expectedChecksum + "\na.tar.gz " + otherChecksum, ""},
		"a longer hash": {"a.tar.gz", "a.tar.gz " + expectedChecksum + otherChecksum, ""},
	} {
		if got, ok := findFileChecksum(test.file, test.notes); got != test.want || ok != (test.want != "") {
			t.Errorf("%s: got %q, %v, want %q", name, got, ok, test.want)
		}
	}
}

func TestChecksumInReadsTheUsualFormats(t *testing.T) {
	for _, text := range []string{expectedChecksum, expectedChecksum + " *a.tar.gz\r\n", "SHA256 (a.tar.gz) = " + expectedChecksum, "\ufeff" + expectedChecksum} {
		if got, _ := findChecksum(text); got != expectedChecksum {
			t.Errorf("got %q from %q", got, text)
		}
	}
}

func FuzzChecksumFor(f *testing.F) {
	f.Add("actions-runner-linux-arm-2.336.0.tar.gz", githubNotes)
	f.Add("vsts-agent-linux-x64-4.275.0.tar.gz", azureNotes)
	f.Fuzz(func(t *testing.T, file, notes string) {
		sum, ok := findFileChecksum(file, notes)
		if !ok {
			return
		}
		for line := range strings.Lines(notes) {
			if len(sum) == 64 && strings.Contains(line, file) && strings.Contains(strings.ToLower(line), sum) {
				return
			}
		}
		t.Errorf("no line gives %q for %q", sum, file)
	})
}

func FuzzParseVersion(f *testing.F) {
	for _, seed := range []string{"v2.336.0", "4.275.0-beta", "..", "1/../2", "1?x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if version, ok := parseVersion(text); ok {
			assertSafePathSegment(t, version)
		}
	})
}

func FuzzParseRelease(f *testing.F) {
	f.Add([]byte(`{"tag_name":"v2.336.0","body":"notes"}`))
	f.Add([]byte(`{"tag_name":"../x","body":null}`))
	f.Fuzz(func(t *testing.T, document []byte) {
		if release, ok := parseRelease(document); ok {
			assertSafePathSegment(t, release.version)
		}
	})
}

func assertSafePathSegment(t *testing.T, version string) {
	t.Helper()
	if strings.Trim(version, ".") == "" || url.PathEscape(version) != version {
		t.Errorf("version %q could change the meaning of an address", version)
	}
}

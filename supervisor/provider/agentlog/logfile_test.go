package agentlog

import (
	"strings"
	"testing"
)

func TestAShownLogKeepsProblemsAndDropsWhatCouldBeSecret(t *testing.T) {
	const at = "[2030-01-01 00:00:00Z "
	var log, want []string
	for _, line := range []struct{ text, shown string }{
		{`  "the rest of a dump": "private"`, ""},
		{at + "INFO Worker] Job message:", "same"},
		{` { "variables": "private" }`, ""},
		{at + "INFO EnvironmentCapabilitiesProvider] Adding 'DB_PASSWORD': 'private'", ""},
		{at + "ERR  HttpTrace] Authorization: private", ""},
		{"Cookie: private", ""},
		{at + "ERR  Listener] System.IO.IOException: No space left on device", "same"},
		{"   at System.IO.FileStream.Flush()", "same"},
		{"via http://me:p@ss@proxy:3128/a?sig=private&x=1", "via http://***@proxy:3128/a?sig=***&x=1"},
		{"Bearer private, ghp_0123456789abcdef and eyJhbGciOiJSUzI1.e30.c2ln", "Bearer *** *** and ***"},
	} {
		log = append(log, line.text)
		if line.shown != "" {
			want = append(want, strings.Replace(line.shown, "same", line.text, 1))
		}
	}
	if got := strings.Join(RedactLog(strings.Join(log, "\r\n")), "\n"); got != strings.Join(want, "\n") {
		t.Errorf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

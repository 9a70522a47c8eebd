package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("ftp_proxy", "me:no scheme@proxy:3128")
	_ = os.Setenv("VSTS_AGENT_INPUT_PROXYURL", `http://me:12/"odd@proxy`)
	_ = os.Setenv("all_proxy", "http://only-a-user@proxy:3128")
	os.Exit(m.Run())
}

func TestMaskHidesEachPassword(t *testing.T) {
	for text, want := range map[string]string{
		"tunnel to proxy 'http://me:secret@proxy:3128/' failed\n": "tunnel to proxy 'http://me:***@proxy:3128/' failed\n",
		"https://:secret@host":                  "https://:***@host",
		"http://me:1234@host":                   "http://me:***@host",
		"http://me:secret@sha256:3128":          "http://me:***@sha256:3128",
		"http://me:p%40ss@host/a@b":             "http://me:***@host/a@b",
		"http://me:p@s:s@host":                  "http://me:***@host",
		"http://me:/a/b#c?'@host":               "http://me:***@host",
		"http://me@example.com:secret@[::1]:80": "http://me@example.com:***@[::1]:80",
		`http://DOMAIN\me:pässword@host`:        `http://DOMAIN\me:***@host`,
		"a://a:1x@h,b://b:2x@h c://c:3x@h":      "a://a:***@h,b://b:***@h c://c:***@h",
		"http://h/?next=http://me:secret@h":     "http://h/?next=http://me:***@h",
		"using me:no scheme@proxy:3128":         "using me:***@proxy:3128",
		`using http://me:12/"odd@proxy`:         "using http://me:***@proxy",
	} {
		if got := string(MaskPasswords([]byte(text))); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestMaskLeavesOtherTextAsItIs(t *testing.T) {
	for _, text := range []string{
		"", "@", "://@", "ssh://git@host:22/repo", "ssh://git@host:22/repo@v1", "git@host:repo", "node:22@sha256:00", "http://only-a-user@proxy:3128",
		"docker://alpine:3.19@sha256:c5b1261d6d3e43071626931fc004f70149baeba2", "docker://node:lts@sha512:0123abcd",
		"docker://registry:5000/image@sha256:00", "http://[::1]:80/@scope/name", "https://host/a:b@c", "http://host:80?mail=a@b",
		"http://host:80 says a@b", `{"url":"http://host:80","mail":"a@b"}`,
	} {
		if got := string(MaskPasswords([]byte(text))); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestTheLogShowsNoPassword(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var written bytes.Buffer
		log := NewLog(&written, asJSON, slog.LevelInfo)
		log.Warn("http://a:secret@h", "error", errors.New(`Get "http://b:secret<&>@h"`))
		log.WriteReport(json.RawMessage(`{"reason":"http://c:secret@h"}`))
		if text := written.String(); strings.Contains(text, "secret") || strings.Count(text, passwordMask) != 3 {
			t.Error(text)
		}
	}
}

func FuzzMaskKeepsJSONValid(f *testing.F) {
	f.Add(`http://a:b\"@c`, "http://a:\n@")
	f.Fuzz(func(t *testing.T, first, second string) {
		line, _ := json.Marshal([]string{first, second})
		if masked := MaskPasswords(line); !json.Valid(masked) {
			t.Errorf("%s became %s", line, masked)
		}
	})
}

func BenchmarkMask(b *testing.B) {
	for name, line := range map[string]string{
		"plain": strings.Repeat("x", 99) + "\n",
		"urls":  "npm http fetch GET 200 https://registry.example:443/@scope/name/-/name-1.0.0.tgz 15ms (cache miss)\n",
		"worst": strings.Repeat("://a:", 3000) + "@",
	} {
		b.Run(name, func(b *testing.B) {
			text := []byte(line)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				MaskPasswords(text)
			}
		})
	}
}

func TestAURLIsMaskedWhereverALongLineIsCut(t *testing.T) {
	line := strings.Repeat("x", 600) + " http://me:secret@proxy " + strings.Repeat("y", 600) + "\n"
	for cut := range len(line) {
		var m StreamMasker
		got := string(m.MaskChunk([]byte(line[:cut]), true)) + string(m.MaskChunk([]byte(line[cut:]), false))
		if got != strings.Replace(line, "secret", "***", 1) {
			t.Fatalf("cut at %d: %q", cut, got)
		}
	}
}

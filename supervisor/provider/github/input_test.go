package github

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/provider"
	"onejob/test/sim"
)

func loadPlatform(env ...string) (*Platform, *config.Input) {
	p, s := &Platform{}, &config.Settings{}
	all := config.FlattenGroups(s.ServiceGroup(nil), s.AgentGroup(), s.LogGroup(), p.Settings())
	in := config.NewInput(nil, env, all)
	compat.ReadVariables(in, p.Profile())
	in.Load(all)
	p.Validate(in, s)
	return p, in
}

// urlVariants maps each form to the target and its API.
var urlVariants = map[string][]string{
	"https://github.com/o/r https://api.github.com/": {
		"https://github.com/o/r", "https://github.com/o/r/", "https://github.com/o/r.git", "https://www.github.com/o/r", "HTTPS://GitHub.COM/o/r",
		"github.com/o/r", "git@github.com:o/r.git", "https://github.com/o/r/settings/actions/runners/new?arch=x64#top", "https://me:pw@github.com:443/o/r",
		"https://api.github.com/repos/o/r/actions/runners/registration-token", ` "https://github.com/o/r"` + "\r",
	},
	"https://github.com/o https://api.github.com/": {
		"github.com/o/", "https://github.com/organizations/o/settings/actions/runners", "https://github.com/orgs/o/people", "https://github.com/o?tab=repositories",
	},
	"https://github.com/enterprises/e https://api.github.com/": {"https://github.com/Enterprises/e/settings/actions/runners"},
	"https://corp.ghe.com/o https://api.corp.ghe.com/":         {"corp.ghe.com/o"},
	"https://git.corp:8443/o/r https://git.corp:8443/api/v3/":  {"git.corp:8443/o/r", "https://git.corp:8443/api/v3/repos/o/r"},
	"https://www.git.corp/o https://www.git.corp/api/v3/":      {"www.git.corp/o"},
	"https://shortname/o/r https://shortname/api/v3/":          {"https://shortname/o/r"},
	"https://github.com/O/Mixed.Case https://api.github.com/":  {"github.com/O/Mixed.Case"},
	"http://localhost:8080/o/r http://localhost:8080/api/v3/":  {"http://localhost:8080/o/r"},
	"https://github.com/o/settings https://api.github.com/":    {"github.com/o/settings"},
}

func TestAURLAsCopiedNamesTheSameTarget(t *testing.T) {
	for want, forms := range urlVariants {
		for _, form := range forms {
			p, in := loadPlatform("ONEJOB_URL="+form, "ONEJOB_TOKEN=t")
			if got := fmt.Sprint(p.target, " ", &p.target.apiURL); got != want || in.Err() != nil {
				t.Errorf("%q: got %s, %v; want %s", form, got, in.Err(), want)
			}
		}
	}
}

func FuzzTarget(f *testing.F) {
	for _, forms := range urlVariants {
		f.Add(forms[0])
	}
	f.Fuzz(func(t *testing.T, address string) {
		got, err := parseTarget(address)
		if err != nil {
			return
		}
		segments := strings.Split(path.Join(got.scope, got.owner, got.repo), "/")
		if len(segments) > 3 || slices.ContainsFunc(segments, func(s string) bool { return s == "" || s == "." || s == ".." }) {
			t.Errorf("%q gave the path %q", address, path.Join(got.scope, got.owner, got.repo))
		}
	})
}

func TestAnUnusableSetUpNamesItsCause(t *testing.T) {
	const u = "ONEJOB_URL=github.com/o "
	for env, want := range map[string]string{
		"ONEJOB_URL=o/r":                                                 "does not start with a host name",
		"ONEJOB_URL=github.com":                                          "names no repository",
		"ONEJOB_URL=github.com/settings/tokens":                          "names no repository",
		"RUNNER_SCOPE=org ORG_NAME=My%20Company":                         "not its display name",
		"ONEJOB_URL=github.com/Böe/r":                                    "non-ASCII character",
		"ONEJOB_URL=ftp://github.com/o":                                  "not an http or https URL",
		"ONEJOB_URL=http://github.com/o":                                 "plain HTTP",
		u + "ONEJOB_TOKEN=t ONEJOB_API_URL=http://api.corp":              "plain HTTP",
		u + "ACCESS_TOKEN=t APP_PRIVATE_KEY=k":                           "both a token and an App",
		u + "APP_PRIVATE_KEY=k":                                          "ONEJOB_APP_ID: it is not set",
		u + "APP_ID=1":                                                   "ONEJOB_APP_KEY: it is not set",
		u + "RUNNER_TOKEN=ghp_dummy":                                     "set it as ONEJOB_TOKEN",
		u + "LABELS=[a,b]":                                               "YAML list",
		"ACTIONS_RUNNER_INPUT_JITCONFIG=eyIucnVubmVy":                    "truncated",
		"ONEJOB_URL=github.com/enterprises/e APP_ID=1 APP_PRIVATE_KEY=k": "cannot manage an enterprise",
		"ONEJOB_URL=http://git.corp/o ONEJOB_API_URL=https://git.corp RUNNER_TOKEN=t": "plain HTTP",
	} {
		if _, in := loadPlatform(strings.Fields(env)...); !strings.Contains(fmt.Sprint(in.Err()), want) {
			t.Errorf("%s: got %v, want %q", env, in.Err(), want)
		}
	}
}

var labelLists = []string{"gpu,big box", " gpu , big box ", "gpu,big box,", ",gpu,,GPU,big box,gpu", `"gpu,big box"`, `"gpu", "big box"`, "gpu\r\nbig box\r\n", "gpu,big box,onejob"}

func TestLabelsAsTypedAreTheSameLabels(t *testing.T) {
	for _, list := range labelLists {
		p, _ := loadPlatform("ONEJOB_LABELS="+list, "ONEJOB_DEFAULT_LABELS=no")
		if got := p.buildLabels(); !slices.Equal(got, []string{"gpu", "big box", "onejob"}) {
			t.Errorf("%q: got %q", list, got)
		}
	}
}

func FuzzLabels(f *testing.F) {
	for _, list := range labelLists {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		p := Platform{useDefaultLabels: true}
		if p.setLabels(list) != nil {
			return
		}
		all := p.buildLabels()
		if len(all) > 100 || slices.ContainsFunc(all, func(label string) bool { return label == "" || strings.ContainsAny(label, ",\r\n") }) {
			t.Errorf("%q gave %q", list, all)
		}
	})
}

func encodePKCS8(t testing.TB, key any) string {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func buildKeyVariants(key string) map[string]string {
	lines := strings.Split(key, "\n")
	return map[string]string{
		"as downloaded": key,
		"escaped":       strings.ReplaceAll(key, "\n", `\n`),
		"escaped twice": strings.ReplaceAll(key, "\n", `\\n`),
		"escaped CRLF":  `"` + strings.ReplaceAll(key, "\n", `\r\n`) + `"`,
		"CRLF":          "\ufeff" + strings.ReplaceAll(key, "\n", "\r\n"),
		"spaces":        strings.ReplaceAll(key, "\n", " "),
		"one line":      strings.ReplaceAll(key, "\n", ""),
		"indented":      strings.ReplaceAll(key, "\n", "\n    "),
		"base64":        base64.StdEncoding.EncodeToString([]byte(key)),
		"body only":     strings.Join(lines[1:len(lines)-2], "\n"),
	}
}

func TestAnAppKeyIsTheSameHoweverItWasPassed(t *testing.T) {
	block, _ := pem.Decode(sim.AppKeyPEM())
	want, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	path := filepath.Join(t.TempDir(), "app.pem")
	if err != nil || os.WriteFile(path, sim.AppKeyPEM(), 0o600) != nil {
		t.Fatal("cannot write the key", err)
	}
	for _, key := range []string{string(sim.AppKeyPEM()), encodePKCS8(t, want)} {
		forms := buildKeyVariants(key)
		forms["a path"] = path
		for name, form := range forms {
			p, in := loadPlatform("ONEJOB_URL=github.com/o", "ONEJOB_APP_ID=1", "ONEJOB_APP_KEY="+form)
			text, _ := p.appKey.Read()
			if got, err := parseAppKey(text); err != nil || in.Err() != nil || !want.Equal(got) {
				t.Errorf("%.27s, %s: %v, %v", key, name, err, in.Err())
			}
		}
	}
}

func TestWhatIsNoAppKeyIsNamedByItsShape(t *testing.T) {
	key := string(sim.AppKeyPEM())
	for text, want := range map[string]string{
		key[:900]:              "truncated",
		key[:900] + key[1000:]: "corrupt",
		strings.ReplaceAll(key, "RSA PRIVATE", "ENCRYPTED PRIVATE"): "password",
		strings.ReplaceAll(key, "RSA PRIVATE", "OPENSSH PRIVATE"):   "OPENSSH PRIVATE KEY",
		encodePKCS8(t, ed25519.NewKeyFromSeed(make([]byte, 32))):    "not an RSA key",
		"ghp_dummy":                  "an access token",
		strings.Repeat("0a", 20):     "40 characters",
		strings.Repeat("A", 100<<10): "larger than the limit",
	} {
		_, err := parseAppKey(text)
		if message := fmt.Sprint(err); !strings.Contains(message, want) || strings.Contains(message, key[40:50]) {
			t.Errorf("%.40q: got %v, want %q and nothing of the key", text, err, want)
		}
	}
}

func FuzzAppKey(f *testing.F) {
	for _, form := range buildKeyVariants(string(sim.AppKeyPEM())) {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := parseAppKey(text)
		if (key == nil) == (err == nil) || err != nil && len(err.Error()) > 300 {
			t.Errorf("got a key: %t, and %v", key != nil, err)
		}
	})
}

func encodeJITConfig(runnerFile []byte) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{".runner":%q}`, base64.StdEncoding.EncodeToString(runnerFile)))
}

var runnerFiles = map[string]runnerIdentity{
	`{"AgentId":"7","AgentName":"r","ServerUrl":"https://p/","ServerUrlV2":"https://b/"}`: {id: 7, name: "r", brokerURL: "https://b/message", serverURL: "https://p/"},
	"\ufeff" + `{"agentId":7,"agentName":"r","serverUrl":"https://p/x"}`:                  {id: 7, name: "r", brokerURL: "https://p/x/_apis/connectionData", serverURL: "https://p/x"},
}

func TestBothFormsOfTheRunnerFileAreRead(t *testing.T) {
	for file, want := range runnerFiles {
		want.encodedJITConfig = encodeJITConfig([]byte(file))
		if got, err := parseJITConfig(want.encodedJITConfig); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", file, got, err)
		}
	}
}

func FuzzJIT(f *testing.F) {
	for file := range runnerFiles {
		f.Add([]byte(file))
		f.Add([]byte(encodeJITConfig([]byte(file))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, jit := range []string{string(data), encodeJITConfig(data)} {
			if got, err := parseJITConfig(jit); got.id < 0 || err != nil && (got != runnerIdentity{} || len(err.Error()) > 100) {
				t.Errorf("got %+v, %v", got, err)
			}
		}
	})
}

const timestampPrefix = "2026-01-02 15:04:05Z: "

var outputLines = []struct {
	text   string
	stderr bool
	want   provider.ListenerLine
}{
	{timestampPrefix + "Listening for Jobs", false, provider.ListenerLine{Kind: provider.LineListening}},
	{timestampPrefix + "Running job: x completed with result: Failed", false, provider.ListenerLine{Kind: provider.LineJobStarted, Text: "x completed with result: Failed"}},
	{timestampPrefix + "Job x completed with result: Canceled", false, provider.ListenerLine{Kind: provider.LineJobCompleted, Result: "Canceled"}},
	{timestampPrefix + "Runner connect error: Refused. Retrying until reconnected.", true, provider.ListenerLine{Kind: provider.LineConnectError, Text: "Refused"}},
	{"[RUNNER 2026-01-02 15:04:05Z INFO Terminal] WRITE LINE: " + timestampPrefix + "Running job: x", false, provider.ListenerLine{}},
	{"A session for this runner already exists.", true, provider.ListenerLine{Kind: provider.LineSessionConflict}},
	{"v2 is deprecated and cannot receive messages.", true, provider.ListenerLine{Kind: provider.LineVersionUnsupported, Text: "v2 is deprecated and cannot receive messages."}},
	{timestampPrefix + "Runner connect error: v2 is deprecated and cannot receive messages.. Retrying until reconnected.", true, provider.ListenerLine{Kind: provider.LineVersionUnsupported, Text: "v2 is deprecated and cannot receive messages"}},
	{"   at Program.Main()", true, provider.ListenerLine{}},
}

func TestTheRunnersLinesAreRead(t *testing.T) {
	for _, line := range outputLines {
		if got := parseLine([]byte(line.text), line.stderr); got != line.want {
			t.Errorf("%q: got %+v", line.text, got)
		}
	}
}

func FuzzLine(f *testing.F) {
	for _, line := range outputLines {
		f.Add(line.text, line.stderr)
	}
	f.Fuzz(func(t *testing.T, text string, stderr bool) {
		if got := parseLine([]byte(text), stderr); !strings.Contains(text, got.Text) || stderr && got.Kind == provider.LineJobStarted {
			t.Errorf("got %+v", got)
		}
		if got := parseLine([]byte(timestampPrefix+"Running job: "+text), false); got.Kind != provider.LineJobStarted || got.Text != text {
			t.Errorf("as a job's name, it gave %+v", got)
		}
	})
}

func TestNoProxyIsReadAsTheRunnerReadsIt(t *testing.T) {
	address := &url.URL{Scheme: "https", Host: "git.corp.test"}
	for entry, direct := range map[string]bool{
		"*": true, "corp.test": true, "x, .CORP.test": true, "git.corp.test:443": true,
		"": false, "orp.test": false, "git.corp.test:8443": false, "10.0.0.0/8": false,
	} {
		proxy := (&Platform{}).ResolveProxy("", config.Env{"HTTPS_PROXY=proxy:3128", "no_proxy=" + entry})(address)
		if (proxy == nil) != direct {
			t.Errorf("%q: got %v", entry, proxy)
		}
	}
}

package azure

import (
	"bytes"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

func loadPlatform(env ...string) (*Platform, *config.Input) {
	p, s := &Platform{}, &config.Settings{}
	all := config.FlattenGroups(s.ServiceGroup(nil), s.AgentGroup(), s.PackageGroup(), p.Settings())
	in := config.NewInput(nil, env, all)
	compat.ReadVariables(in, p.Profile())
	in.Load(all)
	p.Validate(in, s)
	return p, in
}

var collectionURLVariants = map[string][]string{
	"https://dev.azure.com/org": {
		"https://dev.azure.com/org", "https://dev.azure.com/org/", "dev.azure.com/org", "HTTPS://Dev.Azure.com/org", "www.dev.azure.com/org",
		"https://dev.azure.com/org/My%20Project", "https://dev.azure.com/org/_settings/agentpools?poolId=1", "https://org@dev.azure.com/org/p/_git/r",
		"https://org.visualstudio.com", "Org.VisualStudio.com/DefaultCollection/p/_build",
	},
	"https://tfs.corp:8443/tfs/My%20Collection": {"https://tfs.corp:8443/tfs/My Collection/", "tfs.corp:8443/tfs/My%20Collection/p/_build"},
	"https://ado.corp/Collection":               {"https://ado.corp/Collection/_settings/agentpools"},
}

func TestAURLAsCopiedNamesTheSameCollection(t *testing.T) {
	for want, forms := range collectionURLVariants {
		for _, form := range forms {
			if p, in := loadPlatform("AZP_URL="+form, "AZP_TOKEN=t"); p.collection.String() != want || in.Err() != nil {
				t.Errorf("%q: got %s, %v", form, p.collection, in.Err())
			}
		}
	}
}

func FuzzCollection(f *testing.F) {
	for _, forms := range collectionURLVariants {
		for _, form := range forms {
			f.Add(form)
		}
	}
	f.Fuzz(func(t *testing.T, address string) {
		c, err := parseCollectionURL(address)
		for more := err == nil; more; c, more = c.parent() {
			path := strings.TrimPrefix(c.String(), c.origin.String()) + "/"
			if strings.ContainsAny(path, "?#") || strings.Contains(path, "//") || strings.Contains(path, "/../") {
				t.Errorf("%q gave %s", address, c)
			}
		}
	})
}

func TestTheVariablesChooseTheCredential(t *testing.T) {
	const principal = "AZURE_TENANT_ID=t AZURE_CLIENT_ID=c "
	for env, want := range map[string]string{
		"AZP_TOKEN=t AZURE_CLIENT_SECRET=s " + principal:               "token",
		"AZP_TOKEN=t IDENTITY_ENDPOINT=e":                              "token",
		"ONEJOB_TOKEN=t USRMI_ID=c":                                    "token",
		"AZP_TOKEN=t AZP_CLIENTID=c AZP_CLIENTSECRET=s AZP_TENANTID=t": "service principal",
		"AZP_TOKEN=t USRMI_ID=c":                                       "managed identity",
		principal + "AZURE_CLIENT_SECRET=s":                            "service principal",
		principal + "AZURE_FEDERATED_TOKEN_FILE=/f":                    "workload identity",
		principal + "ONEJOB_MANAGED_IDENTITY=on":                       "managed identity",
		"IDENTITY_ENDPOINT=e":                                          "managed identity",
		"AZURE_CLIENT_ID=c":                                            "managed identity",
		"":                                                             "there is no credential",
		"IDENTITY_ENDPOINT=e ONEJOB_MANAGED_IDENTITY=false":            "there is no credential",
		principal:                                 "the client id has no credential",
		"AZP_CLIENTID=c":                          "the client id has no credential",
		"AZP_CLIENTID=c IDENTITY_ENDPOINT=e":      "the client id has no credential",
		"AZURE_CLIENT_ID=c AZURE_CLIENT_SECRET=s": "AZURE_TENANT_ID: it is not set",
	} {
		p, in := loadPlatform(append(strings.Fields(env), "AZP_URL=dev.azure.com/org")...)
		got := string(p.identity.kind)
		if err := in.Err(); err != nil {
			got = err.Error()
		} else if got == "" {
			got = "token"
		}
		if got != want && (in.Err() == nil || !strings.Contains(got, want) || want == "token") {
			t.Errorf("%s: got %q, want %q", env, got, want)
		}
	}
}

func countAgents(body io.Reader) (count int, err error) {
	s := service{rateLimits: &httpclient.RateLimitTracker{}}
	err = decodeAgents(body, func(agent *taskagent.TaskAgent) { s.newAgentInfo(agent); count++ })
	return count, err
}

const agentListJSON = `{"count":2,"value":[{"id":1,"name":"a","status":"offline","createdOn":"2025-01-02T03:04:05.1234567Z",
"systemCapabilities":{"onejob":"1"}},{"id":2,"assignedRequest":{"requestId":4},"lastCompletedRequest":{},"statusChangedOn":"0001-01-01T00:00:00"}]}`

func TestAListThatIsCutShortIsNeverTakenForWhole(t *testing.T) {
	if count, err := countAgents(strings.NewReader(agentListJSON)); count != 2 || err != nil {
		t.Fatalf("got %d, %v", count, err)
	}
	for end := range len(agentListJSON) - 1 {
		if _, err := countAgents(strings.NewReader(agentListJSON[:end])); err == nil {
			t.Errorf("accepted %s", agentListJSON[:end])
		}
	}
}

func TestAListMayBeLongButNoAgentInItHuge(t *testing.T) {
	agent := func(size int) string { return fmt.Sprintf(`{"name":"%s"}`, strings.Repeat("x", size)) }
	if count, err := countAgents(strings.NewReader(`{"value":[` + strings.Repeat(agent(httpclient.MaxResponseSize/4)+",", 5) + `{}]}`)); count != 6 || err != nil {
		t.Errorf("got %d, %v", count, err)
	}
	if count, err := countAgents(strings.NewReader(`{"value":[` + agent(2*httpclient.MaxResponseSize) + `]}`)); count != 0 || err == nil {
		t.Errorf("got %d, %v", count, err)
	}
}

func FuzzAgentList(f *testing.F) {
	for _, body := range []string{agentListJSON, `{"value":[null]}`, `{"value":null}`, `[]`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, err := countAgents(bytes.NewReader(body)); err == nil && !bytes.Contains(body, []byte("]")) {
			t.Errorf("accepted %q, which has no whole list", body)
		}
	})
}

const lineTimestamp = "2026-01-02 15:04:05Z"

var outputLines = []struct {
	text   string
	stderr bool
	want   provider.LineKind
}{
	{lineTimestamp + ": Listening for Jobs", false, provider.LineListening},
	{lineTimestamp + ": Running job: build", false, provider.LineJobStarted},
	{lineTimestamp + "\u00a0: Le travail build est terminé avec le résultat : Succeeded", false, provider.LineJobCompleted},
	{lineTimestamp + ": build wird ausgeführt", false, provider.LineJobStarted},
	{lineTimestamp + ": Ejecutando el trabajo: retry Failed", false, provider.LineJobStarted},
	{lineTimestamp + ": ジョブ 'build' を実行中です", false, provider.LineJobStarted},
	{lineTimestamp + " : travail en cours d’exécution : build", false, provider.LineJobStarted},
	{lineTimestamp + ": Auf Aufträge lauschen", false, provider.LineListening},
	{"Für diesen Agent ist bereits eine Sitzung vorhanden.", true, provider.LineSessionConflict},
	{"此代理的会话已存在。", true, provider.LineSessionConflict},
	{"Wird beendet...", false, provider.LineExiting},
	{lineTimestamp + ": Agent-Verbindungsfehler", true, provider.LineConnectError},
	{"Connecting to the server.", false, provider.LineIgnored},
}

func TestTheAgentsLinesAreReadInAnyLanguage(t *testing.T) {
	for _, line := range outputLines {
		if got := parseLine([]byte(line.text), line.stderr); got.Kind != line.want {
			t.Errorf("%q: got %+v", line.text, got)
		}
	}
}

func FuzzLine(f *testing.F) {
	for _, line := range outputLines {
		f.Add(line.text, line.stderr)
	}
	f.Fuzz(func(t *testing.T, text string, stderr bool) {
		if got := parseLine([]byte(text), stderr); !strings.Contains(text, got.Text) || stderr && got.Kind == provider.LineListening {
			t.Errorf("got %+v", got)
		}
	})
}

func TestTheProxyIsChosenAsTheAgentChoosesIt(t *testing.T) {
	for env, want := range map[string]string{
		"":                             "<nil>",
		"http_proxy=a:1 HTTPS_PROXY=b": "http://a:1",
		"VSTS_HTTP_PROXY=http://v VSTS_HTTP_PROXY_USERNAME=u VSTS_HTTP_PROXY_PASSWORD=p@": "http://u:p%40@v",
		"http_proxy=a no_proxy=x,*.CORP.test":                                             "<nil>",
		"http_proxy=a no_proxy=[::1]":                                                     "http://a",
		"http_proxy=a no_proxy=[fd00::1]:8080,x|,x?,^,$,x{0},\\w":                         "http://a",
		"http_proxy=a no_proxy=x*":                                                        "http://a",
		"http_proxy=a no_proxy=a*p.test":                                                  "<nil>",
		"http_proxy=a no_proxy=ado.*":                                                     "<nil>",
		`http_proxy=a no_proxy=ado\.corp`:                                                 "<nil>",
		"http_proxy=a no_proxy=(,other.test":                                              "http://a",
	} {
		var got *url.URL
		if proxy := (&Platform{}).ResolveProxy(t.TempDir(), strings.Fields(env)); proxy != nil {
			got = proxy(&url.URL{Scheme: "https", Host: "ado.corp.test"})
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", env, got, want)
		}
	}
}

func TestBracketedNoProxyEntryMatchesOnlyItsAddress(t *testing.T) {
	env := config.Env{"http_proxy=a", "no_proxy=[fd00::1]"}
	selectProxy := (&Platform{}).ResolveProxy(t.TempDir(), env)
	for host, isBypassed := range map[string]bool{"[fd00::1]": true, "[fd00::1]:8080": true, "[fd00::12]": false} {
		if got := selectProxy(&url.URL{Scheme: "https", Host: host}); (got == nil) != isBypassed {
			t.Errorf("%s: got the proxy %v", host, got)
		}
	}
	if got := loadProxyConfig(t.TempDir(), env).applyToEnv(env).Get("NO_PROXY"); got != "[fd00::1]" {
		t.Errorf("jobs get NO_PROXY=%s, want the unescaped entry", got)
	}
}

package github

import (
	"encoding/json"
	"strings"
	"testing"

	"onejob/supervisor/provider"
)

func buildWorkerLog(context ...any) string {
	type object = map[string]any
	pairs := []object{}
	for i := 0; i < len(context); i += 2 {
		pairs = append(pairs, object{"k": context[i], "v": context[i+1]})
	}
	message, _ := json.MarshalIndent(object{"contextData": object{
		"github": object{"t": 2, "d": pairs},
		"inputs": object{"t": 2, "d": []object{{"k": "workflow", "v": "an input"}}},
	}}, "", "  ")
	return "[2026-01-01 00:00:00Z INFO Worker] Message received.\n[2026-01-01 00:00:00Z INFO Worker] Job message:\n " + string(message) + "\n"
}

func TestTheOriginIsReadFromTheWorkersLog(t *testing.T) {
	const link = "https://github.com/acme/widgets/actions/runs/7"
	usual := []any{"server_url", "https://github.com", "repository", "acme/widgets", "run_id", "7", "workflow", `CI: "é"`, "run_attempt", "1"}
	with := func(more ...any) string { return buildWorkerLog(append(usual[:len(usual):len(usual)], more...)...) }
	known := func(url string) provider.JobSource {
		return provider.JobSource{Repository: "acme/widgets", Workflow: `CI: "é"`, URL: url}
	}
	event := map[string]any{"t": 2, "d": []map[string]any{{"k": "repository", "v": "a/fork"}, {"k": "body", "v": strings.Repeat("x", 1<<20)}}}

	for name, test := range map[string]struct {
		log  string
		want provider.JobSource
	}{
		"the usual":                  {with(), known(link)},
		"a second attempt":           {with("run_attempt", "2"), known(link + "/attempts/2")},
		"an event with the same key": {with("event", event), known(link)},
		"a secret that has braces":   {strings.NewReplacer("{", "***", "}", "***").Replace(with()), known(link)},
		"a secret in the link":       {with("run_id", "1***"), known("")},
		"a server that is no site":   {with("server_url", "javascript:alert(1)//"), known("")},
		"a later, forged job":        {with() + buildWorkerLog("repository", "a/forgery"), known(link)},
		"no context":                 {buildWorkerLog(), provider.JobSource{}},
	} {
		if got, whole := readJobSource(strings.NewReader(test.log)); got != test.want || !whole {
			t.Errorf("%s: got %+v (whole: %t), want %+v", name, got, whole, test.want)
		}
	}

	log := with()
	for size := range len(log) {
		if _, whole := readJobSource(strings.NewReader(log[:size])); whole {
			t.Fatalf("the first %d of %d bytes count as the whole job", size, len(log))
		}
	}
}

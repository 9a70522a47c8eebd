package compat

import (
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/provider/driver"
)

func read(name, env string, args ...string) *config.Input {
	in := config.NewInput(args, strings.Fields(env), LauncherFlags)
	ReadVariables(in, driver.Profile{Name: name})
	return in
}

func TestThePeersVariablesGiveOurSettings(t *testing.T) {
	for env, want := range map[string]string{
		"RUNNER_SCOPE=Organization ORG_NAME=o":                                 "URL=https://github.com/o",
		"ORG_RUNNER=true ORG_NAME=o GITHUB_HOST=git.corp/":                     "URL=https://git.corp/o",
		"REPO_URL=github.com/o/r GITHUB_API_HOST=api.corp GITHUB_API_PATH=/":   "API_URL=https://api.corp/",
		"REPO_URL=github.com/o/r GITHUB_API_HOST=api.corp":                     "API_URL=https://api.corp/api/v3",
		"RUNNER_LABELS=first LABELS=second":                                    "LABELS=first",
		"RANDOM_RUNNER_SUFFIX=false RUNNER_NAME_PREFIX=":                       "NAME=" + joinName("", getHostname()),
		"RUNNER_ORG=o RUNNER_REPO=r":                                           "URL=https://github.com/o/r",
		"RUNNER_ENTERPRISE=e DOCKER_ENABLED=true":                              "DOCKER_WAIT=120",
		"GH_RUNNER_TOKEN=AAAA":                                                 "REGISTRATION_TOKEN=AAAA",
		"REGISTRATION_TOKEN_API_URL=https://api.corp/orgs/o/actions/runners/x": "API_URL=https://api.corp",
	} {
		in := read("github", env)
		if name, value, _ := strings.Cut(want, "="); in.Lookup(name).Value != value {
			t.Errorf("%s: got %q, want %s", env, in.Lookup(name).Value, want)
		}
	}
}

func TestABooleanKeepsItsDialectAndWarnsWhereThatSurprises(t *testing.T) {
	for _, test := range []struct {
		means     boolParser
		value     string
		on, warns bool
	}{
		{trueIfSet, "1", true, false}, {trueIfSet, "false", true, true}, {trueIfSet, "", false, false},
		{trueIfEquals("true"), "true", true, false}, {trueIfEquals("true"), "True", false, true}, {trueIfEquals("true"), "no", false, false},
		{trueUnlessFalse, "false", false, false}, {trueUnlessFalse, "0", true, true}, {trueUnlessFalse, "", false, false},
		{trueIfEqualFold, "True", true, false}, {trueIfEqualFold, "1", false, true},
	} {
		in := read("", "X="+test.value)
		if on := (variableReader{in}).isEnabled("X", test.means); on != test.on || (len(in.Warnings) > 0) != test.warns {
			t.Errorf("%q: got %t and %q", test.value, on, in.Warnings)
		}
	}
}

func TestANameFromALongHostNameKeepsItsEnd(t *testing.T) {
	host := strings.Repeat("h", 58) + "-x7k2"
	for _, prefix := range []string{"github-runner", ""} {
		if name := joinName(prefix, host); len(name) > config.MaxNameLength || name[0] == '-' || !strings.HasSuffix(name, host) {
			t.Errorf("%q gave %q", prefix, name)
		}
	}
}

func TestOnlyASetUpWhoseAgentStayedCountsAsLongLived(t *testing.T) {
	for _, test := range []struct{ platform, env, want string }{
		{"azure", "AZP_URL=u", "AZP_URL"},
		{"azure", "VSTS_AGENT_INPUT_URL=u", "VSTS_AGENT_INPUT_URL"},
		{"azure", "VSTS_AGENT_INPUT_URL=u vsts_agent_input_once=True", ""},
		{"azure", "AZP_URL=u CONTAINER_APP_JOB_NAME=j", ""},
		{"azure", "AZP_URL=u AZP_TEMPLATE_JOB=0 ONEJOB_IDLE_TIMEOUT=1m", ""},
		{"azure", "ONEJOB_URL=u AZP_TOKEN=t", ""},
		{"github", "REPO_URL=u", "EPHEMERAL"},
		{"github", "REPO_URL=u EPHEMERAL=1", ""},
		{"github", "REPO_URL=u GITHUB_PAT=t", ""},
		{"github", "RUNNER_ORG=o", "RUNNER_EPHEMERAL"},
		{"github", "RUNNER_ORG=o ACTIONS_RUNNER_INPUT_JITCONFIG=j", ""},
		{"github", "GH_RUNNER_URL=u GH_RUNNER_MODE=Persistent", "GH_RUNNER_MODE"},
		{"github", "ACTIONS_RUNNER_INPUT_URL=u", "ACTIONS_RUNNER_INPUT_EPHEMERAL"},
		{"github", "ACTIONS_RUNNER_INPUT_URL=u ACTIONS_RUNNER_INPUT_EPHEMERAL=true", ""},
	} {
		if got, _, _ := strings.Cut(read(test.platform, test.env).Legacy.PersistentReason, " "); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

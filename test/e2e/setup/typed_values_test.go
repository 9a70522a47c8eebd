package setup

import (
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMistypedValueIsRejectedWithItsCause(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	token := r.Service.Token()
	for _, test := range []struct{ variable, expected string }{
		{"LABELS=compile nightly", `LABELS: "compile nightly" has no comma`},
		{"ONEJOB_LABELS=compile;nightly", "separate labels with commas"},
		{"ONEJOB_LABELS=compile,nightly # production", "ONEJOB_LABELS: the value ends in a # comment"},
		{"ONEJOB_URL=" + r.Service.URL() + "  # production", "ONEJOB_URL: the value ends in a # comment"},
		{"ONEJOB_TOKEN_FILE=" + r.WriteSecret("assignment", "ACCESS_TOKEN="+token+"\n"), "starts with NAME="},
		{"ONEJOB_TOKEN_FILE=" + r.WriteSecret("export", "export GITHUB_PAT='"+token+"'\n"), "starts with NAME="},
		{"ONEJOB_TOKEN_FILE=" + r.WriteSecret("lowercase", "token="+token), "a NAME= prefix"},
		{"ONEJOB_TOKEN_FILE=" + r.WriteSecret("basic", "user:"+token), "character that no token has"},
		{"ONEJOB_TOKEN_FILE=" + r.WriteSecret("valid", token) + " # rotated", "ONEJOB_TOKEN_FILE: the value ends in a # comment"},
	} {
		c := r.Start(test.variable)
		c.AssertExit(64)
		fixture.AssertContains(t, c.WaitForReport().Reason, test.expected)
		fixture.AssertNotContains(t, c.Output(), token)
	}
	if calls := r.Service.Calls(); len(calls) > 0 {
		t.Errorf("the service received %d requests, expected none", len(calls))
	}
}

func TestRegistrationTokenExpiryIsLoggedWithoutRepeat(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	c := r.StartIdle("ONEJOB_TOKEN", "RUNNER_TOKEN="+r.GitHub().IssueRegistrationToken())
	fixture.AssertContains(t, fixture.GetWarnings(c), "RUNNER_TOKEN: a registration token lasts an hour", "use an access token or an App")
}

func TestLogLevelWarnsOfAgentLogOnStdout(t *testing.T) {
	t.Parallel()
	for env, expectedCount := range map[string]int{
		"ONEJOB_LOG_LEVEL=warn ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1":  1,
		"ONEJOB_LOG_LEVEL=error ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1": 1,
		"ONEJOB_LOG_LEVEL=warn ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=0":  0,
		"ONEJOB_LOG_LEVEL=info ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1":  0,
	} {
		fixture.RunSubtest(t, env, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.QueueJob(sim.NewScriptJob("true"))
			c := r.Start(strings.Fields(env)...)
			c.AssertExit(0)
			if count := strings.Count(c.Output(), "set ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=0"); count != expectedCount {
				t.Errorf("the hint was logged %d times, expected %d", count, expectedCount)
			}
		})
	}
}

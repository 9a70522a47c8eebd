package migration

import (
	"os"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestALauncherBehindAShellFindsItsAgentAndItsJITConfiguration(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(dir, jit string) []string{
		"run.sh":      func(dir, jit string) []string { return []string{dir + "/run.sh", "--jitconfig", jit} },
		"bash run.sh": func(dir, jit string) []string { return []string{"bash", dir + "/run.sh", "--jitconfig", jit} },
		"from variable": func(dir, _ string) []string {
			return []string{"sh", "-c", "cd " + dir + ` && ./run.sh --jitconfig "$JIT"`}
		},
		"arguments only": func(dir, jit string) []string { return []string{"--agent-dir", dir, "--jitconfig", jit} },
	} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			if !r.Agent.IsReal {
				r.WriteFile("../agent/run.sh", "exit 1")
			}
			jit, _ := r.GitHub().GenerateJITConfig("minted")
			spec := peerSpec(r, "JIT="+jit).WithArgs(command(r.Agent.Dir, jit)...)
			spec.Dir = "/"
			c, log := r.RunJobWithLog(spec, "env")
			fixture.AssertNotContains(t, c.Output()+log, jit)
		})
	}
	fixture.RunSubtest(t, "a value that needs a shell", sim.PlatformGitHub, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
		r.Run(peerSpec(r).WithArgs("sh", "-c", "./run.sh --jitconfig $(cat /jit)")).AssertStartFails(64, "ONEJOB_JIT_CONFIG_FILE")
	})
}

func TestAnOldScriptStillRunsAfterAWarning(t *testing.T) {
	t.Parallel()
	const azp, script = "AZP_URL=$URL AZP_TOKEN=$TOKEN", "exit 9"
	for name, test := range map[string]struct {
		platform, env string
		command       []string
		want          string
	}{
		"blue-agent's":              {sim.PlatformAzure, azp, []string{"bash", "start.sh"}, "command:bash start.sh credential:AZP_TOKEN"},
		"a managed identity":        {sim.PlatformAzure, "AZP_URL=$URL USRMI_ID=id", []string{"sh", "start.sh"}, "credential:USRMI_ID"},
		"set-up first":              {sim.PlatformGitHub, "REPO_URL=$URL ACCESS_TOKEN=$TOKEN", []string{"bash", "-c", "sh start.sh && ./run.sh"}, "bash -c 'sh ...'"},
		"a controller's":            {sim.PlatformGitHub, "ACTIONS_RUNNER_INPUT_JITCONFIG=e30=", []string{"bash", "-c", "sh start.sh && ./run.sh"}, "ONEJOB_BEFORE_HOOK"},
		"credential in the command": {sim.PlatformGitHub, "", []string{"sh", "-c", "./config.sh --unattended --token $MY_TOKEN && ./run.sh; exit 9"}, "starts the agent without supervision"},
		"after --":                  {sim.PlatformAzure, azp, []string{"--", "bash", "start.sh"}, ""},
		"no credential":             {sim.PlatformAzure, "AZP_URL=$URL", []string{"bash", "start.sh"}, ""},
		"a shell":                   {sim.PlatformAzure, azp, []string{"sh"}, ""},
	} {
		fixture.RunSubtest(t, name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			input, err := os.Open(r.WriteFile("../agent/start.sh", script))
			fixture.Must(t, err)
			defer func() { _ = input.Close() }()
			spec := peerSpec(r, strings.Fields(test.env)...).WithArgs(test.command...)
			spec.Stdin = input
			c := r.Run(spec)
			c.AssertExit(9)
			fixture.AssertContains(t, fixture.GetWarnings(c), test.want)
			if test.want == "" && c.Output() != "" || len(r.Service.Calls()) > 0 {
				t.Errorf("%d calls, and the output %q", len(r.Service.Calls()), c.Output())
			}
		})
	}
}

func TestACommandLineAsPeopleTypeItWorksOrGetsASuggestion(t *testing.T) {
	t.Parallel()
	for line, test := range map[string]struct {
		code int
		want string
	}{
		"chek":                 {127, "did you mean onejob check?"},
		"--pool Default swepe": {64, "did you mean onejob sweep?"},
		"help check":           {0, "Usage: onejob check"},
		"--help sweep":         {0, "Usage: onejob sweep"},
		"help":                 {0, "Usage: onejob run"},
		"help stauts":          {64, "did you mean onejob status?"},
		"--url $URL check":     {0, "(--url)"},
		"$ONEJOB check":        {0, "ok    secrets"},
		"--once sesame":        {64, "not a flag"},
	} {
		fixture.RunSubtest(t, line, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			spec := r.NewSpec()
			line := strings.NewReplacer("$URL", r.Service.URL(), "$ONEJOB", spec.Command[0]).Replace(line)
			c := r.Run(spec.WithArgs(strings.Fields(line)...))
			c.AssertExit(test.code)
			fixture.AssertContains(t, c.Output(), test.want)
		})
	}
}

func TestTheFirstLineSaysWhatRunsWhereAndWithWhichCredential(t *testing.T) {
	t.Parallel()
	for platform, test := range map[string]struct {
		env  []string
		want map[string]string
	}{
		sim.PlatformGitHub: {[]string{"RUNNER_SCOPE=org", "ORG_NAME=acme", "GITHUB_HOST=$ORIGIN", "ACCESS_TOKEN=$TOKEN", "LABELS=gpu", "NO_DEFAULT_LABELS=1"},
			map[string]string{"agent_version": "2.336.0", "pool": "Default", "labels": "gpu,onejob", "credential": "ACCESS_TOKEN"}},
		sim.PlatformAzure: {[]string{"AZP_URL=$URL", "AZP_TOKEN_FILE=$TOKENFILE"},
			map[string]string{"agent_version": "5.277.0", "pool": "Default", "credential": "AZP_TOKEN_FILE"}},
	} {
		fixture.RunSubtest(t, platform, platform, sim.Options{Scope: sim.Organization}, func(t *testing.T, r *fixture.Fixture) {
			r.RequireFakeAgent()
			c, _ := r.RunJobWithLog(peerSpec(r, test.env...), "true")
			first := c.Logs()[0]
			test.want["url"] = r.Service.URL()
			for key, want := range test.want {
				if got := first.Text(key); got != want {
					t.Errorf("%s is %q, want %q", key, got, want)
				}
			}
			if first.Text("version") == "" || len(r.Agent.ReadLaunches("--version")) > 0 {
				t.Errorf("onejob's version is missing, or the agent's took a launch: %v", first)
			}
		})
	}
}

package migration

import (
	"os"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestRootRunsTheJobWithOneWarningWhereTheOldScriptAllowedIt(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		peer, platform, env string
		warnings            int // or -1 for a refusal
	}{
		{"myoung34", sim.PlatformGitHub, "REPO_URL=$URL ACCESS_TOKEN=$TOKEN EPHEMERAL=1", 1},
		{"myoung34 with a registration token", sim.PlatformGitHub, "REPO_URL=$URL RUNNER_TOKEN=$REGISTRATION EPHEMERAL=1", 1},
		{"AVM for GitHub", sim.PlatformGitHub, "GH_RUNNER_URL=$URL GH_RUNNER_TOKEN=$PAT", 1},
		{"start.sh", sim.PlatformAzure, "AZP_URL=$URL AZP_TOKEN=$TOKEN ONEJOB_REPEAT=false", 1},
		{"start.sh, accepted", sim.PlatformAzure, "AZP_URL=$URL AZP_TOKEN=$TOKEN ONEJOB_REPEAT=false AGENT_ALLOW_RUNASROOT=1", 0},
		{"the tutorial for GitHub", sim.PlatformGitHub, "REPO_URL=$URL GITHUB_PAT=$TOKEN", -1},
		{"the legacy controller", sim.PlatformGitHub, "GITHUB_URL=$ORIGIN RUNNER_REPO=acme/widgets RUNNER_TOKEN=$REGISTRATION", -1},
		{"the runner's own", sim.PlatformGitHub, "ACTIONS_RUNNER_INPUT_URL=$URL ACTIONS_RUNNER_INPUT_PAT=$TOKEN", -1},
		{"the agent's own", sim.PlatformAzure, "VSTS_AGENT_INPUT_URL=$URL VSTS_AGENT_INPUT_TOKEN=$TOKEN", -1},
	} {
		fixture.RunSubtest(t, test.peer, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			spec := peerSpec(r, strings.Fields(test.env)...)
			spec.AsRoot = true
			if test.warnings < 0 {
				r.Run(spec).AssertStartFails(64, "would run as root")
				return
			}
			c, _ := r.RunJobWithLog(spec, `[ "$(id -u)" = 0 ]`)
			if got := fixture.GetWarnings(c); strings.Count(got, "\n")-strings.Count(got, "the pool's last agent")-strings.Count(got, "lasts an hour") != test.warnings || strings.Count(got, "jobs run as root") != test.warnings {
				t.Errorf("the warnings are %q", got)
			}
		})
	}
}

func TestReplicasWithOneHostNameEachWorkUnderTheirOwnName(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	for _, replica := range []*fixture.Fixture{r, r.NewSibling()} {
		_, log := replica.RunJobWithLog(peerSpec(replica, "REPO_URL=$URL", "ACCESS_TOKEN=$TOKEN", "RUNNER_WORKDIR_ROOT="+r.Agent.Home), "pwd")
		jobs := r.Service.Jobs()
		fixture.AssertContains(t, log, r.Agent.Home+"/"+jobs[len(jobs)-1].Agent+"/widgets")
	}
}

func TestUnsetConfigVarsKeepsTheSettingsFromTheJob(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	_, log := r.RunJobWithLog(peerSpec(r, "REPO_URL=$URL", "ACCESS_TOKEN=$TOKEN", "LABELS=gpu", "UNSET_CONFIG_VARS=true", "OTHER=kept"), "env")
	fixture.AssertContains(t, log, "OTHER=kept", ":/actions-runner\n")
	fixture.AssertNotContains(t, log, "REPO_URL=", "LABELS=", "UNSET_CONFIG_VARS=")
}

func TestTheLegacyControllersRuntimesGetTheirNameBack(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	fixture.Must(t, os.MkdirAll(r.Agent.Dir+"/externalstmp/node20", 0o755))
	r.RunJobWithLog(peerSpec(r, "GITHUB_URL=$ORIGIN", "RUNNER_REPO=acme/widgets", "RUNNER_TOKEN=$REGISTRATION"), "[ -d ../../../externals/node20 ]")
}

func TestTheLegacyControllersJobHooksAreNamedUnlessTheOperatorHasOthers(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	etc, own := r.Agent.Home+"/etc", r.WriteFile("completed.sh", "true\n")
	fixture.Must(t, os.MkdirAll(etc+"/arc/hooks", 0o755))
	for _, hook := range []string{"job-started.sh", "job-completed.sh"} {
		fixture.Must(t, os.WriteFile(etc+"/arc/hooks/"+hook, []byte("true\n"), 0o755))
	}
	spec := peerSpec(r, "GITHUB_URL=$ORIGIN", "RUNNER_REPO=acme/widgets", "RUNNER_TOKEN=$REGISTRATION", "ACTIONS_RUNNER_HOOK_JOB_COMPLETED="+own)
	spec.Mounts = append(spec.Mounts, harness.Bind(etc, "/etc"))
	_, log := r.RunJobWithLog(spec, "env")
	fixture.AssertContains(t, log, "ACTIONS_RUNNER_HOOK_JOB_STARTED=/etc/arc/hooks/job-started.sh\n", "ACTIONS_RUNNER_HOOK_JOB_COMPLETED="+own+"\n")
}

func TestBlueAgentsUsersAreToldOfItsIdleExit(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	for setting, want := range map[string]int{"OTHER=1": 1, "ONEJOB_IDLE_TIMEOUT=off": 0} {
		c := r.StartCheck("AZP_TEMPLATE_JOB=0", setting)
		c.AssertExit(0)
		if got := strings.Count(c.Output(), "exited after one idle minute"); got != want {
			t.Errorf("with %s, %d warnings", setting, got)
		}
	}
}

func TestTheControllersServerCertificateIsTrustedWithoutSudo(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{TLS: true})
	r.WriteScript("sudo", "exit 127")
	jit, _ := r.GitHub().GenerateJITConfig("arc-1")
	spec := r.NewSpec(fixture.ReplaceServiceEnv(r.PrependHomeToPath(), "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit, "RUNNER_UPDATE_CA_CERTS=1",
		"NODE_EXTRA_CA_CERTS="+r.WriteFile("ca.crt", string(sim.CAPEM())))...)
	c, log := r.RunJobWithLog(spec, `cat "$GIT_SSL_CAINFO"`)
	fixture.AssertContains(t, log, strings.Split(string(sim.CAPEM()), "\n")...)
	if got := fixture.GetWarnings(c); got != "" {
		t.Errorf("the warnings are %q", got)
	}
}

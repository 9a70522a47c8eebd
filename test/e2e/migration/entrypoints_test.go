package migration

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// peerSpec has no ONEJOB_ variable but those by which the rig watches. It expands the $NAMES in env.
func peerSpec(r *fixture.Fixture, env ...string) harness.Spec {
	address, err := url.Parse(r.Service.URL())
	fixture.Must(r.T, err)
	all := fixture.ReplaceServiceEnv("ONEJOB_AGENT_DIR")
	for _, entry := range env {
		all = append(all, os.Expand(entry, func(name string) string {
			switch name {
			case "REGISTRATION":
				r.RequireFakeAgent()
				return r.GitHub().IssueRegistrationToken()
			case "KEY":
				return strings.ReplaceAll(string(sim.AppKeyPEM()), "\n", `\n`)
			case "TOKENFILE":
				return r.WriteSecret("token", r.Service.Token()+"\n")
			case "PAT":
				return r.Service.IssueToken(sim.TokenSpec{Value: "ghp_dummy"})
			case "AUTHORITY":
				return r.Azure().AuthorityURL()
			case "METADATA":
				return r.Azure().MetadataURL()
			case "CA":
				return r.WriteFile("ca.pem", string(sim.CAPEM()))
			}
			return map[string]string{
				"URL": r.Service.URL(), "ORIGIN": "http://" + address.Host, "TOKEN": r.Service.Token(), "DIR": r.Agent.Dir, "HOME": r.Agent.Home,
			}[name]
		}))
	}
	return r.NewSpec(all...)
}

func TestEachPeersSetUpWorksUnchanged(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		peer, platform string
		scope          sim.Scope
		env, args      string
		// name is a pattern; marks are labels or capabilities.
		name, pool, marks string
	}{
		{peer: "start.sh", platform: sim.PlatformAzure, env: "AZP_URL=$URL AZP_TOKEN=$TOKEN AZP_POOL=Linux AZP_AGENT_NAME=docker-agent TARGETARCH=linux-x64",
			args: "--once", name: "^docker-agent$", pool: "Linux"},
		{peer: "start.sh with a file, which wins", platform: sim.PlatformAzure, env: "AZP_URL=$URL/ AZP_TOKEN=stale AZP_TOKEN_FILE=$TOKENFILE AZP_WORK=$HOME/w"},
		{peer: "start.sh with a service principal", platform: sim.PlatformAzure,
			env: "AZP_URL=$URL AZP_TOKEN=stale AZURE_AUTHORITY_HOST=$AUTHORITY SSL_CERT_FILE=$CA AZP_CLIENTID=" + sim.EntraClientID +
				" AZP_CLIENTSECRET=" + sim.EntraClientSecret + " AZP_TENANTID=" + sim.EntraTenantID},
		{peer: "tutorial for Azure", platform: sim.PlatformAzure, env: "AZP_URL=$URL AZP_TOKEN=$TOKEN AZP_POOL=linux", pool: "Linux"},
		{peer: "AVM for Azure", platform: sim.PlatformAzure, name: "^aca-[0-9a-f]{8}$",
			env: "AZP_URL=$URL AZP_AGENT_NAME_PREFIX=aca IDENTITY_ENDPOINT=$METADATA/msi/token IDENTITY_HEADER=" + sim.IdentityHeader + " USRMI_ID=" + sim.EntraClientID},
		{peer: "blue-agent", platform: sim.PlatformAzure, pool: "Linux", name: "^blue-0$", marks: "flavor_bookworm",
			env: "AZP_URL=$URL AZP_TOKEN=$TOKEN AZP_POOL=Linux AZP_AGENT_NAME=blue-0 AZP_HOME=$DIR AZP_WORK=$HOME/azp-work AZP_TEMPLATE_JOB=0 " +
				"AZP_CUSTOM_CERT_PEM=$HOME AGENT_DIAGLOGPATH=$HOME/logs VSO_AGENT_IGNORE=AZP_TOKEN AGENT_ALLOW_RUNASROOT=1 flavor_bookworm="},
		{peer: "tutorial for GitHub", platform: sim.PlatformGitHub, marks: "self-hosted Linux",
			env: "GITHUB_PAT=$TOKEN GH_URL=$URL REGISTRATION_TOKEN_API_URL=$ORIGIN/api/v3/repos/acme/widgets/actions/runners/registration-token"},
		{peer: "AVM for GitHub", platform: sim.PlatformGitHub, scope: sim.Organization, name: "^aci$", pool: "Linux",
			env: "GH_RUNNER_URL=$URL GH_RUNNER_TOKEN=$PAT GH_RUNNER_NAME=aci GH_RUNNER_GROUP=Linux"},
		{peer: "AVM for GitHub with an App", platform: sim.PlatformGitHub, env: "GH_RUNNER_URL=$URL GH_RUNNER_APP_ID=" + sim.AppID + " GH_RUNNER_APP_PRIVATE_KEY=$KEY"},
		{peer: "myoung34", platform: sim.PlatformGitHub, env: "REPO_URL=$URL ACCESS_TOKEN=$TOKEN EPHEMERAL=1", args: "./bin/Runner.Listener run --startuptype service",
			name: "^github-runner-[0-9a-f]{8}$", marks: "default self-hosted"},
		{peer: "myoung34 for an organisation", platform: sim.PlatformGitHub, scope: sim.Organization, name: "^foo-", pool: "Linux", marks: "gpu big",
			env: "RUNNER_SCOPE=org ORG_NAME=acme GITHUB_HOST=$ORIGIN APP_ID=" + sim.AppID + " APP_PRIVATE_KEY=$KEY RUNNER_NAME_PREFIX=foo RUNNER_GROUP=Linux LABELS=gpu,big EPHEMERAL=1"},
		{peer: "myoung34 for an enterprise", platform: sim.PlatformGitHub, scope: sim.Enterprise,
			env: "RUNNER_SCOPE=enterprise ENTERPRISE_NAME=acme GITHUB_HOST=$ORIGIN ACCESS_TOKEN=$TOKEN EPHEMERAL=1"},
		{peer: "myoung34 with a registration token", platform: sim.PlatformGitHub, env: "REPO_URL=$URL RUNNER_TOKEN=$REGISTRATION RUNNER_NAME=foo EPHEMERAL=1", name: "^foo$"},
		{peer: "the legacy controller", platform: sim.PlatformGitHub, name: "^legacy$",
			env: "GITHUB_URL=$ORIGIN/ RUNNER_REPO=acme/widgets RUNNER_NAME=legacy RUNNER_TOKEN=$REGISTRATION RUNNER_EPHEMERAL=true"},
	} {
		fixture.RunSubtest(t, test.peer, test.platform, sim.Options{Scope: test.scope}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.AddPool("Linux")
			spec := peerSpec(r, strings.Fields(test.env)...)
			spec = spec.WithArgs(strings.Fields(test.args)...)
			c, _ := r.RunJobWithLog(spec, "true")
			record := r.FindJobAgent()
			if !regexp.MustCompile(test.name).MatchString(record.Name) || test.pool != "" && record.Pool != test.pool {
				t.Errorf("registered %q in %q", record.Name, record.Pool)
			}
			for _, mark := range append(strings.Fields(test.marks), sim.Marker) {
				if !record.HasMarker(mark) {
					t.Errorf("the registration lacks %s", mark)
				}
			}
			fixture.AssertNotContains(t, fixture.GetWarnings(c), "not supported", "not applied", "not used", "ignored: it applies to", "is interpreted as")
		})
	}
}

func TestAScaleSetsVariablesGetTheirDockerWaitAndCARefresh(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.WriteSystemScript("update-ca-certificates", `echo "certificates as uid $(id -u)" >>`+r.WriteFile("done", ""))
	r.WriteScript("update-ca-certificates", `echo "an executable that a job can replace" >>"$HOME/done"`)
	r.WriteScript("docker", `echo docker >>"$HOME/done"; [ "$(grep -c docker "$HOME/done")" = 3 ]`)
	jit, _ := r.GitHub().GenerateJITConfig("arc-1")
	spec := peerSpec(r, r.PrependHomeToPath(), "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit, "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1", "RUNNER_MANUALLY_TRAP_SIG=1",
		"ONEJOB_DOCKER_WAIT", "RUNNER_WAIT_FOR_DOCKER_IN_SECONDS=120", "DOCKER_HOST=unix://$HOME/docker.sock", "RUNNER_UPDATE_CA_CERTS=1", "ACTIONS_RUNNER_POD_NAME=pod-1")
	spec = r.WithSudo(spec.WithArgs("/home/runner/run.sh"))
	_, log := r.RunJobWithLog(spec, `echo $(cat "$HOME/done") "$ACTIONS_RUNNER_POD_NAME"`)
	fixture.AssertContains(t, log, "certificates as uid 0 docker docker docker pod-1")
}

func TestThePeersPlaceholdersAreKept(t *testing.T) {
	t.Parallel()
	for variable, name := range map[string]string{"AZP_PLACEHOLDER=1": "first", "AZP_TEMPLATE_JOB=1": "first-template"} {
		fixture.RunSubtest(t, variable, sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			for range 2 {
				r.Run(peerSpec(r, "AZP_URL=$URL", "AZP_TOKEN=$TOKEN", "AZP_AGENT_NAME=first", variable)).AssertExit(0)
				r.AssertPool(name)
			}
			if record := r.Service.Records()[0]; !record.HasMarker(sim.PlaceholderMarker) || record.HasMarker(sim.Marker) || record.Sessions != 0 {
				t.Errorf("the placeholder is %+v", record)
			}
		})
	}
}

func TestWhatIsNotHonouredGetsAWarningAndTheJobStillRuns(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	c, _ := r.RunJobWithLog(peerSpec(r, "REPO_URL=$URL", "ACCESS_TOKEN=$TOKEN", "DISABLE_AUTOMATIC_DEREGISTRATION=true", "START_DOCKER_SERVICE=true",
		"CONFIGURED_ACTIONS_RUNNER_FILES_DIR=/saved", "NO_DEFAULT_LABELS=false"), "true")
	fixture.AssertContains(t, fixture.GetWarnings(c),
		"EPHEMERAL is not set, so the previous entrypoint ran jobs continuously, but onejob exits after one job",
		"DISABLE_AUTOMATIC_DEREGISTRATION: not supported: the runner is always removed",
		"START_DOCKER_SERVICE: not applied", "CONFIGURED_ACTIONS_RUNNER_FILES_DIR: not supported", `NO_DEFAULT_LABELS: "false" is interpreted as true`)
	if r.FindJobAgent().HasMarker("self-hosted") {
		t.Error("NO_DEFAULT_LABELS was not read as its own entrypoint reads it")
	}
}

func TestAnImageWithNoAgentDownloadsOneAsStartShDoes(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	agent, err := harness.BuildPackage(sim.PlatformAzure)
	fixture.Must(t, err)
	r.Service.PublishPackage(agent)
	fixture.Must(t, os.RemoveAll(filepath.Join(r.Agent.Dir, "bin")))
	r.RunJobWithLog(peerSpec(r, "AZP_URL=$URL", "AZP_TOKEN=$TOKEN", "AZP_HOME=$DIR"), "true")
}

func TestAPoolIsFoundWhateverItsCaseSpacingAndAccents(t *testing.T) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		fixture.RunSubtest(t, platform, platform, sim.Options{Scope: sim.Organization}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.AddPool("Équipe R&D")
			r.RunJobWithLog(r.NewSpec("ONEJOB_POOL=\"e\u0301quipe  r&d\""), "true")
			if pool := r.FindJobAgent().Pool; pool != "Équipe R&D" {
				t.Errorf("registered in %q", pool)
			}
		})
	}
}

func TestAServersURLMayGoOnIntoAProject(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{Collection: true})
	r.RunJobWithLog(r.NewSpec("ONEJOB_URL="+r.Service.URL()+"/My%20Project/_settings/agentqueues?queueId=3"), "true")
}

package compat_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// This file has the variables that stand for no setting, so that check does not list them.

func TestWhatAJobAndThePoolSeeOfTheEnvironment(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent() // a real runner stamps each line of the log
		given := map[string][]string{
			sim.PlatformGitHub: {"ACCESS_TOKEN", "GITHUB_PAT", "GH_RUNNER_TOKEN", "RUNNER_TOKEN", "MINE"},
			sim.PlatformAzure: {
				"AZP_TOKEN", "AZP_CLIENTSECRET", "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD",
				"IDENTITY_HEADER", "MSI_SECRET", "VSTS_HTTP_PROXY_PASSWORD", "MINE", "IGNORED",
			},
		}[r.Service.Platform()]
		env := []string{"ONEJOB_CA_FILE=" + r.WriteFile("ca.pem", string(sim.CAPEM())), "VSO_AGENT_IGNORE=IGNORED", harness.AllowPlainHTTP}
		for _, name := range given {
			env = append(env, name+"=the-value-of-"+strings.ToLower(name)+".")
		}
		r.RunJob(r.NewSpec(env...), "echo; env")
		job, seen := r.Service.Jobs()[0], observations{}
		record, _ := r.Service.FindRecord(job.AgentID)
		for _, name := range append(given, "ONEJOB_TOKEN") {
			seen[name] = fmt.Sprintf("in the job %t, in the pool %t", strings.Contains(job.Log, "\n"+name+"="), record.HasMarker(name))
		}
		for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"} {
			seen[name] = fmt.Sprintf("in the job %t", strings.Contains(job.Log, "\n"+name+"="))
		}
		assertMatchesRecording(t, "job-"+r.Service.Platform(), seen)
	})
}

func TestEntraAndRootVariables(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	seen, trust := observations{}, "ONEJOB_CA_FILE="+r.WriteFile("ca.pem", string(sim.CAPEM()))
	for name, env := range map[string][]string{
		"AZURE_AUTHORITY_HOST":              r.Azure().ServicePrincipalEnv(),
		"AZURE_FEDERATED_TOKEN_FILE":        r.Azure().WorkloadIdentityEnv(r.WriteFile("assertion", sim.EntraAssertion)),
		"IDENTITY_ENDPOINT":                 r.Azure().ContainerAppsEnv(),
		"AZURE_POD_IDENTITY_AUTHORITY_HOST": {"ONEJOB_MANAGED_IDENTITY=true", "AZURE_POD_IDENTITY_AUTHORITY_HOST=" + r.Azure().MetadataURL()},
	} {
		code, _ := runCommand(r, append(env, "ONEJOB_TOKEN", trust), "check")
		seen["check, signed in through "+name] = strconv.Itoa(code)
	}
	for variable, r := range map[string]*fixture.Fixture{"AGENT_ALLOW_RUNASROOT": r, "RUNNER_ALLOW_RUNASROOT": fixture.New(t, sim.PlatformGitHub, sim.Options{})} {
		spec := r.NewSpec(variable + "=1").WithArgs("check")
		spec.AsRoot = true
		seen["check, as root with "+variable] = strconv.Itoa(r.Run(spec).WaitForExit().Code)
	}
	assertMatchesRecording(t, "entra-and-root", seen)
}

func TestProxyVariables(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		var asked atomic.Value
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			request.Header.Set("Authorization", request.Header.Get("Proxy-Authorization"))
			user, password, _ := request.BasicAuth()
			asked.Store(fmt.Sprintf("through the proxy, as %q", user+":"+password))
			w.WriteHeader(http.StatusProxyAuthRequired)
		}))
		defer proxy.Close()
		cases := []string{"https_proxy=PROXY", "HTTPS_PROXY=PROXY", "https_proxy=PROXY no_proxy=ci.test", "https_proxy=PROXY NO_PROXY=ci.test"}
		if !r.IsGitHub() {
			cases = append(cases, "http_proxy=PROXY", "VSTS_HTTP_PROXY=PROXY VSTS_HTTP_PROXY_USERNAME=u VSTS_HTTP_PROXY_PASSWORD=p",
				"VSTS_AGENT_INPUT_PROXYURL=PROXY VSTS_AGENT_INPUT_PROXYUSERNAME=u VSTS_AGENT_INPUT_PROXYPASSWORD=p")
		}
		seen := observations{}
		for _, env := range cases {
			asked.Store("direct")
			// The name resolves nowhere, and these tests have no network.
			runCommand(r, append(strings.Fields(strings.ReplaceAll(env, "=PROXY", "="+proxy.URL)), "ONEJOB_URL=https://ci.test/acme/widgets"), "check")
			seen[env] = asked.Load().(string)
		}
		assertMatchesRecording(t, "proxy-"+r.Service.Platform(), seen)
	})
}

func TestVariablesThatSwitchOffSelfUpdates(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	seen := observations{}
	for _, env := range []string{"NONE=", "DISABLE_AUTO_UPDATE=1", "RUNNER_REPO=acme/widgets DISABLE_RUNNER_UPDATE=true"} {
		container := r.NewSibling()
		container.RunJob(container.NewSpec(append(strings.Fields(env), "ONEJOB_TOKEN", "RUNNER_TOKEN="+r.GitHub().IssueRegistrationToken())...), "true")
		seen[env+": --disableupdate"] = strconv.FormatBool(slices.Contains(container.Agent.ReadLaunches("configure")[0].Args, "--disableupdate"))
	}
	assertMatchesRecording(t, "self-update", seen)
}

func TestVariablesThatAreOnlyToleratedStopNoJob(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RunJob(r.NewSpec("DISABLE_AUTOMATIC_DEREGISTRATION=true", "START_DOCKER_SERVICE=true", "DEBUG_ONLY=true", "UNSET_CONFIG_VARS=true",
		"CONFIGURED_ACTIONS_RUNNER_FILES_DIR=/saved", "GH_RUNNER_MODE=persistent", "RUNNER_REPO=acme/widgets", "EPHEMERAL=1", "RUNNER_EPHEMERAL=false",
		"RUNNER_GRACEFUL_STOP_TIMEOUT=15", "RUNNER_STATUS_UPDATE_HOOK=true", "STARTUP_DELAY_IN_SECONDS=1"), "true")
}

package deploy

import (
	"fmt"
	"slices"
	"testing"
)

func TestScalingSuitsKEDAsVersion(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ version, azureStrategy, inFlight, etags string }{
		{"2.19.0", "null", "null", "false"},
		{"2.20", "accurate", "null", "false"},
		{"2.20.1", "accurate", "null", "false"},
		{"v2.20.2-5", "accurate", "null", "false"},
		{"2.21.0", "accurate", `"false"`, "false"},
		{"2.21.1", "null", "null", "true"},
		{"2.100.0", "null", "null", "true"},
	} {
		t.Run(test.version, func(t *testing.T) {
			version := fmt.Sprintf("keda: {version: %q}", test.version)
			wantFields(t, render(t, onAzure, version).scaling(),
				fmt.Sprintf("{scalingStrategy.strategy: %s, triggers.0.metadata.scaleOnInFlight: %s}", test.azureStrategy, test.inFlight))
			wantFields(t, render(t, onGitHub, version).scaling(),
				fmt.Sprintf("{scalingStrategy: null, triggers.0.metadata.enableEtags: %q}", test.etags))
		})
	}
	wantFields(t, render(t, onGitHub).trigger(), `enableEtags: "false"`)
}

func TestQueueCheckBudgetsForFullPolls(t *testing.T) {
	t.Parallel()
	for values, expected := range map[string]string{
		`{version: "2.21.0"}`:                                 "--every=30s",
		`{version: "2.21.1"}`:                                 "--every=600s",
		`{version: "2.21.1", pollingInterval: 900}`:           "--every=900s",
		`{version: "2.21.1", metadata: {enableEtags: false}}`: "--every=30s",
	} {
		args := render(t, onGitHub, "keda: "+values)["Job/fleet-queue"].at("spec.template.spec.containers.0.args").list()
		if !slices.Contains(args, node{expected}) {
			t.Errorf("with keda: %s, the arguments are %v, want %s", values, args, expected)
		}
	}
}

func TestKEDAGetsTheURLInItsExactForm(t *testing.T) {
	t.Parallel()
	const hosted = `githubApiURL: "https://api.github.com", `
	for _, test := range []struct{ platform, given, exact, trigger string }{
		{"", " https://www.GitHub.com:443/my-org/ ", "https://github.com/my-org", hosted + "runnerScope: org, owner: my-org, repos: null"},
		{"", "github.com/organizations/my-org/settings/actions", "https://github.com/my-org", hosted + "runnerScope: org, owner: my-org"},
		{"", "git@github.com:me/app.git", "https://github.com/me/app", hosted + "runnerScope: repo, owner: me, repos: app"},
		{"", "https://me:password@github.com/me/app/actions?query=x#y", "https://github.com/me/app", hosted + "repos: app"},
		{"", "https://ours.ghe.com/my-org", "https://ours.ghe.com/my-org", `githubApiURL: "https://api.ours.ghe.com"`},
		{"github", "http://git:8080/api/v3/repos/me/app", "http://git:8080/me/app", `githubApiURL: "http://git:8080/api/v3", repos: app`},
		{"", "https://dev.azure.com/my-org/", "https://dev.azure.com/my-org", ""},
		{"", "https://me@dev.azure.com/my-org/My%20Project/_git/app", "https://dev.azure.com/my-org", ""},
		{"", "my-org.visualstudio.com/DefaultCollection", "https://dev.azure.com/my-org", ""},
		{"azure", "https://devops.example/tfs/Our%20Code/project", "https://devops.example/tfs/Our%20Code", ""},
		{"azure", "https://devops/Main/_settings/agentpools", "https://devops/Main", ""},
	} {
		t.Run(test.given, func(t *testing.T) {
			objects := render(t, onAzure, fmt.Sprintf("{platform: %q, url: %q}", test.platform, test.given))
			wantSame(t, "ONEJOB_URL", setting(objects.agent(), "ONEJOB_URL"), node{test.exact})
			if test.trigger == "" {
				test.trigger = fmt.Sprintf("organizationURL: %q", test.exact)
			}
			wantFields(t, objects.trigger(), "{"+test.trigger+"}")
		})
	}
}

func TestKEDACountsTheJobsThatTheAgentsCanRun(t *testing.T) {
	t.Parallel()
	arm := render(t, onGitHub, `{arch: arm64, github: {labels: [" gpu", big]}, keda: {repositories: [my-org/app, site]}}`)
	wantFields(t, arm.trigger(), `{labels: "self-hosted,linux,arm64,gpu,big,onejob", noDefaultLabels: "true", repos: "app,site"}`)
	wantFields(t, variables(arm.agent()), `ONEJOB_LABELS: "gpu,big"`)
	wantFields(t, arm.pod(), `spec.nodeSelector: {kubernetes.io/arch: arm64, kubernetes.io/os: linux}`)

	bare := render(t, onGitHub, `github: {defaultLabels: false, labels: [gpu]}`)
	wantFields(t, bare.trigger(), `labels: "gpu,onejob"`)
	wantFields(t, variables(bare.agent()), `ONEJOB_DEFAULT_LABELS: "false"`)

	azure := render(t, onAzure, `{pool: 1234567, azure: {capabilities: {java: "21"}}}`)
	placeholder := azure.placeholder().at("containers.0")
	wantPlaceholderOf(t, azure.agent(), placeholder, azure.scaling().at("triggers.0"))
	wantFields(t, variables(placeholder), `{java: "21", ONEJOB_POOL: "1234567"}`)
	wantFields(t, azure.trigger(), `poolName: "1234567"`)
	// For the jobs that Azure says any agent can run, and so matches with none.
	wantFields(t, azure.scaling().at("triggers.1.metadata"), `{poolName: "1234567", parent: null, demands: "Agent.Version,java,java -equals 21"}`)

	wantFields(t, render(t, onAzure, `keda: {demands: [java, " gpu -equals a100"]}`).trigger(), `{demands: "java,gpu -equals a100", parent: null}`)
}

func TestKEDAGetsItsOwnCredentialOrTheAgents(t *testing.T) {
	t.Parallel()
	const auth = "TriggerAuthentication/fleet"
	shared := render(t, onGitHub, `auth: {existingSecretKey: key.pem, app: {id: 1234567, installationId: 87654321}}`)
	wantFields(t, shared[auth], `spec.secretTargetRef: [{parameter: appKey, name: credential, key: key.pem}]`)
	wantFields(t, shared.trigger(), `{applicationID: "1234567", installationID: "87654321"}`)
	wantFields(t, variables(shared.agent()), `{ONEJOB_APP_ID: "1234567", ONEJOB_APP_KEY.secretKeyRef: {name: credential, key: key.pem}}`)

	apart := render(t, onGitHub, `{auth: {app: {id: Iv1.client}}, keda: {auth: {token: "reader\n"}}}`)
	wantFields(t, apart[auth], `spec.secretTargetRef: [{parameter: personalAccessToken, name: fleet-keda, key: token}]`)
	wantFields(t, apart["Secret/fleet-keda"], `data.token: cmVhZGVy`)
	wantFields(t, apart.trigger(), `applicationID: null`)
	wantFields(t, variables(apart["Job/fleet-queue"].at("spec.template.spec.containers.0")), `{ONEJOB_APP_ID: null, ONEJOB_TOKEN.secretKeyRef.name: fleet-keda-hook}`)
	wantFields(t, variables(apart.agent()), `{ONEJOB_TOKEN: null, ONEJOB_APP_KEY.secretKeyRef.name: credential}`)

	identity := render(t, onAzure, `keda: {auth: {workloadIdentity: {tenantId: tenant, clientId: reader}}}`)
	wantFields(t, identity[auth], `spec: {podIdentity: {provider: azure-workload, identityId: reader, identityTenantId: tenant}}`)
	wantFields(t, variables(identity.agent()), `AZURE_CLIENT_ID: null`)
}

func wantPlaceholderOf(t *testing.T, agent, placeholder, trigger node) {
	t.Helper()
	wantSame(t, "ONEJOB_PLACEHOLDER", setting(placeholder, "ONEJOB_PLACEHOLDER"), node{"true"})
	wantSame(t, "the placeholder's image", placeholder.at("image"), agent.at("image"))
	wantSame(t, "the trigger's parent", trigger.at("metadata.parent"), setting(placeholder, "ONEJOB_NAME"))
}

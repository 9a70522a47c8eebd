package deploy

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	chart = repository + "/charts/onejob"

	onGitHub = `{url: "https://github.com/my-org", image: "onejob-github:1", auth: {existingSecret: credential}}`
	onAzure  = `{url: "https://dev.azure.com/my-org", image: "onejob-azure:1", auth: {existingSecret: credential}, keda: {version: "2.20.2"}}`
)

// template runs "helm template" for the release ci/fleet. Each of the values is a file's text; a later one wins.
func template(t *testing.T, values ...string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	command := exec.CommandContext(t.Context(), requireTool(t, "helm"), "template", "fleet", chart, "--namespace=ci")
	for i, text := range values {
		file := filepath.Join(dir, fmt.Sprint(i, ".yaml"))
		must(t, os.WriteFile(file, []byte(text), 0o600))
		command.Args = append(command.Args, "--values="+file)
	}
	command.Env = []string{"HOME=" + dir}
	output, err := command.CombinedOutput()
	return string(output), err
}

// rendered is the chart's objects, each under KIND/NAME.
type rendered map[string]node

func render(t *testing.T, values ...string) rendered {
	t.Helper()
	output, err := template(t, values...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	objects := rendered{}
	for _, manifest := range parse(t, output) {
		if manifest.value != nil {
			objects[manifest.at("kind").String()+"/"+manifest.at("metadata.name").String()] = manifest
		}
	}
	return objects
}

func (r rendered) scaling() node { return r["ScaledJob/fleet"].at("spec") }
func (r rendered) trigger() node { return r.scaling().at("triggers.0.metadata") }
func (r rendered) pod() node     { return r.scaling().at("jobTargetRef.template") }
func (r rendered) agent() node   { return r.pod().at("spec.containers.0") }
func (r rendered) sweeper() node { return r["Deployment/fleet-sweeper"].at("spec.template.spec") }

// placeholder is the pod of the Job whose name ends in a checksum.
func (r rendered) placeholder() node {
	for name, manifest := range r {
		if strings.HasPrefix(name, "Job/fleet-placeholder-") {
			return manifest.at("spec.template.spec")
		}
	}
	return node{}
}

// wantFields checks those fields of a node that want, a YAML map from paths to values, has. Null means absent.
func wantFields(t *testing.T, got node, want string) {
	t.Helper()
	for path, value := range parse(t, want)[0].value.(object) {
		gotJSON, err := json.Marshal(got.at(path).value)
		must(t, err)
		wantJSON, err := json.Marshal(value)
		must(t, err)
		if string(gotJSON) != string(wantJSON) {
			t.Errorf("%s is %s, want %s", path, gotJSON, wantJSON)
		}
	}
}

// variables is a container's env as a map, from each name to its value or its source.
func variables(container node) node {
	all := object{}
	for _, variable := range container.at("env").list() {
		name := variable.at("name").String()
		if all[name] = variable.at("value").value; all[name] == nil {
			all[name] = variable.at("valueFrom").value
		}
	}
	return node{all}
}

func TestOneValueSetsTheGracePeriodAndTheStopBudget(t *testing.T) {
	t.Parallel()
	for duration, seconds := range map[string]int{"90s": 90, "1h08m09s": 4089, "300h": 1080000} {
		objects := render(t, onGitHub, "stopTimeout: "+duration)
		wantFields(t, objects.pod(), fmt.Sprintf("spec.terminationGracePeriodSeconds: %d", seconds))
		wantFields(t, variables(objects.agent()), fmt.Sprintf("ONEJOB_STOP_TIMEOUT: %ds", seconds))
	}
}

func TestJobsSurviveUpgradesDrainsAndAutoscalers(t *testing.T) {
	t.Parallel()
	objects := render(t, onAzure)
	wantFields(t, objects.scaling(), `{rollout.strategy: gradual, minReplicaCount: 0, jobTargetRef.podReplacementPolicy: Failed}`)
	wantFields(t, objects.pod(), `metadata.annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false", karpenter.sh/do-not-disrupt: "true"}`)
	wantFields(t, variables(objects.agent()), `{ONEJOB_IDLE_TIMEOUT: 300s, ONEJOB_JOB_TIMEOUT: 21600s}`)
}

func TestValuesStayText(t *testing.T) {
	t.Parallel()
	const text = `a: "b" \ #{{ .Release.Name }} $(ONEJOB_TOKEN) é` + "\n---\nkind: 010"
	quoted, err := json.Marshal(text)
	must(t, err)
	objects := render(t, onAzure, strings.ReplaceAll(`{pool: TEXT, image: TEXT, priorityClassName: TEXT, podAnnotations: {note: TEXT},
		auth: {existingSecret: TEXT}, azure: {capabilities: {tool: TEXT}}, docker: {enabled: true, args: [TEXT]}}`, "TEXT", string(quoted)))
	for what, got := range map[string]node{
		"KEDA's pool": objects.trigger().at("poolName"), "the image": objects.agent().at("image"),
		"the priority class": objects.pod().at("spec.priorityClassName"), "the annotation": objects.pod().at("metadata.annotations.note"),
		"KEDA's secret": objects["TriggerAuthentication/fleet"].at("spec.secretTargetRef.0.name"),
	} {
		wantSame(t, what, got, node{text})
	}
	for what, got := range map[string]node{
		"ONEJOB_POOL": setting(objects.agent(), "ONEJOB_POOL"), "the capability": setting(objects.agent(), "tool"),
		"dockerd's argument": named(objects.pod().at("spec.initContainers").list(), "docker").at("args.4"),
	} {
		wantSame(t, what+", which Kubernetes expands,", got, node{strings.ReplaceAll(text, "$", "$$")})
	}
}

func TestNumbersAndBooleansBecomeText(t *testing.T) {
	t.Parallel()
	azure := render(t, onAzure, `{azure: {capabilities: {java: 21, python: 3.11, ruby: "3.1", build: 20261231, retries: 0, gpu: false}},
		keda: {metadata: {targetPipelinesQueueLength: 1}}, env: [{name: CI, value: true}],
		nodeSelector: {cores: 8}, podLabels: {tier: 1}, podAnnotations: {scrape: true}}`)
	wantFields(t, variables(azure.agent()), `{java: "21", python: "3.11", ruby: "3.1", build: "20261231", retries: "0", gpu: "false", CI: "true"}`)
	wantFields(t, azure.trigger(), `targetPipelinesQueueLength: "1"`)
	wantFields(t, azure.pod(), `{spec.nodeSelector.cores: "8", metadata.labels.tier: "1", metadata.annotations.scrape: "true"}`)

	github := render(t, onGitHub, `{github: {labels: [2204], defaultLabels: false}, keda: {repositories: [2048]}}`)
	wantFields(t, github.trigger(), `{labels: "2204,onejob", repos: "2048"}`)
}

func TestSingleLabelWithSpaceEndsInComma(t *testing.T) {
	for labels, expected := range map[string]string{`[big box]`: "big box,", `[big box, gpu]`: "big box,gpu", `[gpu]`: "gpu"} {
		objects := render(t, onGitHub, `github: {labels: `+labels+`}`)
		wantFields(t, variables(objects.agent()), fmt.Sprintf("ONEJOB_LABELS: %q", expected))
	}
}

func TestTheEngineSeesTheToolCacheWhereTheAgentDoes(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`{}`:                           `{name: onejob-tools, mountPath: /opt/hostedtoolcache}`,
		`docker: {toolCache: /cache/}`: `{name: onejob-tools, mountPath: /cache}`,
		`volumeMounts: [{name: ours, mountPath: /opt/hostedtoolcache/}]`: `{name: ours, mountPath: /opt/hostedtoolcache/}`,
		`volumeMounts: [{name: ours, mountPath: /opt}]`:                  `{name: ours, mountPath: /opt}`,
	} {
		objects := render(t, onGitHub, `docker: {enabled: true}`, values)
		wantFields(t, objects.agent(), "{volumeMounts.2: "+want+", volumeMounts.3: null}")
		wantFields(t, named(objects.pod().at("spec.initContainers").list(), "docker"), "{volumeMounts.4: "+want+", volumeMounts.5: null}")
	}
}

func TestOnlyAgentsWithoutKEDARepeatAndEnvCanSayOtherwise(t *testing.T) {
	t.Parallel()
	const standing = `keda: {enabled: false}`
	for values, want := range map[string]string{`{}`: `"true"`, `env: [{name: ONEJOB_REPEAT, value: false}]`: `"false"`} {
		wantFields(t, variables(render(t, onAzure, standing, values)["Deployment/fleet"].at("spec.template.spec.containers.0")), "ONEJOB_REPEAT: "+want)
	}
	wantFields(t, variables(render(t, onAzure, standing).placeholder().at("containers.0")), "ONEJOB_REPEAT: null")
	wantFields(t, variables(render(t, onAzure).agent()), "ONEJOB_REPEAT: null")
}

func TestANewTokenReplacesWarmAgentsUnlessTheyReadItFromAFile(t *testing.T) {
	t.Parallel()
	pod := func(auth string) string {
		objects := render(t, onGitHub, `{keda: {enabled: false}, auth: {existingSecret: "", `+auth+`}}`)
		return fmt.Sprint(objects["Deployment/fleet"].at("spec.template").value)
	}
	if pod("token: old") == pod("token: new") || pod("token: old, asFile: true") != pod("token: new, asFile: true") {
		t.Error("the pods' template must change with a token in a variable, and only then")
	}
}

func TestAgentsGetTheOperatorsPodFieldsAndTheSweeperStaysApart(t *testing.T) {
	t.Parallel()
	objects := render(t, onAzure, everyOption)
	wantFields(t, objects.pod().at("spec"), `{serviceAccountName: builds, priorityClassName: builds, tolerations.0.key: builds,
		nodeSelector.disk: ssd, initContainers.0.restartPolicy: Always, initContainers.1.name: warm-up, initContainers.1.restartPolicy: null}`)
	wantFields(t, variables(objects.agent()), `{ONEJOB_CA_FILE: /etc/onejob/ca, no_proxy: ".internal,localhost",
		http_proxy.secretKeyRef.name: proxy, https_proxy.secretKeyRef.name: proxy, VSO_AGENT_IGNORE: "http_proxy,https_proxy"}`)
	wantFields(t, objects.sweeper(), `{serviceAccountName: builds, tolerations: null, nodeSelector.disk: null, initContainers: null}`)
	wantFields(t, variables(objects.sweeper().at("containers.0")), `{ONEJOB_CA_FILE: /etc/onejob/ca, https_proxy.secretKeyRef.name: proxy, ONEJOB_LOG_FORMAT: json}`)
}

// A proxy in a sidecar, or certificates on a volume, can be the only way to the service.
func TestTheChecksReachTheServiceAsAnAgentDoes(t *testing.T) {
	t.Parallel()
	objects := render(t, onGitHub, everyOption)
	for _, hook := range []string{"Job/fleet-check", "Job/fleet-queue"} {
		wantFields(t, objects[hook].at("spec.template.spec"), `{initContainers.0.name: cache, initContainers.1.name: warm-up,
			volumes.1.name: cache, containers.0.volumeMounts.1.mountPath: /cache}`)
	}
	wantFields(t, objects["Job/fleet-queue"], `spec.template.spec.containers.0.args.0: check-queue`)
}

// Helm deletes a key that has no value, as when its lines are commented out.
func TestPodFieldsMayBeLeftBlank(t *testing.T) {
	t.Parallel()
	objects := render(t, onAzure, `{env: , envFrom: , resources: , volumes: , volumeMounts: , initContainers: , sidecars: , nodeSelector: ,
		tolerations: , affinity: , podLabels: , podAnnotations: , podSecurityContext: , securityContext: }`)
	wantFields(t, objects.pod().at("spec"), `{containers.0.name: agent, volumes: null, securityContext: null, containers.0.securityContext: null}`)
	wantFields(t, objects.sweeper(), `containers.0.securityContext: {readOnlyRootFilesystem: true}`)
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ base, values, want string }{
		{onGitHub, `stopTimout: 1h`, "stopTimout"},
		{onGitHub, `keda: {auth: {tokn: x}}`, "tokn"},
		{onGitHub, `resources: {limit: {}}`, "limit"},
		{onGitHub, `stopTimeout: 3600`, "stopTimeout"},
		{onGitHub, `idleTimeout: 0s`, "idleTimeout is zero"},
		{onGitHub, `github: {labels: ["a,b"]}`, "github/labels"},
		{onGitHub, `image: ""`, "image is not set"},
		{onGitHub, `image:`, "image is not set"},
		{onGitHub, `proxy:`, "missing property 'proxy'"},
		{onGitHub, `url:`, "url is not set"},
		{onGitHub, `env: [{name: PYTHON, value: 3.10}]`, "env/0/value"}, // YAML reads 3.1
		{onGitHub, `nodeSelector: {python: 3.10}`, "nodeSelector/python"},
		{onGitHub, `url: ""`, "url is not set"},
		{onGitHub, `url: my-org/my-repo`, "does not start with a host name"},
		{onGitHub, `url: github.com`, "url names no repository"},
		{onGitHub, `url: git.example/my-org`, "set it to github or azure"},
		{onGitHub, `url: github.com/enterprises/ours`, "keda.metadata.owner"},
		{onGitHub, `auth: {existingSecret: ""}`, "auth has 0 credentials"},
		{onGitHub, `auth: {token: x}`, "auth has 2 credentials"},
		{onGitHub, `auth: {app: {id: 1}}`, "KEDA needs auth.app.id and auth.app.installationId"},
		{onGitHub, `keda: {auth: {workloadIdentity: {clientId: x}}}`, "keda.auth.workloadIdentity is for Azure"},
		{onGitHub, `env: [{name: ONEJOB_STOP_TIMEOUT, value: 2h}]`, "ONEJOB_STOP_TIMEOUT, which the chart sets"},
		{onGitHub, `env: [{name: ONEJOB_LABELS, value: gpu}]`, "ONEJOB_LABELS, which the chart sets"},
		{onGitHub, `env: [{name: ONEJOB_NAME, value: ci}]`, "use ONEJOB_NAME_PREFIX"},
		{onAzure, `env: [{name: ONEJOB_POOL, value: Builds}]`, "ONEJOB_POOL, which the chart sets"},
		{onGitHub, `nodeSelector: {kubernetes.io/arch: arm64}`, "set arch instead"},
		{onGitHub, `proxy: {url: "http://me:password@proxy.example"}`, "proxy.existingSecret"},
		{onGitHub, `warmAgents: 21`, "keda.maxAgents"},
		{onGitHub, `monitoring: {alerts: true}`, "set monitoring.podMonitor"},
		{onAzure, `url: dev.azure.com/`, "url names no organisation"},
		{onAzure, `keda: {version: ""}`, "set keda.version"},
		{onAzure, `keda: {version: 2.20}`, "keda/version"}, // YAML reads 2.2
		{onAzure, `keda: {version: "2.16.1"}`, "2.17 or later"},
		{onAzure, `azure: {capabilities: {python: 3.10}}`, "how YAML reads 3.10; put it in quotes"},
		{onAzure, `github: {labels: [gpu]}`, "use azure.capabilities"},
	} {
		if output, err := template(t, test.base, test.values); err == nil || !strings.Contains(output, test.want) {
			t.Errorf("%s: got %v, want an error with %q\n%.500s", test.values, err, test.want, output)
		}
	}
}

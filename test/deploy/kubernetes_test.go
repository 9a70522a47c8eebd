package deploy

import (
	"strings"
	"testing"
)

// everyOption has all that a restricted namespace allows.
const everyOption = `
pool: Builds
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
ca: {existingConfigMap: ca}
proxy: {existingSecret: proxy, noProxy: [.internal, " localhost"]}
env: [{name: ONEJOB_LOG_FORMAT, value: json}]
envFrom: [{configMapRef: {name: tools}}]
volumes: [{name: cache, emptyDir: {}}]
volumeMounts: [{name: cache, mountPath: /cache}]
sidecars: [{name: cache, image: "cache:1", securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]
initContainers: [{name: warm-up, image: "cache:1", securityContext: *restricted}]
nodeSelector: {disk: ssd}
tolerations: [{key: builds, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]}}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}}]
priorityClassName: builds
podLabels: {team: tools}
serviceAccountName: builds
`

// fleets are releases that between them use each of the chart's templates, but for the Docker sidecar's.
func fleets(t *testing.T) map[string]rendered {
	return map[string]rendered{
		"github": render(t, onGitHub),
		"azure":  render(t, onAzure, everyOption),
		"warm":   render(t, onGitHub, `{keda: {enabled: false}, warmAgents: 2, auth: {existingSecret: "", token: token}, github: {labels: [gpu]}}`),
	}
}

// podSpecs gives every pod that the chart and the examples describe.
func podSpecs(t *testing.T) map[string]node {
	pods := map[string]node{"arc": example(t, "arc-values.yaml")[0].at("template.spec")}
	for fleet, objects := range fleets(t) {
		for name, manifest := range objects {
			for _, owner := range []string{"spec", "spec.jobTargetRef"} {
				if pod := manifest.at(owner + ".template.spec"); pod.value != nil {
					pods[fleet+" "+name] = pod
				}
			}
		}
	}
	return pods
}

func manifestOf(apiVersion, kind, name string, spec node) object {
	return object{"apiVersion": apiVersion, "kind": kind, "metadata": object{"name": name}, "spec": spec.value}
}

// The server refuses unknown fields, and warns of a pod's template that its namespace would not admit.
func TestAPIServerAcceptsTheChartAndTheExampleAsRestricted(t *testing.T) {
	server := startAPIServer(t)
	namespace := func(name string) {
		must(t, server.create("/api/v1/namespaces", object{"metadata": object{"name": name, "labels": object{
			"pod-security.kubernetes.io/enforce": "restricted",
			"pod-security.kubernetes.io/warn":    "restricted",
		}}}))
	}

	for fleet, objects := range fleets(t) {
		namespace(fleet)
		for name, manifest := range objects {
			t.Run(fleet+" "+name, func(t *testing.T) {
				manifest.at("metadata").value.(object)["namespace"] = fleet
				switch kind := manifest.at("kind").String(); kind {
				case "Secret", "ServiceAccount":
					must(t, server.create("/api/v1/namespaces/"+fleet+"/"+strings.ToLower(kind)+"s", manifest.value))
				case "Job", "Deployment", "Role", "RoleBinding":
					must(t, server.create("/apis/"+manifest.at("apiVersion").String()+"/namespaces/"+fleet+"/"+strings.ToLower(kind)+"s", manifest.value))
				case "ScaledJob": // as the Job that KEDA makes of it
					must(t, server.create("/apis/batch/v1/namespaces/"+fleet+"/jobs", manifestOf("batch/v1", "Job", "scaled", manifest.at("spec.jobTargetRef"))))
				case "TriggerAuthentication": // it holds nothing of Kubernetes' own
				default:
					t.Errorf("nothing checks a %q", kind)
				}
			})
		}
	}

	namespace("arc")
	arc := func(name string, spoil func(pod object)) error {
		pod := example(t, "arc-values.yaml")[0].at("template.spec")
		spoil(pod.value.(object))
		return server.create("/api/v1/namespaces/arc/pods", manifestOf("v1", "Pod", name, pod))
	}
	must(t, arc("runner", func(object) {}))
	for field, complaint := range map[string]string{"terminationGracePeriod": "unknown field", "hostPID": "violates PodSecurity"} {
		if err := arc("spoiled", func(pod object) { pod[field] = true }); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("with %s: got %v, want %q", field, err, complaint)
		}
	}
}

func TestPodsGetTheStopBudgetThatTheyAreTold(t *testing.T) {
	for name, pod := range podSpecs(t) {
		if pod.at("containers.0.name").String() == "pending" {
			continue // it runs no agent
		}
		wantStopBudget(t, name, setting(pod.at("containers.0"), "ONEJOB_STOP_TIMEOUT"), pod.at("terminationGracePeriodSeconds"))
	}
}

func TestProbesAskWhereOnejobListens(t *testing.T) {
	for name, pod := range podSpecs(t) {
		container := pod.at("containers.0")
		for _, kind := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
			if port := container.at(kind + ".httpGet.port"); port.value != nil {
				if declared := named(container.at("ports").list(), port.String()); declared.value != nil {
					port = declared.at("containerPort")
				}
				wantSame(t, name+": ONEJOB_LISTEN", setting(container, "ONEJOB_LISTEN"), node{":" + port.String()})
			}
		}
	}
}

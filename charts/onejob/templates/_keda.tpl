{{/* KEDA's version as X.Y.Z, or empty if it is unknown. */}}
{{- define "onejob.keda.version" -}}
{{- $version := .Values.keda.version }}
{{- if not $version }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "scaledjobs.keda.sh" }}
{{- if and (not $crd) (include "onejob.hasClusterAccess" .) }}
{{- fail "KEDA is not installed in the cluster; install it, or set keda.enabled=false and set warmAgents" }}
{{- end }}
{{- $version = dig "metadata" "labels" "app.kubernetes.io/version" "" $crd }}
{{- end }}
{{- with regexFind `^v?[0-9]+\.[0-9]+(\.[0-9]+)?` $version }}
{{- if semverCompare "<2.17.0" . }}{{ fail (printf "KEDA's version is %s, and the chart requires 2.17 or later; upgrade KEDA" .) }}{{ end }}
{{- semver . }}
{{- end }}
{{- end }}

{{/* Each platform's KEDA scaler, as JSON: type, triggers (the metadata of each) and an optional scalingStrategy. Argument: root context. */}}
{{- define "onejob.keda.github" -}}
{{- $service := include "onejob.service" . | fromJson }}
{{- $credential := include "onejob.credential" (list . "keda") | fromJson }}
{{- $version := include "onejob.keda.version" . }}

{{- /* List every label, because KEDA's default labels would count x64 jobs for arm64 agents. */}}
{{- $labels := append (include "onejob.runnerLabels" . | fromJsonArray) "onejob" }}
{{- if .Values.github.defaultLabels }}
{{- $labels = concat (list "self-hosted" "linux" (ternary "x64" "arm64" (eq .Values.arch "amd64"))) $labels }}
{{- end }}
{{- $metadata := dict "githubApiURL" $service.apiUrl "runnerScope" $service.scope "owner" $service.owner
  "labels" (uniq $labels | join ",") "noDefaultLabels" "true" }}

{{- /* Before 2.21.1, a 304 can give KEDA the jobs of another run, and so hide a queued one. */}}
{{- $_ := set $metadata "enableEtags" (semverCompare ">=2.21.1" ($version | default "0.0.0") | toString) }}

{{- $repositories := list }}
{{- range .Values.keda.repositories }}{{ $repositories = append $repositories (include "onejob.toString" . | base | trimSuffix ".git") }}{{ end }}
{{- if and $repositories $service.repository }}{{ fail "keda.repositories is for an organisation, but url is a repository; remove keda.repositories" }}{{ end }}
{{- with join "," $repositories | default $service.repository }}{{ $_ := set $metadata "repos" . }}{{ end }}
{{- if and (eq $service.scope "ent") (not .Values.keda.metadata.owner) }}
{{- fail "KEDA watches one organisation of an enterprise; set keda.metadata.owner to its name" }}
{{- end }}

{{- if eq $credential.kind "app" }}
{{- if not (and $credential.installationId (regexMatch "^[0-9]+$" $credential.id)) }}
{{- fail (printf "KEDA needs %s.app.id and %s.app.installationId, both as numbers" $credential.name $credential.name) }}
{{- end }}
{{- $_ := merge $metadata (dict "applicationID" $credential.id "installationID" $credential.installationId) }}
{{- end }}
{{- $metadata = merge (include "onejob.toStringMap" .Values.keda.metadata | fromJson) $metadata }}
{{- dict "type" "github-runner" "triggers" (list $metadata) | toJson }}
{{- end }}

{{- define "onejob.keda.azure" -}}
{{- $service := include "onejob.service" . | fromJson }}
{{- $version := include "onejob.keda.version" . | required "KEDA's version is unknown, and Azure's scaling depends on it; set keda.version, as in \"2.20.2\"" }}
{{- $metadata := dict "organizationURL" $service.url "poolName" ($service.pool | default "Default") }}

{{- /*
The default strategy subtracts running pods from the queue length. KEDA 2.20 excludes running jobs from that length, so
the queue would starve. 2.21.1 includes them again. For 2.21.0, scaleOnInFlight=false excludes them.
A pod counts as pending until it is Ready (its agent is listening); otherwise the next poll would start another pod.
*/}}
{{- $strategy := dict }}
{{- if semverCompare ">=2.20.0 <2.21.1" $version }}
{{- $strategy = dict "strategy" "accurate" "pendingPodConditions" (list "Ready") }}
{{- if eq $version "2.21.0" }}{{ $_ := set $metadata "scaleOnInFlight" "false" }}{{ end }}
{{- end }}

{{- $overrides := include "onejob.toStringMap" .Values.keda.metadata | fromJson }}
{{- $triggers := list }}
{{- $demands := list }}
{{- range .Values.keda.demands }}{{ $demands = append $demands (include "onejob.toString" .) }}{{ end }}
{{- if not $demands }}
{{- $triggers = append $triggers (merge (dict) $overrides $metadata (dict "parent" (include "onejob.placeholderName" .))) }}
{{- /*
"parent" counts only jobs whose matchedAgents names the placeholder, and ignores matchesAllAgentsInPool, which Azure may send
instead. So a second trigger counts the jobs that demand nothing but our capabilities, and KEDA takes the larger count.
KEDA drops Agent.Version from both sides. It is listed because an empty list would count every job.
*/}}
{{- $overrides = omit $overrides "parent" "demands" }}
{{- $demands = list "Agent.Version" }}
{{- range $name, $value := include "onejob.toStringMap" .Values.azure.capabilities | fromJson }}
{{- $demands = append $demands $name }}
{{- if not (contains "," $value) }}{{ $demands = append $demands (printf "%s -equals %s" $name $value) }}{{ end }}
{{- end }}
{{- end }}
{{- $triggers = append $triggers (merge $overrides $metadata (dict "demands" (join "," $demands))) }}
{{- dict "type" "azure-pipelines" "triggers" $triggers "scalingStrategy" $strategy | toJson }}
{{- end }}

{{/* A label value that distinguishes the pods of this revision's template from those of other revisions. */}}
{{- define "onejob.keda.podTemplateHash" -}}
{{- include "onejob.agentPodTemplate" (list . "agent" "agent") | sha256sum | trunc 16 }}
{{- end }}

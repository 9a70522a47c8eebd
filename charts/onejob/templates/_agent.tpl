{{/*
The agent pod template. Arguments: root context, credential owner, and role (agent, check, queue or placeholder).
All roles share it, so that the checks connect as an agent does and the placeholder has the agents' capabilities.
*/}}
{{- define "onejob.agentPodTemplate" -}}
{{- $root := first . }}
{{- $role := last . }}
{{- $values := $root.Values }}
{{- $image := $values.image | default "" | trim | required "image is not set; build images/github or images/azure, and give its name in your registry" }}
{{- $connection := include "onejob.connection" (list $root (index . 1) $values.auth.asFile) | fromJson }}
{{- $docker := dict "containers" list "volumes" list "mounts" list "settings" dict }}
{{- $securityContext := deepCopy ($values.podSecurityContext | default dict) }}
{{- if $values.docker.enabled }}
{{- $docker = include "onejob.dockerSidecar" $root | fromYaml }}
{{- $_ := set $securityContext "supplementalGroups" (append ($securityContext.supplementalGroups | default list) $docker.group) }}
{{- end }}
{{- $sidecars := list }}
{{- range $values.sidecars }}{{ $sidecars = append $sidecars (merge (dict "restartPolicy" "Always") .) }}{{ end }}
{{- $isLongRunning := and (eq $role "agent") (not $values.keda.enabled) }}
{{- $settings := merge (include "onejob.agentSettings" (list $root $role $isLongRunning) | fromJson) $docker.settings -}}
metadata:
  labels:
    {{- include "onejob.podLabels" . | nindent 4 }}
  annotations:
    {{- /* Autoscalers time out a node drain after minutes, regardless of terminationGracePeriodSeconds. */}}
    {{- $noEviction := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "karpenter.sh/do-not-disrupt" "true" }}
    {{- $annotations := merge (include "onejob.toStringMap" $values.podAnnotations | fromJson) $noEviction }}
    {{- if and $isLongRunning (not $values.auth.asFile) }}{{ $_ := merge $annotations (include "onejob.credential.checksum" $root | fromJson) }}{{ end }}
    {{- toYaml $annotations | nindent 4 }}
spec:
  restartPolicy: {{ ternary "Always" "Never" $isLongRunning }}
  terminationGracePeriodSeconds: {{ include "onejob.toSeconds" (list "stopTimeout" $values.stopTimeout) }}
  automountServiceAccountToken: {{ $values.automountServiceAccountToken }}
  # Service link variables would become capabilities, and those of a Service named onejob would be parsed as settings.
  enableServiceLinks: false
  nodeSelector:
    {{- include "onejob.nodeSelector" (list $root $values.nodeSelector) | nindent 4 }}
  {{- pick $values "imagePullSecrets" "serviceAccountName" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName"
    | merge (dict "securityContext" $securityContext "initContainers" (concat $docker.containers $sidecars ($values.initContainers | default list))
      "volumes" (concat $connection.volumes $docker.volumes ($values.volumes | default list)))
    | include "onejob.omitEmpty" | nindent 2 }}
  containers:
    - name: agent
      image: {{ quote $image }}
      {{- if eq $role "check" }}
      args: {{ include "onejob.allowOutageFlag" $root | list "check" | compact | toJson }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- else if eq $role "agent" }}
      ports:
        - {name: onejob, containerPort: 9797}
      # Over HTTP, because a job could read the credential from the environment of an exec probe.
      livenessProbe:
        httpGet: {path: /healthz, port: onejob}
        periodSeconds: 20
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: onejob}
        periodSeconds: 2
        timeoutSeconds: 5
      {{- end }}
      env:
        {{- include "onejob.containerEnv" (list $root $connection $settings) | nindent 8 }}
      {{- pick $values "imagePullPolicy" "envFrom" "resources" "securityContext"
        | merge (dict "volumeMounts" (concat $connection.mounts $docker.mounts ($values.volumeMounts | default list)))
        | include "onejob.omitEmpty" | nindent 6 }}
{{- end }}

{{/* The agent's settings, as JSON. Arguments: root context, role, and whether the pod is long-running. */}}
{{- define "onejob.agentSettings" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $settings := dict "ONEJOB_LISTEN" ":9797" }}
{{- range $name, $variable := dict "stopTimeout" "ONEJOB_STOP_TIMEOUT" "idleTimeout" "ONEJOB_IDLE_TIMEOUT" "jobTimeout" "ONEJOB_JOB_TIMEOUT" }}
{{- $_ := set $settings $variable (printf "%ss" (include "onejob.toSeconds" (list $name (get $values $name)))) }}
{{- end }}
{{- /* Unlike $settings, $defaults can be overridden by .Values.env. */}}
{{- $defaults := dict }}
{{- if last . }}
{{- $_ := set $settings "ONEJOB_IDLE_TIMEOUT" "off" }}
{{- /* Kubernetes would wait up to five minutes to restart a container after a short job. */}}
{{- $_ := set $defaults "ONEJOB_REPEAT" "true" }}
{{- /* By default, onejob cleans only the container's writable layer. */}}
{{- if or $values.docker.enabled $values.volumeMounts }}{{ $_ := set $settings "ONEJOB_CLEAN" "true" }}{{ end }}
{{- end }}

{{- if eq (include "onejob.service" $root | fromJson).platform "github" }}
{{- $labels := include "onejob.runnerLabels" $root | fromJsonArray | join "," }}
{{- /* onejob rejects a single label that looks like a list, unless a comma follows it. */}}
{{- if regexMatch "^[^,]*[ ;|][^,]*$" $labels }}{{ $labels = print $labels "," }}{{ end }}
{{- $_ := set $settings "ONEJOB_LABELS" $labels }}
{{- $_ := set $settings "ONEJOB_DEFAULT_LABELS" (toString $values.github.defaultLabels) }}
{{- else }}
{{- range $name, $value := include "onejob.toStringMap" $values.azure.capabilities | fromJson }}
{{- if hasPrefix "ONEJOB_" $name }}{{ fail (printf "azure.capabilities has %s, which is a onejob setting; move it to env" $name) }}{{ end }}
{{- if and (kindIs "float64" (get $values.azure.capabilities $name)) (regexMatch "\\.[0-9]$" $value) }}
{{- fail (printf "azure.capabilities.%s is the number %s, which is also how YAML reads %s0; put it in quotes" $name $value $value) }}
{{- end }}
{{- if not $value }}{{ fail (printf "azure.capabilities.%s is empty; set it to a value, such as \"true\"" $name) }}{{ end }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- /* With a revoked token an agent cannot disable itself to prevent a second job, so it must detect that and exit while idle. */}}
{{- if eq (include "onejob.credential" (list $root "agent") | fromJson).kind "token" }}{{ $_ := set $defaults "ONEJOB_CHECK_INTERVAL" "10s" }}{{ end }}
{{- /* Otherwise the proxy password would be published as a capability. */}}
{{- if $values.proxy.existingSecret }}
{{- $_ := set $settings "VSO_AGENT_IGNORE" (list "http_proxy,https_proxy" $settings.VSO_AGENT_IGNORE | compact | join ",") }}
{{- end }}
{{- end }}

{{- if eq (index . 1) "placeholder" }}
{{- $_ := merge $settings (dict "ONEJOB_PLACEHOLDER" "true" "ONEJOB_NAME" (include "onejob.placeholderName" $root)) }}
{{- end }}
{{- range $values.env }}{{ $_ := unset $defaults .name }}{{ end }}
{{- merge $settings $defaults | toJson }}
{{- end }}

{{/*
The pod fields for connecting to the service, as JSON: settings (literal variables), env (variables from Secrets),
volumes and mounts. Arguments: root context, credential owner, and whether to mount the credential as a file.
*/}}
{{- define "onejob.connection" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $service := include "onejob.service" $root | fromJson }}
{{- $credential := include "onejob.credential" (list $root (index . 1)) | fromJson }}
{{- $settings := dict "ONEJOB_PLATFORM" $service.platform "ONEJOB_URL" $service.url "ONEJOB_POOL" $service.pool
  "ONEJOB_API_URL" (trim $values.github.apiUrl) "ONEJOB_APP_ID" $credential.id "ONEJOB_APP_INSTALLATION_ID" $credential.installationId }}
{{- $env := list }}
{{- $volumes := list }}
{{- $mounts := list }}

{{- $variable := ternary "ONEJOB_APP_KEY" "ONEJOB_TOKEN" (eq $credential.kind "app") }}
{{- $directory := "/var/run/onejob/credential" }}
{{- $source := dict }}
{{- if eq $credential.kind "workloadIdentity" }}
{{- /* The same fields as Azure's workload identity webhook injects, so the webhook is not required. */}}
{{- $_ := merge $settings (dict "AZURE_TENANT_ID" $credential.tenantId "AZURE_CLIENT_ID" $credential.clientId "AZURE_FEDERATED_TOKEN_FILE" (print $directory "/token")) }}
{{- $source = dict "serviceAccountToken" (dict "audience" "api://AzureADTokenExchange" "path" "token") }}
{{- else if last . }}
{{- $_ := set $settings (print $variable "_FILE") (print $directory "/secret") }}
{{- $source = dict "secret" (dict "name" $credential.secret "items" (list (dict "key" $credential.key "path" "secret"))) }}
{{- else }}
{{- $env = append $env (dict "name" $variable "valueFrom" (dict "secretKeyRef" (dict "name" $credential.secret "key" $credential.key))) }}
{{- end }}
{{- with $source }}
{{- $volumes = append $volumes (dict "name" "onejob-credential" "projected" (dict "sources" (list .))) }}
{{- $mounts = append $mounts (dict "name" "onejob-credential" "mountPath" $directory "readOnly" true) }}
{{- end }}

{{- with $values.ca.existingConfigMap }}
{{- $_ := set $settings "ONEJOB_CA_FILE" "/etc/onejob/ca" }}
{{- $volumes = append $volumes (dict "name" "onejob-ca" "configMap" (dict "name" .)) }}
{{- $mounts = append $mounts (dict "name" "onejob-ca" "mountPath" "/etc/onejob/ca" "readOnly" true) }}
{{- end }}
{{- dict "settings" $settings "env" (concat $env (include "onejob.proxyEnv" $root | fromJsonArray) | default list) "volumes" $volumes "mounts" $mounts | toJson }}
{{- end }}

{{/* The proxy's variables, as a JSON list. Azure's agent reads only http_proxy, and GitHub's https_proxy. */}}
{{- define "onejob.proxyEnv" -}}
{{- $proxy := .Values.proxy }}
{{- if and $proxy.url $proxy.existingSecret }}{{ fail "proxy has both url and existingSecret; set only one" }}{{ end }}
{{- if contains "@" $proxy.url }}{{ fail "proxy.url contains a password, which every pod spec would expose; put the URL in proxy.existingSecret" }}{{ end }}
{{- $env := include "onejob.toEnvList" (dict "http_proxy" (trim $proxy.url) "https_proxy" (trim $proxy.url) "no_proxy" (join "," $proxy.noProxy | nospace)) | fromJsonArray }}
{{- if $proxy.existingSecret }}
{{- range list "http_proxy" "https_proxy" }}
{{- $env = append $env (dict "name" . "valueFrom" (dict "secretKeyRef" (dict "name" $proxy.existingSecret "key" "url"))) }}
{{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* Converts a map to a JSON env list, without empty values. It escapes $, or Kubernetes would expand $(NAME), even to a secret. */}}
{{- define "onejob.toEnvList" -}}
{{- $env := list }}
{{- range $name, $value := . }}
{{- if $value }}{{ $env = append $env (dict "name" $name "value" (replace "$" "$$" $value)) }}{{ end }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* A container's complete env list. Arguments: root context, connection and additional settings. */}}
{{- define "onejob.containerEnv" -}}
{{- $connection := index . 1 }}
{{- $env := concat (merge (dict) $connection.settings (last .) | include "onejob.toEnvList" | fromJsonArray) $connection.env }}
{{- /* Empty settings are reserved too: KEDA would not see a pool or a label that is set only in env. */}}
{{- $reservedNames := keys $connection.settings (last .) }}
{{- range $connection.env }}{{ $reservedNames = append $reservedNames .name }}{{ end }}
{{- range (first .).Values.env }}
{{- if has .name $reservedNames }}{{ fail (printf "env has %s, which the chart sets; remove it, and use the chart's value for it" .name) }}{{ end }}
{{- if eq .name "ONEJOB_NAME" }}{{ fail "env has ONEJOB_NAME, but agents cannot share a name; use ONEJOB_NAME_PREFIX" }}{{ end }}
{{- $env = append $env (merge (pick . "name" "value" | include "onejob.toStringMap" | fromJson) (pick . "valueFrom")) }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{/* Renders the fields of a map that are not empty. */}}
{{- define "onejob.omitEmpty" -}}
{{- $fields := dict }}
{{- range $name, $value := . }}{{ if $value }}{{ $_ := set $fields $name $value }}{{ end }}{{ end }}
{{- with $fields }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* The labels of a pod. Arguments: root context and role. */}}
{{- define "onejob.podLabels" -}}
{{- $labels := include "onejob.selectorLabels" (first .) | fromYaml }}
{{- merge $labels (dict "app.kubernetes.io/component" (last .)) (include "onejob.toStringMap" (first .).Values.podLabels | fromJson) | toYaml }}
{{- end }}

{{/* A pod's nodeSelector. Arguments: root context and the configured selector. */}}
{{- define "onejob.nodeSelector" -}}
{{- $arch := (first .).Values.arch }}
{{- if ne (get (last .) "kubernetes.io/arch" | default $arch) $arch }}
{{- fail (printf "a nodeSelector's kubernetes.io/arch is not %s; set arch instead" $arch) }}
{{- end }}
{{- merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" $arch) (include "onejob.toStringMap" (last .) | fromJson) | toYaml }}
{{- end }}

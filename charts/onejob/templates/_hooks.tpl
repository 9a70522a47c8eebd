{{/* Hook annotations. Arguments: events and weight. Helm prints a failed Job's log, so the Job can always be deleted. */}}
{{- define "onejob.hookAnnotations" -}}
annotations:
  helm.sh/hook: {{ first . }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}

{{/* A checksum of the values that affect the connection to the service. */}}
{{- define "onejob.connectionChecksum" -}}
{{- $values := .Values }}
{{- list (include "onejob.service" .) (omit $values.auth "asFile") $values.keda.auth $values.proxy $values.ca | toJson | sha256sum | trunc 16 }}
{{- end }}

{{/*
Returns --allow-outage if an unreachable service must not fail the release. A wrong URL or proxy is indistinguishable from
an outage, so an install, or an upgrade that changes them, must connect. "helm template" cannot compare, and returns the flag.
*/}}
{{- define "onejob.allowOutageFlag" -}}
{{- $allow := true }}
{{- if include "onejob.hasClusterAccess" . }}
{{- $kind := ternary (list "keda.sh/v1alpha1" "ScaledJob") (list "apps/v1" "Deployment") .Values.keda.enabled }}
{{- $workload := and .Release.IsUpgrade (lookup (first $kind) (last $kind) .Release.Namespace (include "onejob.name" .)) }}
{{- $checksum := include "onejob.connectionChecksum" . }}
{{- $allow = and $workload (eq (dig "metadata" "annotations" "onejob/access" $checksum $workload) $checksum) }}
{{- end }}
{{- if $allow }}--allow-outage{{ end }}
{{- end }}

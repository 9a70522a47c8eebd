{{/* The base name of all objects, short enough for the suffixes that the chart, KEDA and Kubernetes add. */}}
{{- define "onejob.name" -}}
{{- $name := .Release.Name | replace "." "-" }}
{{- if gt (len $name) 44 }}{{ $name = printf "%s-%s" (trunc 35 $name) (sha256sum $name | trunc 8) }}{{ end }}
{{- $name }}
{{- end }}

{{- define "onejob.selectorLabels" -}}
app.kubernetes.io/name: onejob
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name, namespace and labels of an object. Arguments: root context and name suffix. */}}
{{- define "onejob.metadata" -}}
{{- $root := first . -}}
name: {{ print (include "onejob.name" $root) (last .) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "onejob.selectorLabels" $root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Converts a duration to seconds. Arguments: the value's name and the duration, which the schema has validated. */}}
{{- define "onejob.toSeconds" -}}
{{- $seconds := 0 }}
{{- range regexFindAll "[0-9]+[hms]" (last .) -1 }}
{{- $seconds = mul (regexFind "[0-9]+" . | atoi) (get (dict "h" 3600 "m" 60 "s" 1) (regexFind "[hms]" .)) | add $seconds }}
{{- end }}
{{- if not $seconds }}{{ fail (printf "%s is zero; set a duration such as 10m" (first .)) }}{{ end }}
{{- $seconds }}
{{- end }}

{{/* Converts a scalar to a string. Helm parses numbers as floats, which toString would format as 1.234567e+06. */}}
{{- define "onejob.toString" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if not (kindIs "invalid" .) }}{{ toString . | trim }}{{ end }}
{{- end }}

{{/* Converts the values of a map to strings, and returns the map as JSON. */}}
{{- define "onejob.toStringMap" -}}
{{- $strings := dict }}
{{- range $name, $value := . }}{{ $_ := set $strings $name (kindIs "string" $value | ternary $value (toJson $value)) }}{{ end }}
{{- toJson $strings }}
{{- end }}

{{/* Non-empty if lookup can read the release's namespace. Empty under "helm template". */}}
{{- define "onejob.hasClusterAccess" -}}
{{- if lookup "v1" "ConfigMap" .Release.Namespace "kube-root-ca.crt" }}true{{ end }}
{{- end }}

{{- define "onejob.placeholderName" -}}
{{- $name := printf "%s-%s" .Release.Namespace .Release.Name }}
{{- if gt (len $name) 52 }}{{ $name = printf "%s-%s" (trunc 43 $name) (sha256sum $name | trunc 8) }}{{ end }}
{{- trim .Values.azure.placeholderName | default (print $name "-placeholder") }}
{{- end }}

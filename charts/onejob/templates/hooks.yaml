{{- /* These hooks run before the agents' workload is created or updated, so a failure leaves it unchanged. */}}
{{- $platform := (include "onejob.service" . | fromJson).platform }}
{{- $allowOutage := include "onejob.allowOutageFlag" . }}
{{- $hooks := list }}
{{- if .Values.check.enabled }}
{{- $hooks = append $hooks (dict "name" "check" "pod" (include "onejob.agentPodTemplate" (list . "agent-hook" "check"))) }}
{{- end }}

{{- /* KEDA silently skips a repository that it cannot find, and polls until the API quota is exhausted. */}}
{{- if and .Values.check.enabled .Values.keda.enabled (eq $platform "github") }}
{{- $trigger := first (include "onejob.keda.github" . | fromJson).triggers }}
{{- /* With ETags, polling a quiet repository costs no quota. But each error discards them, so six full polls must fit in an hour. */}}
{{- $fullPollSeconds := max (int .Values.keda.pollingInterval) (ternary 600 0 (eq $trigger.enableEtags "true")) }}
{{- $args := list "check-queue" (print "--owner=" $trigger.owner) (and $trigger.repos (print "--repositories=" $trigger.repos)) (printf "--every=%ds" $fullPollSeconds) $allowOutage }}
{{- $pod := include "onejob.agentPodTemplate" (list . "keda-hook" "queue") | fromYaml }}
{{- $_ := set (first $pod.spec.containers) "args" (compact $args | toJson | replace "$" "$$" | fromJsonArray) }}
{{- $hooks = append $hooks (dict "name" "queue" "pod" (toYaml $pod)) }}
{{- end }}

{{- /* The only way to verify that an Azure token may register agents is to register one. */}}
{{- if and (eq $platform "azure") (not $allowOutage) }}
{{- $hooks = append $hooks (dict "name" "placeholder" "pod" (include "onejob.agentPodTemplate" (list . "agent-hook" "placeholder"))) }}
{{- end }}

{{- range $index, $hook := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "onejob.metadata" (list $ (print "-" .name)) | nindent 2 }}
  {{- include "onejob.hookAnnotations" (list "pre-install,pre-upgrade" (add1 $index)) | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600 # in case Helm is interrupted
  template:
    {{- .pod | nindent 4 }}
{{- end }}

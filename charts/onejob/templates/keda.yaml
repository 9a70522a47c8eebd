{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $scaler := include (print "onejob.keda." (include "onejob.service" . | fromJson).platform) . | fromJson }}
{{- $credential := include "onejob.credential" (list . "keda") | fromJson }}
{{- if gt (int .Values.warmAgents) (int $keda.maxAgents) }}{{ fail "warmAgents is more than keda.maxAgents; lower one or raise the other" }}{{ end -}}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "onejob.metadata" (list . "") | nindent 2 }}
spec:
  {{- if eq $credential.kind "workloadIdentity" }}
  podIdentity:
    provider: azure-workload
    identityId: {{ quote $credential.clientId }}
    identityTenantId: {{ quote $credential.tenantId }}
  {{- else }}
  secretTargetRef:
    - parameter: {{ ternary "appKey" "personalAccessToken" (eq $credential.kind "app") }}
      name: {{ quote $credential.secret }}
      key: {{ quote $credential.key }}
  {{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  {{- include "onejob.metadata" (list . "") | nindent 2 }}
  annotations:
    onejob/access: {{ include "onejob.connectionChecksum" . | quote }}
spec:
  pollingInterval: {{ int $keda.pollingInterval }}
  minReplicaCount: {{ int .Values.warmAgents }}
  maxReplicaCount: {{ int $keda.maxAgents }}
  successfulJobsHistoryLimit: {{ int $keda.successfulJobsHistoryLimit }}
  failedJobsHistoryLimit: {{ int $keda.failedJobsHistoryLimit }}
  rollout:
    strategy: gradual # the default deletes running Jobs at an upgrade
  {{- /* The default strategy is omitted, because KEDA 2.20.0 and 2.20.1 reject "strategy: default". */}}
  {{- with $scaler.scalingStrategy }}
  scalingStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  triggers:
    {{- range $scaler.triggers }}
    - type: {{ $scaler.type }}
      metadata:
        {{- toYaml . | nindent 8 }}
      authenticationRef:
        name: {{ include "onejob.name" $ | quote }}
    {{- end }}
  jobTargetRef:
    backoffLimit: 0 # KEDA starts another pod if work is still queued
    podReplacementPolicy: Failed # or a deleted pod would fail its Job even as it finishes its work
    # Exit code 75 only means a leaked registration. This rule gives its Job a failure reason that OnejobJobsLost excludes.
    podFailurePolicy:
      rules:
        - {action: FailJob, onExitCodes: {containerName: agent, operator: In, values: [75]}}
    template:
      {{- $pod := include "onejob.agentPodTemplate" (list . "agent" "agent") | fromYaml }}
      {{- $_ := set $pod.metadata.labels "onejob/template" (include "onejob.keda.podTemplateHash" .) }}
      {{- toYaml $pod | nindent 6 }}
{{- end }}

{{- /*
KEDA counts a Pending pod as a starting agent indefinitely, so a pod that a bad image or selector blocks would outlive the upgrade
that fixes it. This hook deletes the Pending pods of other templates, whose Jobs then fail. Its Role exists only while it runs.
*/}}
{{- if and .Values.keda.enabled .Values.keda.deletePendingPods }}
{{- $metadata := include "onejob.metadata" (list . "-pending") }}
{{- $name := (fromYaml $metadata).name }}
{{- $events := "post-upgrade,post-rollback" }}
{{- $selector := printf "app.kubernetes.io/name=onejob,app.kubernetes.io/instance=%s,app.kubernetes.io/component=agent,onejob/template!=%s"
  .Release.Name (include "onejob.keda.podTemplateHash" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "onejob.hookAnnotations" (list $events 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "onejob.hookAnnotations" (list $events 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
  {{- include "onejob.hookAnnotations" (list $events 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- $metadata | nindent 2 }}
  {{- /* The upgrade is already applied, so the script logs a failure and exits 0, and Helm must print that log. */}}
  {{- include "onejob.hookAnnotations" (list $events 2) | replace "log-policy: hook-failed" "log-policy: hook-succeeded,hook-failed" | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "onejob.podLabels" (list . "pending") | nindent 8 }}
      annotations: {{ include "onejob.toStringMap" .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ quote $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      nodeSelector:
        {{- include "onejob.nodeSelector" (list . .Values.nodeSelector) | nindent 8 }}
      {{- pick .Values "imagePullSecrets" "tolerations" "affinity"
        | merge (dict "securityContext" .Values.podSecurityContext) | include "onejob.omitEmpty" | nindent 6 }}
      containers:
        - name: pending
          image: {{ trim .Values.image | quote }}
          command: {{ list "sh" "-c" (.Files.Get "files/delete-pending-pods.sh" | replace "$" "$$") "sh" .Release.Namespace $selector | toJson }}
          {{- pick .Values "imagePullPolicy" "securityContext"
            | merge (dict "resources" .Values.sweeper.resources) | include "onejob.omitEmpty" | nindent 10 }}
{{- end }}

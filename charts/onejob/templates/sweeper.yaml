{{- if .Values.sweeper.enabled }}
{{- $sweeper := .Values.sweeper }}
{{- /* Always mount the credential: a file is updated when the Secret is rotated, and no job runs in this pod. */}}
{{- $connection := include "onejob.connection" (list . "agent" true) | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "onejob.metadata" (list . "-sweeper") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "onejob.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: sweeper
  template:
    metadata:
      labels:
        {{- include "onejob.podLabels" (list . "sweeper") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        {{- include "onejob.nodeSelector" (list . $sweeper.nodeSelector) | nindent 8 }}
      {{- dict "securityContext" .Values.podSecurityContext "volumes" $connection.volumes
        | merge (pick .Values "imagePullSecrets" "serviceAccountName") (pick $sweeper "tolerations" "affinity")
        | include "onejob.omitEmpty" | nindent 6 }}
      containers:
        - name: sweeper
          image: {{ $sweeper.image | default .Values.image | default "" | trim | quote }}
          args:
            - sweep
            - --every={{ include "onejob.toSeconds" (list "sweeper.every" $sweeper.every) }}s
            - --min-age={{ include "onejob.toSeconds" (list "sweeper.minAge" $sweeper.minAge) }}s
          ports:
            - {name: onejob, containerPort: 9797}
          env:
            {{- include "onejob.containerEnv" (list . $connection (dict "ONEJOB_LISTEN" ":9797")) | nindent 12 }}
          securityContext:
            {{- merge (dict "readOnlyRootFilesystem" true) (.Values.securityContext | default dict) | toYaml | nindent 12 }}
          {{- dict "resources" $sweeper.resources "volumeMounts" $connection.mounts
            | merge (pick .Values "imagePullPolicy" "envFrom")
            | include "onejob.omitEmpty" | nindent 10 }}
{{- end }}

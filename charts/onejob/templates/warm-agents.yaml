{{- if not .Values.keda.enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "onejob.metadata" (list . "") | nindent 2 }}
  annotations:
    onejob/access: {{ include "onejob.connectionChecksum" . | quote }}
spec:
  replicas: {{ int .Values.warmAgents }}
  selector:
    matchLabels:
      {{- include "onejob.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    {{- include "onejob.agentPodTemplate" (list . "agent" "agent") | nindent 4 }}
{{- end }}

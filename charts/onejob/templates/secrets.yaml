{{- $owners := dict "agent" "" "agent-hook" "-hook" }}
{{- if and .Values.keda.enabled .Values.keda.auth }}{{ $_ := merge $owners (dict "keda" "-keda" "keda-hook" "-keda-hook") }}{{ end }}
{{- range $owner, $suffix := $owners }}
{{- $credential := include "onejob.credential" (list $ $owner) | fromJson }}
{{- if $credential.inline }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "onejob.metadata" (list $ $suffix) | nindent 2 }}
  {{- if hasSuffix "-hook" $owner }}
  {{- include "onejob.hookAnnotations" (list "pre-install,pre-upgrade" 0) | nindent 2 }}
  {{- end }}
data:
  {{ $credential.key }}: {{ b64enc $credential.inline | quote }}
{{- else if and $credential.secret (not (hasSuffix "-hook" $owner)) (include "onejob.hasClusterAccess" $) }}
{{- /* A pod never starts without its Secret, and Helm would report only a timeout. */}}
{{- if not (lookup "v1" "Secret" $.Release.Namespace $credential.secret | dig "data" $credential.key "") }}
{{- fail (printf "%s.existingSecret: the namespace %s has no Secret %s with the key %s; create it first" $credential.name $.Release.Namespace $credential.secret $credential.key) }}
{{- end }}
{{- end }}
{{- end }}

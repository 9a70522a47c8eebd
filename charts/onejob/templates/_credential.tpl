{{/*
A credential, as JSON. Arguments: root context and owner. The owner is agent or keda, or agent-hook or keda-hook
for the copies that pre-install and pre-upgrade hooks use.
  kind: token, app or workloadIdentity
  secret, key: the Secret and key that contain the token or the App's private key
  inline: the secret value, if the chart creates that Secret
  id, installationId; tenantId, clientId
*/}}
{{- define "onejob.credential" -}}
{{- $root := first . }}
{{- $name := "auth" }}
{{- $auth := $root.Values.auth }}
{{- $suffix := ternary "-hook" "" (hasSuffix "-hook" (last .)) }}
{{- if and (hasPrefix "keda" (last .)) $root.Values.keda.auth }}
{{- $name = "keda.auth" }}
{{- $auth = $root.Values.keda.auth }}
{{- $suffix = print "-keda" $suffix }}
{{- end }}
{{- $platform := (include "onejob.service" $root | fromJson).platform }}
{{- $app := $auth.app | default dict }}
{{- $identity := $auth.workloadIdentity | default dict }}

{{- $configured := list $auth.existingSecret $auth.token $app.key $identity.clientId | compact }}
{{- if ne (len $configured) 1 }}
{{- fail (printf "%s has %d credentials; set exactly one of existingSecret, token, app.key and workloadIdentity.clientId" $name (len $configured)) }}
{{- end }}

{{- $credential := dict "name" $name "kind" "token" "key" "token" }}
{{- if or $app.id $app.key $app.installationId }}
{{- if ne $platform "github" }}{{ fail (printf "%s.app is for GitHub; on Azure use a token or a workload identity" $name) }}{{ end }}
{{- if or (not $app.id) $auth.token $identity.clientId }}{{ fail (printf "%s.app is incomplete; set app.id, and put the private key in app.key or existingSecret" $name) }}{{ end }}
{{- $credential = dict "name" $name "kind" "app" "key" "appKey" "id" (include "onejob.toString" $app.id) "installationId" (include "onejob.toString" $app.installationId) }}
{{- else if or $identity.clientId $identity.tenantId }}
{{- if ne $platform "azure" }}{{ fail (printf "%s.workloadIdentity is for Azure; on GitHub use a token or an App" $name) }}{{ end }}
{{- if not (and $identity.clientId $identity.tenantId) }}{{ fail (printf "%s.workloadIdentity needs both tenantId and clientId" $name) }}{{ end }}
{{- $credential = dict "name" $name "kind" "workloadIdentity" "tenantId" (trim $identity.tenantId) "clientId" (trim $identity.clientId) }}
{{- end }}

{{- if $auth.existingSecret }}
{{- $credential = merge (dict "secret" $auth.existingSecret "key" ($auth.existingSecretKey | default $credential.key)) $credential }}
{{- else if $credential.key }}
{{- $credential = merge (dict "secret" (print (include "onejob.name" $root) $suffix) "inline" (first $configured | trim)) $credential }}
{{- end }}
{{- toJson $credential }}
{{- end }}

{{/* An annotation that changes with the agents' secret, so that an upgrade replaces the pods that have the old one. */}}
{{- define "onejob.credential.checksum" -}}
{{- $credential := include "onejob.credential" (list . "agent") | fromJson }}
{{- $secret := $credential.inline }}
{{- if and $credential.secret (not $secret) }}
{{- $secret = lookup "v1" "Secret" .Release.Namespace $credential.secret | dig "data" $credential.key "" }}
{{- end }}
{{- dict "onejob/credential" (toString $secret | sha256sum | trunc 16) | toJson }}
{{- end }}

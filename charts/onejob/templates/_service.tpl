{{/*
The service, as JSON: platform, url and pool, and for GitHub apiUrl, scope, owner and repository.
onejob accepts any URL that a browser shows, but KEDA accepts only the canonical form.
*/}}
{{- define "onejob.service" -}}
{{- $rawURL := .Values.url | default "" | trim | required "url is not set; set it to the URL of the repository, the organisation or the Azure DevOps organisation" }}
{{- $rawURL = regexReplaceAll "^git@([^:]+):" $rawURL "${1}/" }}
{{- if not (contains "://" $rawURL) }}{{ $rawURL = print "https://" $rawURL }}{{ end }}
{{- if not (regexMatch "^(?i)https?://([^/]*[.:][^/]*|localhost)(/|$)" $rawURL) }}
{{- if not (and (contains "://" .Values.url) (regexMatch "^(?i)https?://[^/]" $rawURL)) }}
{{- fail "url does not start with a host name; use the full URL, starting with https://" }}
{{- end }}
{{- end }}
{{- $url := urlParse $rawURL }}
{{- $host := lower $url.host }}
{{- if eq $url.scheme "https" }}{{ $host = trimSuffix ":443" $host }}{{ end }}
{{- $host = regexReplaceAll `^(?:www|api)\.(github\.com|dev\.azure\.com|.+\.ghe\.com)$` $host "${1}" }}
{{- $parts := dict "scheme" $url.scheme "host" $host "path" (splitList "/" $url.path | compact) "values" .Values }}

{{- $platform := .Values.platform }}
{{- if regexMatch `^github\.com$|\.ghe\.com$` $host }}
{{- $platform = $platform | default "github" }}
{{- $_ := set $parts "hosted" true }}
{{- else if regexMatch `^dev\.azure\.com$|\.visualstudio\.com$` $host }}
{{- $platform = $platform | default "azure" }}
{{- end }}
{{- $_ := required (printf "platform cannot be inferred from the host %s; set it to github or azure" $host) $platform }}
{{- $service := include (print "onejob.service." $platform) $parts | fromJson }}
{{- merge $service (dict "platform" $platform "pool" (include "onejob.toString" .Values.pool)) | toJson }}
{{- end }}

{{- define "onejob.service.github" -}}
{{- if or .values.azure.capabilities .values.azure.placeholderName .values.keda.demands }}
{{- fail "azure.* and keda.demands do not apply to GitHub; use github.labels" }}
{{- end }}
{{- $path := .path }}
{{- if hasPrefix "api/v3/" (join "/" $path) }}{{ $path = slice $path 2 }}{{ end }}
{{- $firstSegment := first $path | default "" | lower }}
{{- $scope := get (dict "enterprises" "ent" "orgs" "org" "organizations" "org" "repos" "repo") $firstSegment }}
{{- if $scope }}{{ $path = rest $path }}{{ else }}{{ $scope = ternary "org" "repo" (eq (len $path) 1) }}{{ end }}
{{- if or (lt (len $path) (ternary 2 1 (eq $scope "repo"))) (eq $firstSegment "settings") }}
{{- fail "url names no repository, organisation or enterprise; use https://github.com/OWNER/REPO, /ORG or /enterprises/NAME" }}
{{- end }}
{{- $service := dict "scope" $scope "owner" (first $path) }}
{{- $canonicalPath := first $path }}
{{- if eq $scope "repo" }}
{{- $_ := set $service "repository" (index $path 1 | trimSuffix ".git") }}
{{- $canonicalPath = printf "%s/%s" $canonicalPath $service.repository }}
{{- else if eq $scope "ent" }}
{{- $canonicalPath = print "enterprises/" $canonicalPath }}
{{- end }}
{{- $api := printf (ternary "%s://api.%s" "%s://%s/api/v3" (hasKey . "hosted")) .scheme .host }}
{{- $_ := set $service "apiUrl" (trim .values.github.apiUrl | trimSuffix "/" | default $api) }}
{{- set $service "url" (urlJoin (dict "scheme" .scheme "host" .host "path" $canonicalPath)) | toJson }}
{{- end }}

{{- define "onejob.service.azure" -}}
{{- if or .values.github.labels .values.github.apiUrl .values.keda.repositories }}
{{- fail "github.* and keda.repositories do not apply to Azure; use azure.capabilities" }}
{{- end }}
{{- /* The pages of the web interface start with an underscore, which no collection or project may. */}}
{{- $path := regexReplaceAll "(^|/)_.*" (join "/" .path) "" }}
{{- $host := .host }}
{{- if hasSuffix ".visualstudio.com" $host }}
{{- $path = trimSuffix ".visualstudio.com" $host | trimPrefix "www." }}
{{- $host = "dev.azure.com" }}
{{- end }}
{{- if eq $host "dev.azure.com" }}
{{- $path = regexFind "^[^/]+" $path }}
{{- else }}
{{- $path = regexFind "^(?i)tfs/[^/]+" $path | default $path }}
{{- end }}
{{- $_ := required "url names no organisation or collection; use https://dev.azure.com/ORGANISATION" $path }}
{{- dict "url" (urlJoin (dict "scheme" .scheme "host" $host "path" $path)) | toJson }}
{{- end }}

{{/* The extra labels, as a JSON list. */}}
{{- define "onejob.runnerLabels" -}}
{{- $labels := list }}
{{- range .Values.github.labels }}{{ $labels = append $labels (include "onejob.toString" .) }}{{ end }}
{{- toJson $labels }}
{{- end }}

{{/*
The pod fields that the Docker sidecar adds, as YAML.
The Docker daemon resolves bind mount sources, so it mounts the work directory, the agent's externals and the tool cache
at the same paths as the agent. A volume hides the image's files at its path, so an init container copies them into it.
*/}}
{{- define "onejob.dockerSidecar" -}}
{{- $docker := .Values.docker }}
{{- $platform := (include "onejob.service" . | fromJson).platform }}
{{- $agentDir := $docker.agentDir | default (ternary "/home/runner" "/azp" (eq $platform "github")) | clean }}
{{- $socket := "unix:///var/run/onejob/docker/docker.sock" }}
{{- $group := 2375 }}
{{- $toolCache := $docker.toolCache | default "/opt/hostedtoolcache" | clean }}
{{- /* The entries of .Values.volumeMounts that contain the tool cache or a part of it. */}}
{{- $toolMounts := list }}
{{- $copyTools := true }}
{{- range .Values.volumeMounts }}
{{- $containsToolCache := hasPrefix (print (clean .mountPath) "/") (print $toolCache "/") }}
{{- if $containsToolCache }}{{ $copyTools = false }}{{ end }}
{{- if or $containsToolCache (hasPrefix (print $toolCache "/") (clean .mountPath)) }}{{ $toolMounts = append $toolMounts . }}{{ end }}
{{- end }}
{{- $tools := dict "name" "onejob-tools" "mountPath" $toolCache -}}
group: {{ $group }}
settings:
  DOCKER_HOST: {{ $socket }}
  ONEJOB_DOCKER: require
  ONEJOB_WORK_DIR: /srv/onejob/work
mounts:
  - {name: onejob-docker-socket, mountPath: /var/run/onejob/docker}
  - {name: onejob-work, mountPath: /srv/onejob}
  {{- if $copyTools }}
  {{- $toolMounts = prepend $toolMounts $tools }}
  - {{ toJson $tools }}
  {{- end }}
volumes:
  {{- range list "docker-socket" "docker-data" "work" "externals" "tools" }}
  - {name: onejob-{{ . }}, emptyDir: {}}
  {{- end }}
containers:
  - name: externals
    image: {{ trim .Values.image | quote }}
    command:
      - sh
      - -c
      - cp -R "$1"/* /externals && if [ -d "$2" ]; then cp -R "$2"/. /tools; fi
      - sh
      - {{ print $agentDir "/externals" | replace "$" "$$" | quote }}
      - {{ ternary $toolCache "" $copyTools | replace "$" "$$" | quote }}
    volumeMounts:
      - {name: onejob-externals, mountPath: /externals}
      - {name: onejob-tools, mountPath: /tools}
    {{- pick .Values "imagePullPolicy" "resources" "securityContext" | include "onejob.omitEmpty" | nindent 4 }}
  - name: docker
    image: {{ quote $docker.image }}
    # A native sidecar: Kubernetes stops it only once the agent has exited.
    restartPolicy: Always
    args:
      - dockerd
      - --host={{ $socket }}
      - --host=unix:///var/run/docker.sock # both agents bind this one into a job's container
      - --group={{ $group }}
      {{- range $docker.args }}
      - {{ replace "$" "$$" . | quote }}
      {{- end }}
    startupProbe:
      exec: {command: [docker, version]}
      periodSeconds: 1
      timeoutSeconds: 10
      failureThreshold: 120
    securityContext: {privileged: true, runAsUser: 0, runAsNonRoot: false, seccompProfile: {type: Unconfined}}
    volumeMounts:
      - {name: onejob-docker-socket, mountPath: /var/run/onejob/docker}
      - {name: onejob-docker-data, mountPath: /var/lib/docker}
      - {name: onejob-work, mountPath: /srv/onejob}
      - {name: onejob-externals, mountPath: {{ print $agentDir "/externals" | quote }}}
      {{- toYaml $toolMounts | nindent 6 }}
      {{- $env := include "onejob.proxyEnv" . | fromJsonArray }}
      {{- if .Values.ca.existingConfigMap }}
      {{- $env = append $env (dict "name" "SSL_CERT_DIR" "value" "/etc/ssl/certs:/etc/onejob/ca") }}
      - {name: onejob-ca, mountPath: /etc/onejob/ca, readOnly: true}
      {{- end }}
    {{- dict "env" $env "resources" $docker.resources | include "onejob.omitEmpty" | nindent 4 }}
  {{- if not .Values.keda.enabled }}
  # onejob can only rename the root-owned files that job containers create, and they would fill the disk of a long-running pod.
  - name: tidy
    image: {{ quote $docker.image }}
    restartPolicy: Always
    command: [sh, -c, 'trap exit TERM; while :; do rm -rf /srv/onejob/work/.onejob-left-*; sleep 5 & wait; done']
    securityContext:
      runAsUser: 0
      runAsNonRoot: false
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL], add: [DAC_OVERRIDE, FOWNER]}
    volumeMounts:
      - {name: onejob-work, mountPath: /srv/onejob}
    {{- pick .Values.sweeper "resources" | include "onejob.omitEmpty" | nindent 4 }}
  {{- end }}
{{- end }}

{{- $metadata := include "onejob.metadata" (list . "") | fromYaml }}
{{- $_ := merge $metadata.labels (include "onejob.toStringMap" .Values.monitoring.labels | fromJson) }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "onejob.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: onejob, path: /metrics, interval: 10s} # a pod may live for under a minute
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- if not .Values.monitoring.podMonitor }}{{ fail "monitoring.alerts requires the metrics that the PodMonitor scrapes; set monitoring.podMonitor too" }}{{ end }}
{{- /* The Operator sets this job label for a PodMonitor. Pods are short-lived, so each alert aggregates them over a time range. */}}
{{- $jobSelector := printf "{job=\"%s/%s\"}" .Release.Namespace (include "onejob.name" .) }}
{{- $jobSelectorPrefix := trimSuffix "}" $jobSelector }}
{{- /* kube-state-metrics identifies pods and Jobs only by name. Generated name suffixes have no vowels, unlike the chart's. */}}
{{- $ownerPattern := printf "%s-[b-df-hj-np-tv-z0-9]{5,10}" (include "onejob.name" .) }}
{{- $podMatchers := printf "namespace=%q,pod=~\"%s-[a-z0-9]{5}\"" .Release.Namespace $ownerPattern }}
{{- $alertLabels := printf "namespace: %q, job: \"%s/%s\"" .Release.Namespace .Release.Namespace (include "onejob.name" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  groups:
    - name: onejob
      rules:
        # A pod has not reached the idle phase, and no agent was recently idle or busy, except with an older job.
        - alert: OnejobAgentsNotStarting
          expr: >-
            count by (namespace) (
            (kube_pod_status_phase{ {{- $podMatchers }},phase=~"Pending|Running"} == 1
            or kube_pod_status_phase{ {{- $podMatchers }},phase="Failed"} == 1 and on (pod) time() - kube_pod_created{ {{- $podMatchers }}} < 300)
            unless on (pod) max_over_time(onejob_phase{{ $jobSelectorPrefix }},phase=~"idle|busy"}[5m]) == 1)
            unless on (namespace) (max_over_time(onejob_phase{{ $jobSelectorPrefix }},phase=~"idle|busy"}[5m]) == 1
            unless onejob_phase{{ $jobSelectorPrefix }},phase="busy"} offset 5m == 1)
          for: 10m
          labels: {severity: critical, {{ $alertLabels }}}
          annotations:
            summary: No agent has started for 10 minutes, although pods have been created.
            description: Run kubectl describe on the newest pod. Its events show why it is Pending, and its report why it exited.
        # A Job failed or a container was killed after it had been seen busy, or a long-running agent counted a lost job.
        - alert: OnejobJobsLost
          expr: >-
            count by (namespace) (
            kube_job_status_failed{namespace={{ quote .Release.Namespace }},reason="BackoffLimitExceeded"} > 0
            and on (job_name) label_replace(max_over_time(onejob_phase{{ $jobSelectorPrefix }},phase="busy"}[30m]) == 1, "job_name", "$1", "pod", "(.+)-.+")
            or increase(onejob_jobs_lost_total{{ $jobSelector }}[30m]) > 0
            or increase(kube_pod_container_status_restarts_total{ {{- $podMatchers }},container="agent"}[30m]) > 0
            and on (pod) kube_pod_container_status_last_terminated_exitcode{ {{- $podMatchers }},container="agent"} > 128
            and on (pod) max_over_time(onejob_phase{{ $jobSelectorPrefix }},phase="busy"}[30m]) == 1)
          labels: {severity: warning, {{ $alertLabels }}}
          annotations:
            summary: In the last 30 minutes, an agent exited during a job or did not report its job.
            description: The pod's report gives the cause and names the job, which must be run again. Without a report, the pod was killed.
        # A pod's first sample may already have the kill, which increase() would not count.
        - alert: OnejobOutOfMemory
          expr: >-
            count by (namespace) (
            max_over_time(onejob_memory_kills_total{{ $jobSelector }}[30m]) > 0
            unless onejob_memory_kills_total{{ $jobSelector }} offset 30m == max_over_time(onejob_memory_kills_total{{ $jobSelector }}[30m])
            or max_over_time(kube_pod_container_status_terminated_reason{ {{- $podMatchers }},reason="OOMKilled"}[30m]) == 1
            unless kube_pod_container_status_terminated_reason{ {{- $podMatchers }},reason="OOMKilled"} offset 30m == 1
            or kube_pod_container_status_last_terminated_reason{ {{- $podMatchers }},reason="OOMKilled"} == 1
            and on (pod, container) increase(kube_pod_container_status_restarts_total{ {{- $podMatchers }}}[30m]) > 0
            or increase(container_oom_events_total{ {{- $podMatchers }}}[30m]) > 0)
          labels: {severity: warning, {{ $alertLabels }}}
          annotations:
            summary: In the last 30 minutes, onejob or the kernel killed part of a job because it ran out of memory.
            description: Raise resources.limits.memory, or make the job use less.
        - alert: OnejobCannotListen
          expr: max by (namespace, job) (max_over_time(onejob_unable_to_listen_seconds{{ $jobSelector }}[10m])) > 300
          labels: {severity: critical}
          annotations:
            summary: Agents have been unable to listen for jobs for over 5 minutes.
            description: Check the service's status, the network and the proxy. The pods' logs give the cause.
        - alert: OnejobQuotaLow
          expr: >-
            min by (namespace, job) (onejob_api_quota_remaining{{ $jobSelector }} / (onejob_api_quota_limit{{ $jobSelector }} > 0)
            unless on (pod) onejob_phase{{ $jobSelectorPrefix }},phase="busy"} == 1) < 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Less than 10% of the API quota remains. Once it is exhausted, no agent can register.
            description: Give KEDA a credential of its own, list keda.repositories, or raise keda.pollingInterval.
        - alert: OnejobAgentExpiring
          expr: max by (namespace, job) (last_over_time(onejob_agent_expiry_timestamp_seconds{{ $jobSelector }}[1d]) > 0) - time() < 7 * 86400
          labels: {severity: warning}
          annotations:
            summary: The service will reject this version of the agent within a week.
            description: Rebuild the image with a newer agent, and upgrade the release.
        {{- if .Values.sweeper.enabled }}
        {{- $every := include "onejob.toSeconds" (list "sweeper.every" .Values.sweeper.every) }}
        - alert: OnejobSweeperFailing
          expr: absent(onejob_sweep_last_success_timestamp_seconds{{ $jobSelector }} > time() - {{ mul 3 $every }})
          for: 15m
          labels: {severity: warning, {{ $alertLabels }}}
          annotations:
            summary: The sweeper is down, or its last three sweeps failed.
            description: Its log gives the cause. If the credential has expired, no agent can register either.
        - alert: OnejobAgentsKilled
          expr: sum by (namespace, job) (increase(onejob_sweep_removals_total{{ $jobSelector }}[1h])) > 5
          labels: {severity: warning}
          annotations:
            summary: The sweeper removed over 5 stale agents in an hour, so pods are being killed, possibly during jobs.
            description: Check for OOM kills, evictions, lost nodes, and drains that grant less than stopTimeout.
        {{- end }}
{{- end }}

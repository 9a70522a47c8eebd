{{- /*
Azure fails a job that no registered agent could run, and KEDA counts the jobs that this one could.
This Job is not a hook, so an outage blocks no upgrade or rollback. It retries until the placeholder has the agents' capabilities.
A Job's template is immutable, so the name includes a hash of the template.
*/}}
{{- if eq (include "onejob.service" . | fromJson).platform "azure" }}
{{- $pod := include "onejob.agentPodTemplate" (list . "agent" "placeholder") | fromYaml }}
{{- $_ := set $pod.spec "restartPolicy" "OnFailure" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "onejob.metadata" (list . (print "-placeholder-" (toJson $pod | sha256sum | trunc 6))) | nindent 2 }}
spec:
  backoffLimit: 1000000
  template:
    {{- toYaml $pod | nindent 4 }}
{{- end }}

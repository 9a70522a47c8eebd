# Values for actions-runner-controller's gha-runner-scale-set chart. Build the image from arc/Dockerfile, set it
# and the organisation here, then:
#   kubectl create secret generic onejob-arc --from-literal=github_token="$TOKEN"
#   helm install onejob "$CHART" --values arc-values.yaml
# The controller registers, removes and scales the runners, so the pod gets no token and no idle timeout.
githubConfigUrl: https://github.com/my-org
githubConfigSecret: onejob-arc
minRunners: 0
maxRunners: 20
# For jobs that use Docker, add one of the chart's modes:
# containerMode: {type: dind}

template:
  spec:
    restartPolicy: Never
    terminationGracePeriodSeconds: 3600 # keep equal to ONEJOB_STOP_TIMEOUT
    securityContext:
      fsGroup: 123 # the image's docker group, so that the runner can write the kubernetes mode's volume
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: runner # the controller looks for this name
        image: onejob-arc:latest # prefix your registry
        # The chart's own command is run.sh, which bypasses the image's ENTRYPOINT.
        command: [/usr/local/bin/onejob]
        env:
          - {name: ONEJOB_STOP_TIMEOUT, value: 1h}
        resources:
          requests: {cpu: "1", memory: 2Gi}
          limits: {memory: 4Gi}
        securityContext:
          runAsNonRoot: true # not for the whole pod, as the dind mode adds a sidecar that runs as root
          allowPrivilegeEscalation: false # this also disables the image's sudo
          capabilities: {drop: [ALL]}

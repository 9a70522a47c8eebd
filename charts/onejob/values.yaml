# The repository, organisation, enterprise or Azure DevOps organisation, as copied from a browser. Required.
# For Azure DevOps Server, end it at the collection.
url: ""
# github or azure. Required only for a self-hosted server.
platform: ""
# Azure pool, or GitHub runner group. Empty means Default.
pool: ""

# An image whose entrypoint is onejob, with a numeric user other than root. Required.
image: ""
imagePullPolicy: ""
imagePullSecrets: []
# amd64 or arm64. It selects the nodes, and the label that KEDA counts.
arch: amd64

# One credential.
auth:
  # A Secret that holds the access token, or with app.id the App's private key.
  existingSecret: ""
  # Its key. Empty means token, or for an App appKey.
  existingSecretKey: ""
  # The access token itself, which Helm then stores with the release.
  token: ""
  # A GitHub App. KEDA needs both numbers. The private key is in existingSecret, or here.
  app:
    id: ""
    installationId: ""
    key: ""
  # An Entra identity that is federated with serviceAccountName.
  workloadIdentity:
    tenantId: ""
    clientId: ""
  # Mount the token or key as a file, so that running agents get updates of the Secret. Every node then needs
  # Landlock, which hides the file from jobs; without it, agents fail to start.
  asFile: false

github:
  labels: []
  # Add self-hosted, Linux and the architecture.
  defaultLabels: true
  # Empty means the API URL that is derived from url.
  apiUrl: ""

azure:
  # Variables for the agents and the placeholder, which pipelines can demand. Quote every version that has a dot, as in "3.10" or "8.0".
  capabilities: {}
  # Empty means NAMESPACE-RELEASE-placeholder. It must be unique in the pool.
  placeholderName: ""

# Durations are written as 90s, 45m or 1h30m.
# The grace period of both the pod and onejob: how long a job may continue after its pod is deleted.
stopTimeout: 1h
# KEDA never scales down, so an agent that gets no job exits after this timeout.
idleTimeout: 5m
# A job that runs longer is cancelled.
jobTimeout: 6h

# Without KEDA, the number of agents. With KEDA, the minimum number, including busy ones: it does not guarantee an idle agent.
# An agent that KEDA started still exits after idleTimeout, and the next poll replaces it.
warmAgents: 0

keda:
  enabled: true
  # As "2.20.2". Empty means the version on KEDA's ScaledJob definition in the cluster.
  version: ""
  maxAgents: 20
  # In seconds. On GitHub, each poll costs two calls for each repository.
  pollingInterval: 30
  # GitHub: the organisation's repositories to watch. Without a list, KEDA spends the rate limit on all of them.
  repositories: []
  # Azure: count the jobs with no other demands than these, instead of those that the placeholder could run.
  demands: []
  # Additional trigger fields, which override the chart's.
  metadata: {}
  # A separate credential for KEDA, with the same fields as auth. Empty means the agents'.
  auth: {}
  # After an upgrade or a rollback, delete the pods that are still Pending with the old values.
  # The image needs curl, and whoever runs Helm must be allowed to create a Role.
  deletePendingPods: true
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 10

# Before each install and upgrade, run "onejob check" in an agent's pod. On GitHub, also test what KEDA is to watch.
check:
  enabled: true

# Removes the registrations of pods that were killed.
sweeper:
  enabled: true
  every: 5m
  minAge: 10m
  # Empty means the agents' image.
  image: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  # Not the agents', so that the sweeper keeps no build node from scaling down.
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A Docker daemon as a sidecar of each agent. It is privileged, and the agents' image needs the client.
docker:
  enabled: false
  image: docker:29-dind
  # Additional arguments of dockerd.
  args: []
  resources: {}
  # Where the agents' image has the agent. Empty means /home/runner, or on Azure /azp.
  agentDir: ""
  # The image's tool cache. Empty means /opt/hostedtoolcache. Each pod copies it to a volume that the daemon also mounts,
  # unless volumeMounts has one there.
  toolCache: ""

# Private certificate authorities, for onejob, the agent, jobs and the Docker daemon. KEDA needs its own.
ca:
  existingConfigMap: ""

proxy:
  url: ""
  # For a URL with a password: a Secret that holds it under the key url.
  existingSecret: ""
  noProxy: []

# Both need the Prometheus Operator. The alerts on failed starts, lost jobs and memory also need kube-state-metrics.
monitoring:
  podMonitor: false
  alerts: false
  # Labels by which your Prometheus selects them.
  labels: {}

# The remaining values are Kubernetes fields of the agents' pods. The sweeper gets env, envFrom,
# serviceAccountName, podLabels and both security contexts too.
# Azure shows these variables as capabilities, unless VSO_AGENT_IGNORE names them.
env: []
envFrom: []
resources:
  # Storage has no limit, because a pod that exceeds it is evicted during its job.
  requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 5Gi}
  limits: {memory: 4Gi}
volumes: []
volumeMounts: []
initContainers: []
# Started before the agent, and stopped after it.
sidecars: []
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
runtimeClassName: ""
podLabels: {}
podAnnotations: {}
# An existing account. Jobs get its token only with automountServiceAccountToken.
serviceAccountName: ""
automountServiceAccountToken: false
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

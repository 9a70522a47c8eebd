# Adds Node.js 6, 10 and 16 to Azure's agent, for tasks that still need them. Build onejob-azure first, then:
#   docker build -t my-agent docs/examples/azure-legacy-node
ARG AGENT_IMAGE=onejob-azure

# 5.282 is the last agent that bundles them.
FROM ${AGENT_IMAGE} AS legacy
ARG AGENT_VERSION=5.282.4
ARG AGENT_MIRROR
ARG AGENT_SHA256
RUN onejob install --agent-dir /tmp/agent \
    --agent-version "$AGENT_VERSION" --agent-mirror "$AGENT_MIRROR" --agent-sha256 "$AGENT_SHA256"

FROM ${AGENT_IMAGE}
COPY --from=legacy --chown=agent:agent /tmp/agent/externals/node /azp/externals/node
COPY --from=legacy --chown=agent:agent /tmp/agent/externals/node10 /azp/externals/node10
COPY --from=legacy --chown=agent:agent /tmp/agent/externals/node16 /azp/externals/node16

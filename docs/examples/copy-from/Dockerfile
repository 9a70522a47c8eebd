# Turns a Debian or Ubuntu image of your own into an agent. Build the onejob image first, then:
#   docker build -t my-agent --build-arg PLATFORM=azure docs/examples/copy-from
ARG ONEJOB_IMAGE=onejob
ARG BASE_IMAGE=ubuntu:24.04

FROM ${ONEJOB_IMAGE} AS entrypoint

FROM ${BASE_IMAGE} AS base
# Both agents need ICU, whose package is numbered differently in each release.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git libkrb5-3 zlib1g '?name(^libicu[0-9]+$)' \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1001 --create-home agent \
    && install -d -o agent -g agent /agent
COPY --from=entrypoint /onejob /usr/local/bin/onejob

# A stage of its own keeps the mirror's address out of the image's history.
FROM base AS agent
ARG PLATFORM=github
ARG AGENT_VERSION
ARG AGENT_MIRROR
ARG AGENT_SHA256
RUN onejob install --platform "$PLATFORM" --agent-dir /agent \
    --agent-version "$AGENT_VERSION" --agent-mirror "$AGENT_MIRROR" --agent-sha256 "$AGENT_SHA256"

FROM base
COPY --from=agent --chown=agent:agent /agent /agent
WORKDIR /agent
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

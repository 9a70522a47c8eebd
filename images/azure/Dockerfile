# An Azure Pipelines agent that runs one job. From the repository's root:
#   docker build -f images/azure/Dockerfile -t onejob-azure .
# With --target full it also has sudo, Docker and a compiler.
ARG GO_IMAGE=golang:1.27
ARG BASE_IMAGE=ubuntu:24.04

# The classic builder sets neither BUILDPLATFORM nor TARGETARCH, and builds for the host architecture.
FROM --platform=${BUILDPLATFORM:-linux} ${GO_IMAGE} AS build
ARG GOPROXY
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY supervisor supervisor
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH="$TARGETARCH" go build -trimpath -buildvcs=false \
    -ldflags "-s -w -X main.version=$VERSION" -o /onejob ./cmd/onejob

FROM ${BASE_IMAGE} AS packages
COPY images/packages.sh /usr/local/share/onejob/
RUN sh /usr/local/share/onejob/packages.sh default
# Prebuilt Python and Ruby expect the tool cache at this path.
RUN install -d -m 1777 /opt/hostedtoolcache
ENV LANG=C.UTF-8

FROM packages AS base
COPY images/create-user.sh /usr/local/share/onejob/
RUN sh /usr/local/share/onejob/create-user.sh agent /azp
COPY --from=build /onejob /usr/local/bin/onejob

# A separate stage keeps the mirror URL out of the image's history.
FROM base AS agent
ARG AGENT_VERSION
ARG AGENT_MIRROR
ARG AGENT_SHA256
RUN onejob install --platform azure --agent-dir /agent \
    --agent-version "$AGENT_VERSION" --agent-mirror "$AGENT_MIRROR" --agent-sha256 "$AGENT_SHA256" >/agent-version

# Not based on the default image, so that a new agent or onejob does not invalidate the cached package layer.
FROM packages AS full
RUN sh /usr/local/share/onejob/packages.sh full
COPY images/create-user.sh /usr/local/share/onejob/
RUN sh /usr/local/share/onejob/create-user.sh agent /azp \
    && usermod --append --groups docker agent \
    && echo 'agent ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/agent && chmod 440 /etc/sudoers.d/agent
COPY --from=build /onejob /usr/local/bin/onejob
COPY --from=agent --chown=agent:agent /agent /azp
COPY --from=agent /agent-version /etc/onejob/agent-version
ARG VERSION=dev
LABEL org.opencontainers.image.title="onejob-azure" \
      org.opencontainers.image.description="An Azure Pipelines agent that runs one job and deregisters" \
      org.opencontainers.image.version="$VERSION"
ENV ONEJOB_PLATFORM=azure ONEJOB_AGENT_DIR=/azp AGENT_TOOLSDIRECTORY=/opt/hostedtoolcache
WORKDIR /azp
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

# The default image. A stage has only one parent, so it repeats the final instructions of the full stage.
FROM base
COPY --from=agent --chown=agent:agent /agent /azp
COPY --from=agent /agent-version /etc/onejob/agent-version
ARG VERSION=dev
LABEL org.opencontainers.image.title="onejob-azure" \
      org.opencontainers.image.description="An Azure Pipelines agent that runs one job and deregisters" \
      org.opencontainers.image.version="$VERSION"
ENV ONEJOB_PLATFORM=azure ONEJOB_AGENT_DIR=/azp AGENT_TOOLSDIRECTORY=/opt/hostedtoolcache
WORKDIR /azp
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

# A GitHub Actions runner that runs one job. From the repository's root:
#   docker build -f images/github/Dockerfile -t onejob-github .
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
# The user and the directory are those of GitHub's own image, which actions-runner-controller assumes.
COPY images/create-user.sh /usr/local/share/onejob/
RUN sh /usr/local/share/onejob/create-user.sh runner /home/runner
COPY --from=build /onejob /usr/local/bin/onejob

# A separate stage keeps the mirror URL out of the image's history.
FROM base AS agent
ARG AGENT_VERSION
ARG AGENT_MIRROR
ARG AGENT_SHA256
RUN onejob install --platform github --agent-dir /agent \
    --agent-version "$AGENT_VERSION" --agent-mirror "$AGENT_MIRROR" --agent-sha256 "$AGENT_SHA256" >/agent-version

# A separate stage keeps a token in ACTIONS_API_URL out of the image's history.
FROM packages AS actions
COPY images/github/cache-actions.sh /cache-actions
ARG CACHED_ACTIONS
ARG ACTIONS_API_URL
RUN chmod 755 /cache-actions && ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE=/actions /cache-actions "$CACHED_ACTIONS"

# Not based on the default image, so that a new agent or onejob does not invalidate the cached package layer.
FROM packages AS full
RUN sh /usr/local/share/onejob/packages.sh full
COPY images/create-user.sh /usr/local/share/onejob/
RUN sh /usr/local/share/onejob/create-user.sh runner /home/runner \
    && usermod --append --groups docker runner \
    && echo 'runner ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/runner && chmod 440 /etc/sudoers.d/runner
COPY --from=build /onejob /usr/local/bin/onejob
COPY --from=agent --chown=runner:runner /agent /home/runner
COPY --from=agent /agent-version /etc/onejob/agent-version
COPY --from=actions /cache-actions /usr/local/bin/cache-actions
COPY --from=actions /actions /opt/actionarchivecache
ARG VERSION=dev
LABEL org.opencontainers.image.title="onejob-github" \
      org.opencontainers.image.description="A GitHub Actions runner that runs one job and deregisters" \
      org.opencontainers.image.version="$VERSION"
ENV ONEJOB_PLATFORM=github ONEJOB_AGENT_DIR=/home/runner RUNNER_TOOL_CACHE=/opt/hostedtoolcache \
    ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE=/opt/actionarchivecache
WORKDIR /home/runner
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

# The default image. A stage has only one parent, so it repeats the final instructions of the full stage.
FROM base
COPY --from=agent --chown=runner:runner /agent /home/runner
COPY --from=agent /agent-version /etc/onejob/agent-version
COPY --from=actions /cache-actions /usr/local/bin/cache-actions
COPY --from=actions /actions /opt/actionarchivecache
ARG VERSION=dev
LABEL org.opencontainers.image.title="onejob-github" \
      org.opencontainers.image.description="A GitHub Actions runner that runs one job and deregisters" \
      org.opencontainers.image.version="$VERSION"
ENV ONEJOB_PLATFORM=github ONEJOB_AGENT_DIR=/home/runner RUNNER_TOOL_CACHE=/opt/hostedtoolcache \
    ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE=/opt/actionarchivecache
WORKDIR /home/runner
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

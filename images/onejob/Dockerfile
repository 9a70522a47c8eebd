# The binary, for COPY --from and for `onejob sweep`. From the repository's root:
#   docker build -f images/onejob/Dockerfile -t onejob .
ARG GO_IMAGE=golang:1.27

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

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /onejob /onejob
ARG VERSION=dev
LABEL org.opencontainers.image.title="onejob" \
      org.opencontainers.image.description="PID 1 for CI agents that run one job and deregister" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.licenses="MIT"
USER 1001
ENTRYPOINT ["/onejob"]

ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY root /usr/local/go
COPY modules /go/pkg/mod
COPY cache /go/cache
ENV PATH=/usr/local/go/bin:/usr/sbin:/usr/bin:/sbin:/bin GOPATH=/go GOCACHE=/go/cache GOTOOLCHAIN=local

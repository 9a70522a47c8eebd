# Adds pip, and the variables of the tools that install-tools.sh installs. Go and Node.js are mounted in /toolchains.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
USER 0
RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-pip-whl \
    && install -d -o runner -g runner /opt/cargo
USER 1001
ENV PATH=/home/runner/.local/bin:/toolchains/node/bin:/toolchains/go/bin:/usr/local/bin:/usr/bin:/bin \
    OPENSSL_CONF=/toolchains/node/ssl/openssl.cnf \
    NPM_CONFIG_PREFIX=/home/runner/.local NPM_CONFIG_AUDIT=false NPM_CONFIG_UPDATE_NOTIFIER=false \
    PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INDEX=1 PIP_TRUSTED_HOST=127.0.0.1 \
    GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=-mod=mod GOPROXY=off \
    CARGO_HOME=/opt/cargo

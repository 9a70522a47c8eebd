# Adds tools to a ready agent. Build onejob-github or onejob-azure first, then:
#   docker build -t my-agent docs/examples/from
ARG AGENT_IMAGE=onejob-github
FROM ${AGENT_IMAGE}

USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends make \
    && rm -rf /var/lib/apt/lists/*
USER 1001

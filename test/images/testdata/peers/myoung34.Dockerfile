# The layout of myoung34/github-runner, and of AVM's GitHub image for Container Apps.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ADD github.tar.gz /actions-runner
COPY old-script /entrypoint.sh
RUN groupadd --gid 121 runner && useradd --create-home --uid 1001 --gid 121 runner \
    && mkdir /_work /opt/hostedtoolcache && chown -R runner /_work /opt/hostedtoolcache /actions-runner
ENV AGENT_TOOLSDIRECTORY=/opt/hostedtoolcache
WORKDIR /actions-runner
ENTRYPOINT ["/entrypoint.sh"]
CMD ["./bin/Runner.Listener", "run", "--startuptype", "service"]

# The layout of GitHub's own image, with what users bake into it. The agent's directory is the home.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ADD github.tar.gz /home/runner
COPY old-script /home/runner/run.sh
RUN groupadd --gid 123 docker && useradd --uid 1001 --groups docker runner && cd /home/runner \
    && mkdir -p _work/_tool/node/20.0.0 && echo node >_work/_tool/node/20.0.0/x64.complete && echo git >.gitconfig && echo npm >.npmrc \
    && chown -R runner:docker . && chmod 777 .
ENV RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1
USER runner
WORKDIR /home/runner

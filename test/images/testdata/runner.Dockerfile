# Stands in for GitHub's own runner image: its user, groups, folders and variables, and no entrypoint.
ARG BASE_IMAGE
ARG AGENT_IMAGE
FROM ${AGENT_IMAGE} AS agent

FROM ${BASE_IMAGE}
RUN groupadd --gid 123 docker && useradd --uid 1001 --groups docker --create-home runner && chmod 777 /home/runner
COPY --from=agent --chown=runner:docker /home/runner /home/runner
ENV RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1
WORKDIR /home/runner
USER runner

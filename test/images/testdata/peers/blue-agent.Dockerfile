# The layout of blue-agent. Its init is an ENTRYPOINT that passes its command on.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ADD azure.tar.gz /app-root/azp-agent
COPY old-script /app-root/azp-agent/start.sh
RUN mkdir -p /app-root/.local/tmp && chmod -R a+w /app-root/azp-agent
ENV USER=root HOME=/app-root TMPDIR=/app-root/.local/tmp agent.disableupdate=1 \
    AZP_HOME=/app-root/azp-agent AZP_WORK=/app-root/azp-work AZP_CUSTOM_CERT_PEM=/app-root/azp-custom-certs
USER 0:0
WORKDIR /app-root/azp-agent
ENTRYPOINT ["/usr/bin/env"]
CMD ["bash", "start.sh"]

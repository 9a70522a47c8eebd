# The layout of AVM's Azure image for Container Apps: a user of its own, and no agent.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY old-script /azp/start.sh
RUN useradd --create-home agent && chown -R agent: /azp
ENV TARGETARCH=linux-x64
USER agent
WORKDIR /azp
ENTRYPOINT ["./start.sh"]

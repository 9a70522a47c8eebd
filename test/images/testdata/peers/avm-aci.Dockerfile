# The layout of AVM's Azure image for Container Instances: root, no agent, and the script as its command.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY old-script /azp/start.sh
WORKDIR /azp
CMD ["./start.sh"]

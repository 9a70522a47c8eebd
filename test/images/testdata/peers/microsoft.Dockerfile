# The layout of the image in Microsoft's manual, and of the Container Apps tutorial's: root, and no agent.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY old-script /azp/start.sh
ENV TARGETARCH=linux-x64
WORKDIR /azp
ENTRYPOINT ./start.sh

# An SSH server that accepts the key in /client-key for the user "deploy".
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends openssh-server \
    && useradd --create-home --password '*' deploy && mkdir -p /run/sshd \
    && ssh-keygen -q -t ed25519 -N '' -f /client-key
ENTRYPOINT ["/usr/sbin/sshd", "-D", "-e", "-o", "AuthorizedKeysFile=/client-key.pub"]

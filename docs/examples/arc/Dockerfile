# Adds onejob to GitHub's own runner image, which has the container hooks and the Docker client that the kubernetes
# and dind modes of actions-runner-controller need. Build the onejob image first. Then, with RUNNER_IMAGE set to the
# image that `helm show values "$CHART"` names:
#   docker build -t onejob-arc --build-arg RUNNER_IMAGE docs/examples/arc
ARG ONEJOB_IMAGE=onejob
ARG RUNNER_IMAGE

FROM ${ONEJOB_IMAGE} AS entrypoint

FROM ${RUNNER_IMAGE}
COPY --from=entrypoint /onejob /usr/local/bin/onejob
# The image's own user, by number, so that Kubernetes can verify runAsNonRoot.
USER 1001
ENTRYPOINT ["/usr/local/bin/onejob"]

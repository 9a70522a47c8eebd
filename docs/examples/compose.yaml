# Two agents that serve job after job, and a sweeper. A job's changes are rolled back, except on the cache volumes.
# From this directory:
#   export ONEJOB_PLATFORM=github AGENT_HOME=/home/runner    # or azure and /home/agent
#   export ONEJOB_URL=https://github.com/my-org ONEJOB_TOKEN=...
#   docker compose up --build --detach
name: onejob

x-settings: &settings
  ONEJOB_PLATFORM: ${ONEJOB_PLATFORM:?set it to github or azure}
  ONEJOB_URL: ${ONEJOB_URL:?set it to the organisation or repository}
  ONEJOB_TOKEN: ${ONEJOB_TOKEN:?set it to a token that may register agents}
  ONEJOB_POOL: # passed on if set

x-hardening: &hardening
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  agent-1:
    <<: *hardening
    build:
      context: ../..
      dockerfile: images/${ONEJOB_PLATFORM}/Dockerfile
      args:
        CACHED_ACTIONS: # passed on if set
    environment:
      <<: *settings
      ONEJOB_REPEAT: "true"
      ONEJOB_STOP_TIMEOUT: 10m
    stop_grace_period: 10m # keep equal to ONEJOB_STOP_TIMEOUT
    restart: always
    volumes:
      # These caches are safe for concurrent jobs, so the agents share them.
      - npm:${AGENT_HOME:?set it to /home/runner for github, or /home/agent for azure}/.npm
      - go-modules:${AGENT_HOME}/go/pkg/mod
      - go-build:${AGENT_HOME}/.cache/go-build
      - pip:${AGENT_HOME}/.cache/pip
      # The tool cache is not, so each agent has its own. Add Maven's, Gradle's, NuGet's or Cargo's in the same way.
      - tools-1:/opt/hostedtoolcache

  agent-2:
    extends: agent-1
    volumes:
      - tools-2:/opt/hostedtoolcache

  sweep:
    <<: *hardening
    read_only: true
    build:
      context: ../..
      dockerfile: images/onejob/Dockerfile
    command: [sweep, --every, 30m]
    environment: *settings
    restart: always

volumes:
  npm:
  go-modules:
  go-build:
  pip:
  tools-1:
  tools-2:

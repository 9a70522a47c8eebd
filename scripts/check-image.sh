#!/usr/bin/env bash
# Checks that IMAGE contains onejob VERSION. With a platform, it also checks that the image's agent starts, and that the
# image runs a job on the simulator and deregisters. The Docker daemon must run on this machine.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
	echo "check-image.sh: $1" >&2
	exit "${2-1}"
}
image=${1-} version=${2-} platform=${3-}
[[ $version && $platform =~ ^(github|azure)?$ ]] || fail "usage: check-image.sh IMAGE VERSION [github|azure]" 64

actual_version=$(docker run --rm --network none "$image" version)
[[ $actual_version == "onejob $version" ]] || fail "$image contains $actual_version, not $version"
[[ $platform ]] || exit 0

# shellcheck disable=SC2016 # the container's shell expands it
docker run --rm --network none --entrypoint sh "$image" -c \
	'test "$("$ONEJOB_AGENT_DIR"/bin/*.Listener --version)" = "$(cat /etc/onejob/agent-version)"' ||
	fail "the agent in $image does not start, or is not the version in /etc/onejob/agent-version"

# The fake agent runs the job, so that a release does not depend on simulator support for a new agent version.
# The simulator prints the docker command to run, and fails unless the job succeeds and the agent is removed.
echo 'job git --version' | go run ./test/simserve -platform "$platform" -image "$image" -standin -for 3m |
	while IFS= read -r line; do
		echo "$line"
		if [[ $line == '  docker run '* ]]; then eval "${line/docker run/docker run -e ONEJOB_IDLE_TIMEOUT=2m}" </dev/null; fi
	done || fail "$image did not complete a job"

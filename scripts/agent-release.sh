#!/usr/bin/env bash
# Prints AGENT_VERSION and AGENT_SHA256 of a vendor's latest agent, for amd64 and arm64, as build arguments.
# It uses gh to authenticate, because the anonymous rate limit is often exhausted on a shared IP address.
set -euo pipefail

case ${1-} in
github) repository=actions/runner product=actions-runner ;;
azure) repository=microsoft/azure-pipelines-agent product=vsts-agent ;;
*)
	echo "usage: agent-release.sh github|azure" >&2
	exit 64
	;;
esac

fail() {
	echo "agent-release.sh: $1" >&2
	exit 70
}

release=$(gh api "repos/$repository/releases/latest")
version=$(jq -r '.tag_name | ltrimstr("v")' <<<"$release")
[[ $version =~ ^[0-9][0-9.]*$ ]] || fail "the latest release of $repository has no version"

sums=()
for architecture in x64 arm64; do
	file=$product-linux-$architecture-$version.tar.gz
	# Both vendors' notes have a file's name and its checksum on one line.
	sum=$(jq -r .body <<<"$release" | grep -F "$file" | grep -Eiow '[0-9a-f]{64}' | sort -u) || true
	((${#sum} == 64)) || fail "the release notes do not give exactly one checksum for $file"
	sums+=("$sum")
done
echo "AGENT_VERSION=$version"
echo "AGENT_SHA256=${sums[0]},${sums[1]}"

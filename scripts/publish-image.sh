#!/usr/bin/env bash
# Publishes one image in two steps, so that it can be signed in between. It needs buildx, QEMU, gh and a login.
#   push NAME VERSION   builds it, pushes it with no tag, checks it, and prints name=... and digest=...
#   tag NAME@DIGEST VERSION   adds the release's tags, and "latest" if it is the latest GitHub release
# NAME ends in onejob, or in onejob-PLATFORM with or without -full.
set -euo pipefail
cd "$(dirname "$0")/.."

exit_with_usage() {
	echo "usage: publish-image.sh push NAME VERSION | tag NAME@DIGEST VERSION" >&2
	exit 64
}
(($# == 3)) || exit_with_usage
name=${2,,} version=$3

push_image() {
	local image_dir=${name##*/} options=() platform=() agent
	if [[ $image_dir == *-full ]]; then options+=(--target full); fi
	image_dir=${image_dir%-full}
	image_dir=${image_dir#onejob-}
	if [[ $image_dir != onejob ]]; then
		platform=("$image_dir")
		agent=$(scripts/agent-release.sh "$image_dir")
		for argument in $agent; do options+=(--build-arg "$argument"); done
	fi

	metadata=$(mktemp)
	trap 'rm -f "$metadata"' EXIT
	docker buildx build --file "images/$image_dir/Dockerfile" "${options[@]}" --build-arg "VERSION=$version" \
		--platform linux/amd64,linux/arm64 --pull --sbom=true --provenance=mode=max \
		--label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
		--label "org.opencontainers.image.revision=$(git rev-parse HEAD)" \
		--output "type=image,name=$name,push-by-digest=true,name-canonical=true,push=true" --metadata-file "$metadata" .
	digest=$(jq --exit-status --raw-output '."containerimage.digest"' "$metadata")

	# .NET is not supported under QEMU, so on arm64 only onejob itself is run.
	DOCKER_DEFAULT_PLATFORM=linux/arm64 scripts/check-image.sh "$name@$digest" "$version"
	docker image rm "$name@$digest" # the Docker daemon may store only one architecture under a digest
	DOCKER_DEFAULT_PLATFORM=linux/amd64 scripts/check-image.sh "$name@$digest" "$version" "${platform[@]}"
}

case $1 in
push)
	push_image >&2
	printf 'name=%s\ndigest=%s\n' "$name" "$digest"
	;;
tag)
	tags=(--tag "${name%@*}:$version" --tag "${name%@*}:$version-$(date -u +%Y%m%d)")
	latest=$(gh release list --limit 1000 --json tagName,isLatest | jq --raw-output '.[] | select(.isLatest) | .tagName')
	if [[ $version == "$latest" ]]; then tags+=(--tag "${name%@*}:latest"); fi
	docker buildx imagetools create "${tags[@]}" "$name"
	;;
*) exit_with_usage ;;
esac

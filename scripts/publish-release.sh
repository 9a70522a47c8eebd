#!/usr/bin/env bash
# Publishes FILE... as the GitHub release of the tag VERSION. It is safe to run again after a failure.
# A published release can be immutable, so the files go to a draft, which is published last.
set -euo pipefail

version=${1:?usage: publish-release.sh VERSION FILE...}
shift

releases=$(gh release list --limit 1000 --json tagName,isDraft,isLatest)
draft=$(jq --arg tag "$version" '.[] | select(.tagName == $tag) | .isDraft' <<<"$releases")
case $draft in
'')
	prerelease=false
	[[ $version != *-* ]] || prerelease=true
	gh release create "$version" --draft --verify-tag --generate-notes "--prerelease=$prerelease"
	;;
false)
	assets=$(gh release view "$version" --json assets)
	if jq --exit-status 'any(.assets[]; .name == "SHA256SUMS")' <<<"$assets" >/dev/null; then
		echo "$version is published already; its files are not replaced."
		exit
	fi
	echo "$version was published without its files. If it is immutable, the upload will fail: push a new tag, and do not create the release manually." >&2
	;;
esac
gh release upload "$version" --clobber "$@"

# GitHub would make a fix to an older version the latest release, and the weekly rebuild uses the latest release.
highest=$(jq --raw-output --arg tag "$version" '$tag, (.[] | select(.isLatest) | .tagName)' <<<"$releases" | sort --version-sort | tail -n 1)
latest=false
[[ $version == *-* || $version != "$highest" ]] || latest=true
gh release edit "$version" --draft=false "--latest=$latest"

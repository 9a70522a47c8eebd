#!/bin/bash
# Downloads actions into the runner's archive cache, so that jobs need not download them.
# Usage: cache-actions OWNER/REPOSITORY[/PATH]@REF...  Commas and whitespace separate actions too.
# ACTIONS_API_URL is the root of GitHub's REST API. It may contain a token, so it is never printed.
set -euo pipefail

cache_dir=${ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE:?set it to the directory of the cache}
api_url=${ACTIONS_API_URL:-https://api.github.com}

fail() {
	echo "cache-actions: $1" >&2
	exit 1
}

request_api() {
	curl --fail --silent --show-error --location --retry 3 --speed-limit 1 --speed-time 60 "${api_url%/}/repos/$1" "${@:2}"
}

# The runner reads OWNER_REPOSITORY/SHA.tar.gz, with the repository's canonical name: Azure_login for azure/login.
cache_action() {
	local action=$1 commit archive
	[[ $action =~ ^([[:alnum:]][[:alnum:]_-]*/[[:alnum:]._-]+)(/[^@]+)?@([[:alnum:]._/+-]+)$ ]] ||
		fail "'$action' is not an action in a repository; write OWNER/REPOSITORY@REF, as in actions/checkout@v7"
	commit=$(request_api "${BASH_REMATCH[1]}/commits/${BASH_REMATCH[3]}" | jq --raw-output .url) || commit=
	[[ $commit =~ /repos/([^/]+/[^/]+)/commits/([[:xdigit:]]+)$ ]] ||
		fail "cannot resolve $action; check the spelling, and for a private repository or a rate limit, add a token to ACTIONS_API_URL"
	local repository=${BASH_REMATCH[1]} sha=${BASH_REMATCH[2]}

	archive=$cache_dir/${repository/\//_}/$sha.tar.gz
	mkdir -p "${archive%/*}"
	request_api "$repository/tarball/$sha" --output "$archive.part" || fail "cannot download $action"
	# The runner fails the job if a cached archive is invalid.
	tar --list --gzip --file "$archive.part" >/dev/null || fail "the download of $action is not a tar.gz archive; check ACTIONS_API_URL and the proxy"
	mv "$archive.part" "$archive"
	echo "cached $action as $repository@$sha"
}

umask 022
mkdir -p "$cache_dir"
[[ -w $cache_dir ]] || fail "$cache_dir is read-only for uid $EUID; in a Dockerfile, run cache-actions after USER root"

set -o noglob
IFS=$', \t\r\n'
# shellcheck disable=SC2048 # each argument is a list
for action in $*; do
	[[ -z $action ]] || cache_action "$action"
done

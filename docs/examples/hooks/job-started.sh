#!/bin/sh
# Creates a cache directory for the repository, and passes it to the steps as CACHE_DIR.
set -eu
directory=$RUNNER_TOOL_CACHE/caches/$GITHUB_REPOSITORY
mkdir -p "$directory"
echo "CACHE_DIR=$directory" >>"$GITHUB_ENV"

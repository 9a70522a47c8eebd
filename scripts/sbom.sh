#!/usr/bin/env bash
# Writes dist/onejob.spdx.json, the bill of materials of the files in dist/. It needs Docker's buildx, whose scanner makes it.
# It contains the time of the scan, so it is not among the files that "make dist" reproduces.
set -euo pipefail
cd "$(dirname "$0")/.."

temp_dir=$(mktemp -d)
trap 'rm -rf "$temp_dir"' EXIT
printf 'FROM scratch\nCOPY . /\n' | docker buildx build --sbom=true --output "type=local,dest=$temp_dir" --file - dist

# Docker wraps the document in an in-toto statement.
jq --exit-status '.predicate | select(.spdxVersion and (.packages | length > 1))' "$temp_dir/sbom.spdx.json" >dist/onejob.spdx.json

#!/usr/bin/env bash
# Installs GitHub's real runner into DIR, from conda-forge, unless it is there already.
# Tests copy it from DIR, so DIR is self-contained, with .NET and ICU. It cannot run JavaScript actions.
set -euo pipefail

dir=$(realpath -m "${1:?usage: runner.sh DIR}")
package=actions-runner=2.324.0

[[ -f $dir/.package && $(<"$dir/.package") == "$package" ]] && exit
if [[ -e $dir && ! -f $dir/.package ]]; then
	echo "$dir exists and was not created by this script. Specify a new directory." >&2
	exit 1
fi

mkdir -p "$(dirname "$dir")"
temp_dir=$(mktemp -d "$dir.XXXXXX")
trap 'rm -rf "$temp_dir"' EXIT
micromamba create --yes --quiet --prefix "$temp_dir/environment" --override-channels --channel conda-forge "$package"

runner=$temp_dir/environment/lib/actions-runner
# The runner looks for libraries here first. This Node.js works only inside the environment.
mkdir "$runner/bin/netcoredeps"
cp -L "$temp_dir"/environment/lib/libicu{data,i18n,uc}.so.[0-9][0-9] "$runner/bin/netcoredeps"
rm -r "$runner"/externals/node*
echo "$package" >"$runner/.package"
rm -rf "$dir"
mv "$runner" "$dir"

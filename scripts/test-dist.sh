#!/usr/bin/env bash
# Tests the last commit as users get it: from the files of "make dist" alone, and built in a clone. Needs root.
# In both cases, the chart is installed on a private cluster, where that binary runs a job for each simulated service.
set -euo pipefail
cd "$(dirname "$0")/.."

temp_dir=$(mktemp -d)
trap 'rm -rf "$temp_dir"' EXIT
unset VERSION MAKEFLAGS

test_on_cluster() {
	TEST_ONEJOB_BINARY=$1 TEST_CHART=$2 scripts/with-cluster.sh go test -tags cluster -count=1 -v \
		-run '^TestAnAppOrAWorkloadIdentityServesAgentsAndSweeper$' ./test/cluster | tee "$temp_dir/log"
	grep -q '^--- PASS' "$temp_dir/log" # go test also succeeds if no test has that name
}

git clone --quiet --bare "file://$PWD" "$temp_dir/origin" # a commit made meanwhile would change the version
git clone --quiet "file://$temp_dir/origin" "$temp_dir/first"
make --silent -C "$temp_dir/first" dist
mv "$temp_dir/first/dist" "$temp_dir/dist"
rm -rf "$temp_dir/first"
(cd "$temp_dir/dist" && sha256sum --check SHA256SUMS)

(umask 077 && git clone --quiet "file://$temp_dir/origin" "$temp_dir/second" && TZ=Asia/Tokyo make --silent -C "$temp_dir/second" dist)
diff --recursive "$temp_dir/dist" "$temp_dir/second/dist"
echo "Two clones built identical files."
make --silent -C "$temp_dir/second" install PREFIX="$temp_dir/installed"

go mod download # the cluster has no network to fetch modules from
test_on_cluster "$temp_dir/dist/onejob-linux-$(go env GOARCH)" "$temp_dir"/dist/onejob-*.tgz
test_on_cluster "$temp_dir/installed/bin/onejob" "$temp_dir/second/charts/onejob"

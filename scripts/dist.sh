#!/usr/bin/env bash
# Builds a release's files in dist/: the binaries, the packaged chart and their checksums.
# The same source, VERSION and Go release give the same bytes, wherever they are built.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --always --dirty)}
rm -rf dist
mkdir dist
for arch in amd64 arm64; do
	# Override the build machine's GOFLAGS and microarchitecture levels.
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch GOAMD64=v1 GOARM64=v8.0 GOFLAGS=-mod=readonly \
		go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" \
		-o "dist/onejob-linux-$arch" ./cmd/onejob
done

# Helm requires a semantic version, and before the first tag the version is a commit hash.
chart_version=${version#v}
[[ $chart_version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || chart_version=0.0.0-dev

# "helm package" would record modification times.
temp_dir=$(mktemp -d)
trap 'rm -rf "$temp_dir"' EXIT
cp -R charts/onejob LICENSE "$temp_dir"
mv "$temp_dir/LICENSE" "$temp_dir/onejob"
sed -i "s/^version:.*/version: $chart_version\nappVersion: \"${version//\//\\/}\"/" "$temp_dir/onejob/Chart.yaml"
(cd "$temp_dir" && find onejob -type f | LC_ALL=C sort |
	TAR_OPTIONS='' tar --create --files-from=- --format=ustar --mtime=2000-01-01T00:00Z --owner=0 --group=0 --numeric-owner --mode=644) |
	GZIP='' gzip --no-name >"dist/onejob-$chart_version.tgz"

cd dist
sha256sum onejob-linux-{amd64,arm64} "onejob-$chart_version.tgz" | tee SHA256SUMS

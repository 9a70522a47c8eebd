#!/usr/bin/env bash
# Type-checks and lints every module and script, and checks the binary against its size limit.
set -euo pipefail
cd "$(dirname "$0")/.."

golangci=v2.16.0
max_bytes=13000000

linter=$PWD/.tools/golangci-lint-$golangci/golangci-lint
if [[ ! -x $linter ]]; then
  GOBIN=$(dirname "$linter") go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$golangci"
fi

for module in . test/deploy; do
  (
    cd "$module"
    go mod tidy -diff
    "$linter" run ./... # includes the type check and go vet
  )
done

git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

make build
bytes=$(stat -c %s bin/onejob)
echo "bin/onejob: $bytes bytes"
if ((bytes > max_bytes)); then
  echo "bin/onejob exceeds the size limit of $max_bytes bytes." >&2
  exit 1
fi

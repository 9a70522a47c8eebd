#!/usr/bin/env bash
# Runs each fuzz target in sequence for the duration $1, because "go test -fuzz" accepts only one target.
set -euo pipefail
cd "$(dirname "$0")/.."

git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=: read -r file declaration; do
  target=${declaration#func }
  echo "== $(dirname "$file") $target"
  go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-1m}" "./$(dirname "$file")"
done

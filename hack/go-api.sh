#!/usr/bin/env bash
# Fails if a Go name that the latest release exported is gone or changed, in a package that its manual tells users to import.
set -euo pipefail
cd "$(dirname "$0")/.."

release=3bb2f1ec4c9a8a36dd104079d1d6fb35e8918fe8
packages=(pkg/scope pkg/allprojects)

if ! git cat-file -e "$release" 2>/dev/null; then
  echo "skipped: git's history does not reach back to the release" >&2
  exit 0
fi
go -C hack/tools build -o ../../bin/ golang.org/x/exp/cmd/apidiff
apidiff=$PWD/bin/apidiff
released=$(mktemp -d)
trap 'rm -rf "$released"' EXIT
git archive "$release" go.mod go.sum "${packages[@]}" | tar -x -C "$released"

for package in "${packages[@]}"; do
  (cd "$released" && "$apidiff" -w names "./$package")
  changes=$("$apidiff" -incompatible "$released/names" "./$package") # It exits 0 whatever it finds.
  if [ -n "$changes" ]; then
    printf 'error: exported Go names in %s are gone or changed:\n%s\n' "$package" "$changes" >&2
    exit 1
  fi
done

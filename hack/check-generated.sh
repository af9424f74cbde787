#!/usr/bin/env bash
# Usage: hack/check-generated.sh
# Fails if `make generate-code` would write anything other than what is here.
# It generates in a copy, so it needs no git, changes no file, and notices a file that is left over.
set -euo pipefail
cd "$(dirname "$0")/.."

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
cp -R Makefile go.mod go.sum hack pkg "$fresh"
find "$fresh/pkg" -name 'zz_generated.*' -delete
make --silent -C "$fresh" generate-code

stale=false
for generated in config/crd pkg internal/customers/openapi; do
  diff -ru "$generated" "$fresh/$generated" || stale=true
done
if $stale; then
  echo "error: generated files are stale: run make generate, and delete any that it does not write" >&2
  exit 1
fi

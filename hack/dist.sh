#!/usr/bin/env bash
# Usage: hack/dist.sh VERSION OS/ARCH...
# Writes an archive for each platform, and their checksums, to dist/.
set -euo pipefail

version=$1
shift
rm -rf dist
for platform in "$@"; do
  name="tenantplane_${version}_${platform/\//_}"
  CGO_ENABLED=0 GOOS="${platform%/*}" GOARCH="${platform#*/}" go build -trimpath -ldflags='-s -w' -o "dist/$name/" ./cmd/...
  ln -s kubectl-project "dist/$name/kubectl_complete-project"
  cp LICENSE README.md "dist/$name/"
  tar -C dist -czf "dist/$name.tar.gz" "$name"
  rm -r "dist/$name"
done

cd dist
if command -v sha256sum >/dev/null; then
  sha256sum -- *.tar.gz >checksums.txt
else
  shasum -a 256 -- *.tar.gz >checksums.txt
fi

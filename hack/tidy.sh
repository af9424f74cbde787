#!/usr/bin/env bash
# Usage: hack/tidy.sh [KUBERNETES-VERSION]
# go mod tidy for a module that needs k8s.io/kubernetes and has no replace directives.
# Kubernetes requires its staging modules at v0.0.0, so each is first pinned to its release.
set -euo pipefail

version=${1:-$(awk '$1 == "k8s.io/kubernetes" { print $2 }' go.mod)}
go mod edit -require "k8s.io/kubernetes@$version"
go mod download k8s.io/kubernetes
for module in $(awk '$1 ~ /^k8s.io\// && $2 == "v0.0.0" { print $1 }' "$(go env GOMODCACHE)/k8s.io/kubernetes@$version/go.mod"); do
  go mod edit -require "$module@v0${version#v1}"
done
go mod tidy

#!/usr/bin/env bash
# Usage: hack/go-api.sh check
#        hack/go-api.sh record FOLDER [SOURCE]
# check fails if an exported Go name of any recorded release is gone or changed.
# record saves the exported names of the tree at SOURCE, by default this one, in a release's FOLDER.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

module=github.com/tenantplane/tenantplane
# Every package that another module can import is in or below one of these.
importable=(config featuregates pkg)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go -C "$root/hack/tools" build -o "$root/bin/" golang.org/x/exp/cmd/apidiff
apidiff=$root/bin/apidiff

# describe writes a tree's types to $work. This is the slow step, so it runs once for all releases.
describe() {
  for tree in "${importable[@]}"; do
    (cd "$1" && "$apidiff" -m -w "$work/$tree" "$module/$tree")
  done
}

record() {
  describe "$2"
  mkdir -p "$1"
  for tree in "${importable[@]}"; do
    gzip -9 --no-name <"$work/$tree" >"$1/$tree.apidiff.gz"
  done
}

check() {
  describe "$root"
  local broken=false baseline changes
  for baseline in "$root"/test/promises/testdata/release-*/*.apidiff.gz; do
    gzip -d <"$baseline" >"$work/baseline"
    # apidiff exits 0 whatever it finds. On standard error it also names each internal package that it skips.
    changes=$("$apidiff" -m -incompatible "$work/baseline" "$work/$(basename "$baseline" .apidiff.gz)" 2>"$work/log") || {
      cat "$work/log" >&2
      exit 1
    }
    if [ -n "$changes" ]; then
      printf 'error: exported Go names in %s are gone or changed:\n%s\n' "${baseline#"$root"/}" "$changes" >&2
      broken=true
    fi
  done
  if $broken; then
    exit 1
  fi
}

case "${1:-}" in
check) check ;;
record) record "${2:?name the folder of the release}" "${3:-$root}" ;;
*)
  echo "usage: hack/go-api.sh check | record FOLDER [SOURCE]" >&2
  exit 2
  ;;
esac

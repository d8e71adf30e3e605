#!/usr/bin/env bash
# Prints the path of the last release's source, or with `binary` that of its
# daemon, after putting it into a cache outside the checkout if it is not there yet.
#
# It exits with 3 where git does not have the release, as in a source archive.
set -euo pipefail

commit=d629ba8
root=$(cd "$(dirname "$0")/.." && pwd)
dir=${CREDKEEPER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/credkeeper}/released-$commit

mkdir -p "$dir"
# Test packages run side by side and may both ask.
if command -v flock >/dev/null; then
  exec 9>"$dir.lock"
  flock 9
fi
if [[ ! -e $dir/.complete ]]; then
  if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "released.sh: the release $commit is not in this checkout: use a clone with its whole history" >&2
    exit 3
  fi
  git -C "$root" archive "$commit" | tar -x -C "$dir"
  touch "$dir/.complete"
fi

if [[ ${1:-} == binary ]]; then
  CGO_ENABLED=0 make -C "$dir" build VERSION=$commit >&2
  echo "$dir/bin/credkeeper"
else
  echo "$dir"
fi

#!/usr/bin/env bash
# Prints the path of a release's source or daemon, after putting it into a cache outside the checkout.
#
#   released.sh [source|binary] [COMMIT]   source and the last release are the defaults
#   released.sh list                       the commit of each release, the last release first
#
# It exits with 3 where git does not have the release, as in a source archive.
set -euo pipefail

# A new release goes first. The API check and the benchmark compare with the first; the upgrade tests start from each.
releases=(1d16f6b d629ba8)

what=${1:-source}
commit=${2:-${releases[0]}}
if [[ $what == list ]]; then
  printf '%s\n' "${releases[@]}"
  exit
fi
if [[ $what != source && $what != binary || " ${releases[*]} " != *" $commit "* ]]; then
  echo "usage: released.sh list | released.sh [source|binary] [COMMIT], where COMMIT is one of: ${releases[*]}" >&2
  exit 2
fi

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

if [[ $what == binary ]]; then
  CGO_ENABLED=0 make -C "$dir" build VERSION="$commit" BIN=bin >&2
  echo "$dir/bin/credkeeper"
else
  echo "$dir"
fi

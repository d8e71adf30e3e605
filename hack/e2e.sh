#!/usr/bin/env bash
# Runs `go test` in test/ with the given arguments, and fails if they select no test. The Makefile calls it.
#
# With --version-dependent as the first argument, it runs only the marked tests of test/e2e.
# The comment at the top of test/e2e/main_test.go says how to mark one.
set -euo pipefail
cd "$(dirname "$0")/../test"

# marked_tests prints the name of each marked test. It fails for a mark that is not in the comment of a test.
marked_tests() {
  awk '
    /^[ \t]*\/\/ Depends on the version:/ { mark = FILENAME ":" FNR; next }
    mark == "" || /^\/\// { next }
    /^func Test/ { sub(/\(.*/, "", $2); print $2; mark = ""; next }
    { print "e2e.sh: the mark at " mark " must stand right above a test" > "/dev/stderr"; exit 1 }
  ' e2e/*_test.go
}

if [[ ${1:-} == --version-dependent ]]; then
  shift
  names=$(marked_tests | paste -s -d '|' -)
  set -- "$@" "-run=^($names)\$"
fi

log=$(mktemp)
trap 'rm -f "$log"' EXIT
go test "$@" | tee "$log"
# go test passes a package in which no test matches.
if ! awk '/^ok/ && !/\[no tests to run\]/ { ran = 1 } END { exit !ran }' "$log"; then
  echo "e2e.sh: no test matches: go test $*" >&2
  exit 1
fi

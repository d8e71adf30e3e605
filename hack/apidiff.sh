#!/usr/bin/env bash
# Fails if a program written against the last release's Go packages would no longer compile.
set -euo pipefail
cd "$(dirname "$0")/.."

released=$(hack/released.sh) || case $? in
  3) echo "SKIPPED: the Go API cannot be compared with the release" >&2; exit 0 ;;
  *) exit 1 ;;
esac
module=$(go list -m)
apidiff=$(go -C hack tool -n apidiff)
old=$(mktemp)
trap 'rm -f "$old"' EXIT

(cd "$released" && "$apidiff" -m -w "$old" "$module")
# apidiff exits with 0 whatever it finds, and names each internal package on its standard error.
breaks=$("$apidiff" -m -incompatible "$old" "$module" 2> >(grep -v '^Ignoring internal package' >&2))
# A command cannot be imported, so it may move.
commands=$(go -C "$released" list -f '{{if eq .Name "main"}}- package {{.ImportPath}}: removed{{end}}' ./...)
breaks=$(grep -vxF -e "$commands" <<<"$breaks" || [[ $? == 1 ]])
if [[ -n $breaks ]]; then
  printf 'These changes break programs written against the release. Keep the old names, deprecated:\n%s\n' "$breaks" >&2
  exit 1
fi

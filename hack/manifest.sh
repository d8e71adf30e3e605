#!/usr/bin/env bash
# Prints deploy/install.yaml: the chart with its default values, in kube-system.
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(hack/program.sh helm)
echo '# Generated from deploy/chart by `make generate`. The image is a local name: see docs/guides/image.md.'
# Helm's versions differ in the comments and blank lines that they put between documents.
KUBECONFIG=/dev/null "$helm" template credkeeper deploy/chart --namespace kube-system --kube-version 1.30.0 |
  sed -e '/^# Source: /d' -e '/^[[:space:]]*$/d'

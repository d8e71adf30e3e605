#!/usr/bin/env bash
# Prints the path of a program that the tests, the demo or the linter need,
# after installing it into a cache outside the checkout if it is not there yet.
#
#   hack/program.sh kube-apiserver
#
# Sources, in order: $KUBEBUILDER_ASSETS, conda-forge when micromamba is on
# PATH, and the Go modules pinned in test/tools. K8S picks the control plane.
set -euo pipefail

program=${1:?usage: hack/program.sh NAME}
root=$(cd "$(dirname "$0")/.." && pwd)
cache=${CREDKEEPER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/credkeeper}

say() { echo "program.sh: $*" >&2; }
die() { say "$@"; exit 1; }

case ${K8S:-} in
  '' | 1.34) kubernetes=1.34.3 ;;
  1.30) kubernetes=1.30.3 ;;
  1.37) kubernetes= ;;
  *) die "K8S=$K8S is not pinned: use 1.30, 1.34 or 1.37, or set KUBEBUILDER_ASSETS" ;;
esac

# An empty conda_spec means that the program is built from source.
case $program in
  kube-apiserver)
    conda_spec=${kubernetes:+kubernetes-server=$kubernetes}
    tools=kubernetes module=k8s.io/kubernetes package=/cmd/$program minutes=10 ;;
  kube-controller-manager)
    conda_spec=${kubernetes:+kubernetes-server=$kubernetes}
    tools=kubernetes module=k8s.io/kubernetes package=/cmd/$program minutes=4 ;;
  kubectl)
    conda_spec=kubernetes-client=1.34.3
    tools=kubernetes module=k8s.io/kubernetes package=/cmd/$program minutes=2 ;;
  etcd)
    conda_spec=${kubernetes:+etcd=3.4.16}
    tools=kubernetes module=go.etcd.io/etcd/server/v3 package='' minutes=2 ;;
  stacked-etcd) K8S=1.37 KUBEBUILDER_ASSETS='' exec "$0" etcd ;;
  sample-apiserver)
    conda_spec=''
    tools=kubernetes module=k8s.io/sample-apiserver package='' minutes=4 ;;
  prometheus)
    conda_spec=${kubernetes:+prometheus=2.34.0}
    tools=prometheus module=github.com/prometheus/prometheus package=/cmd/$program minutes=4 ;;
  helm)
    conda_spec=kubernetes-helm=4.2.0
    tools=helm module=helm.sh/helm/v4 package=/cmd/$program minutes=4 ;;
  golangci-lint)
    conda_spec=golangci-lint=2.12.2
    tools=lint module=github.com/golangci/golangci-lint/v2 package=/cmd/$program minutes=3 ;;
  *) die "unknown program $program" ;;
esac

install_from_conda() {
  say "installing $conda_spec from conda-forge into $dir (seconds)"
  rm -rf "$dir"
  micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$conda_spec" >&2
}

build_from_source() {
  say "building $program $version into $dir (about $minutes minutes on 2 cores, once)"
  local ldflags='-s -w' tags='' minor=${version#v1.} stamped
  case $module in
    k8s.io/kubernetes)
      for stamped in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
        ldflags+=" -X $stamped.gitVersion=$version -X $stamped.gitMajor=1 -X $stamped.gitMinor=${minor%%.*}"
      done ;;
    github.com/prometheus/prometheus)
      tags=remove_all_sd
      ldflags+=" -X github.com/prometheus/common/version.Version=${version#v}" ;;
  esac
  CGO_ENABLED=0 go -C "$root/test/tools/$tools" build -trimpath -tags "$tags" -ldflags "$ldflags" \
    -o "$dir/bin/$program" "$module$package"
}

if [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$program ]]; then
  echo "$KUBEBUILDER_ASSETS/$program"
  exit
fi

if [[ -n $conda_spec ]] && command -v micromamba >/dev/null; then
  dir=$cache/${conda_spec/=/-} install=install_from_conda
elif [[ -n $conda_spec && -n ${K8S:-} && $program == kube-* ]]; then
  die "K8S=$K8S comes from conda-forge: put micromamba on PATH, or use K8S=1.37"
else
  version=$(awk -v module="$module" '{ sub(/^require /, "") } $1 == module { print ($2 == "=>" ? $4 : $2); exit }' "$root/test/tools/$tools/go.mod")
  dir=$cache/$program-$version install=build_from_source
fi

mkdir -p "$cache"
# Test packages run side by side and may ask for the same program.
if command -v flock >/dev/null; then
  exec 9>"$dir.lock"
  flock 9
fi
if [[ ! -e $dir/.complete ]]; then
  $install
  touch "$dir/.complete"
fi
echo "$dir/bin/$program"

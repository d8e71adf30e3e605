#!/bin/bash
# The single actions of a CA rotation, for tests that take them by hand and in a wrong order.
# It runs on a node, in a directory of its own. Arguments named CA are old or new.
set -euo pipefail
cd "$(dirname "$0")"
k8s=/etc/kubernetes pki=/etc/kubernetes/pki kubelet_pki=/var/lib/kubelet/pki
kcm=$k8s/manifests/kube-controller-manager.yaml
export KUBECONFIG=$k8s/admin.conf

# put FILE replaces a file in one step, and never with nothing.
put() { local next=${1%/*}/.next; (umask 077 && cat > "$next") && [[ -s $next ]] && mv "$next" "$1"; }
# edit is jq for YAML.
edit() { kubectl patch --local -f - --type=merge -p '{}' -o json | jq "$@" | kubectl patch --local -f - --type=merge -p '{}' -o yaml; }
await() { for _ in {1..300}; do "$@" &> /dev/null && return; sleep 1; done; echo "timed out: $*" >&2; return 1; }
certificates() { for ca; do cat "$ca.crt"; done; }
as_node() { kubectl --kubeconfig $k8s/kubelet.conf "$@"; }
node() { openssl x509 -in $kubelet_pki/kubelet-client-current.pem -noout -subject | grep -oP 'system:node:\K[^,/ ]+'; }
has() { as_node "${@:2}" -o json | jq -e "$1"; }
report() { credkeeper node report --publish > /dev/null; }

restart() { # STATIC_POD...
  local stamp=$(date +%s%N) pod
  for pod; do edit ".metadata.annotations.restarted = \"$stamp\"" < $k8s/manifests/$pod.yaml | put $k8s/manifests/$pod.yaml; done
  for pod; do await has ".metadata.annotations.restarted == \"$stamp\" and .status.containerStatuses[0].ready" -n kube-system get pod "$pod-$(node)"; done
}

kcm_flags() { # NAME=VALUE..., here and for later upgrades.
  local each='reduce ($ARGS.positional[] | capture("(?<name>[^=]+)=(?<value>.*)")) as $flag' config
  edit "$each"' (.; .spec.containers[0].command |= map(select(startswith("--\($flag.name)=") | not)) + ["--\($flag.name)=\($flag.value)"])' \
    --args "$@" < $kcm | put $kcm
  config=$(kubectl -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' |
    edit "$each"' (.; .controllerManager.extraArgs |= (. // [] | map(select(.name != $flag.name))) + [$flag])' --args "$@")
  kubectl -n kube-system patch configmap kubeadm-config -p "$(jq -n --arg c "$config" '{data: {ClusterConfiguration: $c}}')"
  restart kube-controller-manager
}
kcm_controllers() { sed -n 's/,-root-ca-cert-publisher//; s/^ *- --controllers=//p' $kcm | grep .; }

prepare() {
  [[ -e old.key ]] || cp $pki/ca.crt old.crt
  [[ -e old.key ]] || cp $pki/ca.key old.key
  [[ -e new.crt ]] || openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj "/CN=kubernetes-$(date +%F)" \
    -addext keyUsage=critical,digitalSignature,keyEncipherment,keyCertSign -keyout new.key -out new.crt 2> /dev/null
}

publish() { # CA...
  certificates "$@" > bundle.pem
  kubectl create namespace credkeeper --dry-run=client -o yaml | kubectl apply -f -
  kubectl -n credkeeper create configmap cluster-ca --from-file=ca.crt=bundle.pem --dry-run=client -o yaml | kubectl apply -f -
  credkeeper wait-root-ca --root-ca-file bundle.pem
}

# The controller manager gets files of its own, since a bundle in its signing certificate stops it.
take_over() {
  local controllers; controllers=$(kcm_controllers)
  put $pki/root-ca-bundle.crt < $pki/ca.crt
  openssl x509 -in $pki/ca.crt | put $pki/signing-ca.crt
  put $pki/signing-ca.key < $pki/ca.key
  kcm_flags "controllers=$controllers,-root-ca-cert-publisher" root-ca-file=$pki/root-ca-bundle.crt \
    cluster-signing-cert-file=$pki/signing-ca.crt cluster-signing-key-file=$pki/signing-ca.key
}

# This refuses to leave out a CA that the node still depends on.
verify_node() { # CA...
  local conf client
  for conf in $k8s/*.conf; do
    client=$(kubectl --kubeconfig "$conf" config view --minify --flatten -o jsonpath='{.users[0].user.client-certificate-data}')
    [[ ! $client ]] || base64 -d <<< "$client" | openssl verify -CAfile <(certificates "$@") > /dev/null ||
      { echo "the client certificate of $conf is from another CA: replace it first" >&2; return 1; }
  done
  [[ -e $kcm ]] || return 0
  openssl verify -CAfile <(certificates "$@") $pki/apiserver.crt $pki/apiserver-kubelet-client.crt
  [[ $(openssl x509 -in "$1.crt" -noout -pubkey) == $(openssl pkey -in $pki/ca.key -pubout) ]] ||
    { echo "$pki/ca.key is not the $1 CA's: this step is out of order" >&2; return 1; }
}

trust() { # CA..., of which the first must be the one that signs.
  local conf pods=(kube-controller-manager kube-scheduler)
  verify_node "$@"
  certificates "$@" | put $pki/ca.crt && chmod 644 $pki/ca.crt
  for conf in $k8s/*.conf; do
    kubectl --kubeconfig "$conf" config set-cluster --certificate-authority $pki/ca.crt --embed-certs \
      "$(kubectl --kubeconfig "$conf" config view --minify -o jsonpath='{.clusters[0].name}')"
  done
  if [[ -e $kcm ]]; then
    # Always old before new: a mere change of order would rewrite the legacy tokens, and have their pods named again.
    certificates $(printf '%s\n' "$@" | sort -r) | put $pki/root-ca-bundle.crt
    # The API server reads the CA for its calls to kubelets only at its start.
    if grep -q -e --kubelet-certificate-authority $k8s/manifests/kube-apiserver.yaml; then pods+=(kube-apiserver); fi
    restart "${pods[@]}"
  fi
  systemctl restart kubelet
  report
}

check() { # STEP FLAG...
  local files=($k8s/*.conf)
  credkeeper check-rotation --new-ca new.crt --old-ca old.crt --api-server-addresses endpoints "${files[@]/#/--kubeconfig-file=}" --before "$@"
}

restart_workloads() { # STEP FLAG...
  { check "$@" -o json 2> /dev/null || :; } | jq -r '.checks[] | select(.name == "pods").items[].fix | select(test(" rollout restart "))' | sh -ex
}

# The API server rereads its certificate, so it needs no restart.
serve_from() { # CA
  openssl verify -CAfile $pki/ca.crt "$1.crt" || { echo "this node does not trust the $1 CA, so its clients would be locked out" >&2; return 1; }
  rm -rf serving && mkdir serving && cp $pki/apiserver.{crt,key} serving && cp "$1.crt" serving/ca.crt && cp "$1.key" serving/ca.key
  kubeadm certs renew apiserver --cert-dir "$PWD/serving"
  openssl verify -CAfile "$1.crt" serving/apiserver.crt
  put $pki/apiserver.key < serving/apiserver.key && put $pki/apiserver.crt < serving/apiserver.crt
}

sign_with() { # CA OTHER_CA
  local name
  certificates "$@" | put $pki/ca.crt && put $pki/ca.key < "$1.key"
  put $pki/signing-ca.crt < "$1.crt" && put $pki/signing-ca.key < "$1.key"
  for name in apiserver-kubelet-client {admin,super-admin,controller-manager,scheduler}.conf; do kubeadm certs renew $name; done
  trust "$@"
}

renew_kubelet() { # CA
  local request csr file=$kubelet_pki/kubelet-client-$(date +%F-%H-%M-%S).pem
  request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout kubelet.key \
    -subj "/O=system:nodes/CN=system:node:$(node)" 2> /dev/null | base64 -w0)
  csr=$(jq -n --arg request "$request" '{apiVersion: "certificates.k8s.io/v1", kind: "CertificateSigningRequest", metadata: {generateName: "rotation-"},
    spec: {$request, signerName: "kubernetes.io/kube-apiserver-client-kubelet", usages: ["digital signature", "client auth"]}}' | as_node create -f - -o name)
  await has .status.certificate get "$csr"
  as_node get "$csr" -o jsonpath='{.status.certificate}' | base64 -d | cat - kubelet.key | put "$file" && rm kubelet.key
  openssl verify -CAfile "$1.crt" "$file"
  ln -sf "$file" $kubelet_pki/kubelet-client-current.pem
  systemctl restart kubelet
  report
}

clean_up() { # NAME=VALUE...
  [[ $(grep -c BEGIN $pki/ca.crt) == 1 ]] || { echo "$pki/ca.crt still holds both CAs: drop one first" >&2; return 1; }
  kcm_flags root-ca-file=$pki/ca.crt cluster-signing-cert-file=$pki/ca.crt cluster-signing-key-file=$pki/ca.key "$@"
  rm -f $pki/root-ca-bundle.crt $pki/signing-ca.{crt,key}
  report
}

"$@"

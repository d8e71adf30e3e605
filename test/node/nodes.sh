#!/usr/bin/env bash
# A real kubeadm cluster of several nodes, each in namespaces and cgroups of its own. For root, on cgroup v1.
#
#   nodes.sh check DIR                        say what this machine lacks for it, if anything
#   nodes.sh up    DIR [NODE...]              start cp1 and join these nodes, with all of their state in DIR, which must not exist
#   nodes.sh run   DIR NODE COMMAND...        run kubectl, helm, kubeadm, ... on a node, whose home is DIR/NODE
#   nodes.sh image DIR NAME PROGRAM...        give all nodes an image that holds busybox and these programs, and runs the first
#   nodes.sh load  DIR ARCHIVE                give all nodes, also later ones, the image in this archive
#   nodes.sh stop  DIR NODE                   cut a node's power
#   nodes.sh start DIR NODE                   boot it again, or boot a new machine that has not joined
#   nodes.sh join  DIR NODE                   boot a new machine, and run `kubeadm join` on it
#   nodes.sh down  DIR                        end it all, also after a failed `up`, and remove its cgroups and DIR
#   nodes.sh guard DIR                        run `down` once standard input ends, as a pipe does when its writers have died
#
# A node is cpN (control plane) or wN (worker). N, from 1 to 9, gives its address 192.0.2.N and its pods' 10.244.N.0/24.
# The nodes share a bridge in one more machine, `lan`, which has no route out. It runs an external etcd, without TLS, and a load
# balancer, which is the controlPlaneEndpoint. kube-proxy is kubeadm's own. There is no DNS.
# Control planes have kubeadm's taint, unless cp1 starts alone.
#
# On PATH: etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubeadm kubectl.
# Logs are in DIR/NODE/var/log. These variables are read:
#   CLUSTER_CONFIG  further lines of the ClusterConfiguration, such as the API server's extraArgs
#   KUBELET_CONFIG  further lines of the KubeletConfiguration, such as "serverTLSBootstrap: true"
#   STACKED_ETCD    the path of an etcd of 3.6 or later, which kubeadm then runs on each control plane, with TLS
#   LIFETIME        the seconds after which a machine ends by itself, in case nothing takes it down (3600)
set -euo pipefail
self=$(realpath "$0") verb=${1:?check, up, run, image, load, stop, start, join, down or guard} dir=$(realpath -m "${2:?a directory}")
shift 2
net=192.0.2 lan=192.0.2.254
packages="containerd runc containernetworking-plugins iptables iproute2 busybox-static curl jq openssl"

# The v1 hierarchies, each as "controllers path".
hierarchies() { awk -F: '$2 != "" { print $2, $3 }' /proc/self/cgroup; }
# A machine's PID 1. It is looked up in the machine's own cgroup, so it can never be a stranger.
leader() { [[ -f $dir/$1/pid ]] && pgrep -P "$(<"$dir/$1/pid")" | grep -xFf "$(head -1 "$dir/$1/cgroups")/cgroup.procs"; }
await() { for _ in $(seq 600); do "$@" &>/dev/null && return; sleep 0.5; done; echo "timed out: $*" >&2; return 1; }
machines() { find "$dir" -mindepth 2 -maxdepth 2 -name cgroups -printf '%h\n' | sed 's,.*/,,' | sort; }
logged() { "${@:2}" &>>"$1" || { tail "$1" >&2; return 1; }; } # FILE COMMAND...

check() {
  local program missing=()
  [[ $EUID == 0 ]] || missing+=("root")
  [[ -n $(hierarchies 2>/dev/null) ]] || missing+=("Linux with cgroup v1")
  for program in containerd runc iptables ip curl jq openssl /bin/busybox /usr/lib/cni/ptp; do
    command -v $program >/dev/null || missing+=("$program (apt-get install $packages)")
  done
  for program in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubeadm kubectl; do
    command -v $program >/dev/null || missing+=("$program (put micromamba on PATH, and leave K8S unset)")
  done
  ((${#missing[@]} == 0)) || { printf 'A cluster cannot run here without %s\n' "${missing[@]}" >&2; return 1; }
}

run() { # MACHINE COMMAND...
  local pid
  pid=$(leader "$1") || { echo "$1 does not run in $dir" >&2; return 1; }
  nsenter --target "$pid" --mount --net --pid --uts --ipc --cgroup --wdns="$PWD" env -i PATH="$dir/bin:$PATH" HOME="$dir/$1" \
    KUBECONFIG=/etc/kubernetes/admin.conf CONTAINERD_NAMESPACE=k8s.io "${@:2}"
}

# pack ARCHIVE NAME PROGRAM... writes an image. With iptables among the programs it also gets iptables' plugins.
pack() {
  local archive=$1 name=$2 work program
  shift 2
  work=$(mktemp -d -p "$dir") && mkdir -p "$work/root/bin" "$work/root/usr/local"
  cp /bin/busybox "$work/root/bin" && ln -s /bin "$work/root/usr/local/bin"
  for program in sh cat ls sleep chroot nsenter; do ln -s busybox "$work/root/bin/$program"; done
  for program; do # /bin/true brings the loader, which conda's "statically linked" programs still need.
    [[ $program != iptables ]] || cp -rL --parents /usr/lib/*/{xtables,libm.so.6} "$work/root"
    program=$(command -v "$program") && cp "$program" "$work/root/bin"
    { ldd "$program" /bin/true 2>/dev/null || :; } | grep -o '/[^ ]* ' | sort -u | xargs cp -L --parents -t "$work/root"
  done
  tar -C "$work/root" -cf "$work/layer.tar" .
  printf '{"os":"linux","architecture":"%s","config":{"Env":["PATH=/bin"],"Entrypoint":["%s"]},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(dpkg --print-architecture)" "${1##*/}" \
    "$(openssl sha256 -r "$work/layer.tar" | cut -c-64)" >"$work/config.json"
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$name\"],\"Layers\":[\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
  rm -r "$work"
}

load() { # ARCHIVE
  local node
  cp "$1" "$(mktemp -p "$dir/images/all")"
  for node in $(machines); do
    [[ $node == lan ]] || ! leader "$node" >/dev/null || run "$node" ctr images import - <"$1" >/dev/null
  done
}

image() { pack "$dir/image.tar" "$@" && load "$dir/image.tar" && rm "$dir/image.tar"; }

start() { # MACHINE
  local name=$1 home=$dir/$1 controllers path archive new=
  [[ $name =~ ^(lan|(cp|w)[1-9])$ ]] || { echo "a node is cpN or wN, with N from 1 to 9" >&2; return 1; }
  [[ ! -e $home/cgroups ]] || { echo "$name has not been stopped" >&2; return 1; }
  [[ -d $home ]] || { mkdir "$home" "$home"/{etc,etc.work,sysctl,var,var/lib,var/log} && new=yes; }
  # Below the caller's own cgroups, so that the caller's limits still hold. A new cpuset starts empty.
  hierarchies | while read -r controllers path; do
    path=/sys/fs/cgroup/${controllers#name=}${path%/}/node-$$-$name
    mkdir "$path" && echo "$path" >>"$home/cgroups"
    [[ $controllers != cpuset ]] || for f in cpus mems; do cat "$path/../cpuset.$f" >"$path/cpuset.$f"; done
  done
  (
    while read -r path; do echo $BASHPID >"$path/cgroup.procs"; done <"$home/cgroups"
    exec setsid env -i PATH="$PATH" LIFETIME="${LIFETIME:-3600}" \
      unshare --fork --kill-child --pid --mount-proc --net --uts --ipc --cgroup "$self" init "$dir" "$name"
  ) </dev/null &>>"$home/var/log/init.log" 3>&- & # A caller may pass the guard's pipe as 3.
  echo $! >"$home/pid"
  await test -e "$home/contained"
  [[ $name != lan ]] || return 0
  # The cable. Both of its ends are made inside the cluster's namespaces.
  nsenter --target "$(leader lan)" --net ip link add name "$name" up master bridge0 type veth peer name eth0 netns "$(leader "$name")"
  await run "$name" ctr version
  [[ $new ]] || return 0
  for archive in "$dir"/images/{all,"${name%?}"}/*; do
    [[ ! -f $archive ]] || run "$name" ctr images import "$archive" >/dev/null
  done
}

stop() { # MACHINE
  local pid path home=$dir/$1
  [[ -f $home/cgroups ]] || { echo "$1 does not run in $dir" >&2; return 1; }
  if pid=$(leader "$1"); then kill -KILL "$pid"; fi # The kernel ends the rest of its PID namespace.
  while read -r path; do
    [[ ! -d $path ]] || await find "$path" -depth -type d -delete
  done <"$home/cgroups"
  rm -f "$home"/{cgroups,pid,contained}
  [[ $1 == lan ]] || run lan ip link delete "$1" &>/dev/null || :
}

join() { # NODE
  local command flags=(--skip-phases=control-plane-prepare/download-certs --ignore-preflight-errors=all)
  local shared=(ca.{crt,key} front-proxy-ca.{crt,key} sa.{pub,key})
  start "$1"
  if [[ $1 == cp* ]]; then # The files that `kubeadm init --upload-certs` would carry over.
    mkdir -p "$dir/$1/etc/kubernetes/pki"
    [[ ! -e $dir/images/cp/etcd ]] || shared+=(etcd/ca.{crt,key})
    run cp1 tar -C /etc/kubernetes/pki -c "${shared[@]}" | run "$1" tar -C /etc/kubernetes/pki -x
    flags+=(--control-plane --apiserver-advertise-address "$net.${1: -1}")
  fi
  read -ra command < <(run cp1 kubeadm token create --print-join-command)
  logged "$dir/$1/var/log/kubeadm.log" run "$1" "${command[@]}" "${flags[@]}"
  await run cp1 kubectl wait "node/$1" --for=condition=Ready --timeout=0
}

up() { # NODE...
  check
  local version program node etcd_version etcd="external: {endpoints: ['http://$lan:2379']}"
  version=$(kubeadm version -o short)
  mkdir "$dir" "$dir"/{bin,images,images/all,images/cp}
  # In systemd's place: `systemctl restart kubelet` works, for kubeadm and for you, and returns once the next kubelet runs.
  cat >"$dir/bin/systemctl" <<'END'
#!/bin/sh
[ "$*" = "restart kubelet" ] || exit 0
kubelet() { pgrep -x -P "$(cat /run/kubelet.loop)" kubelet; }
old=$(kubelet) || exit 0
kill "$old"
for _ in $(seq 300); do
  kubelet | grep -qvx "$old" && exit 0
  sleep 0.2
done
exit 1
END
  printf '#!/bin/sh\ntrap exit TERM INT\nsleep 2147483647 & wait\n' >"$dir/bin/pause"
  chmod +x "$dir"/bin/*
  pack "$dir/images/all/pause" localhost/pause:1 "$dir/bin/pause"
  pack "$dir/images/all/kube-proxy" "localhost/kube-proxy:$version" kube-proxy iptables iptables-{save,restore}
  for program in kube-{apiserver,controller-manager,scheduler}; do pack "$dir/images/cp/$program" "localhost/$program:$version" $program; done
  if [[ ${STACKED_ETCD:-} ]]; then
    etcd_version=$("$STACKED_ETCD" --version | awk 'NR == 1 { print $NF }')
    pack "$dir/images/cp/etcd" "localhost/etcd:$etcd_version" "$STACKED_ETCD"
    etcd="local: {imageTag: $etcd_version}"
  fi
  # Without kubernetesVersion, kubeadm would ask the internet.
  cat >"$dir/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $net.1}
nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}
skipPhases: [preflight, addon/coredns]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $version
imageRepository: localhost
controlPlaneEndpoint: $lan:6443
etcd: {$etcd}
${CLUSTER_CONFIG:-}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0} # The table's size is the whole machine's, so leave it.
oomScoreAdj: 0
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
protectKernelDefaults: true # Fail, rather than write to /proc/sys.
oomScoreAdj: 0 # This and the next would otherwise need CAP_SYS_RESOURCE.
maxOpenFiles: $(ulimit -Hn)
imageGCHighThresholdPercent: 100 # A collected image could not be pulled again.
evictionHard: {memory.available: 100Mi}
${KUBELET_CONFIG:-}
END
  start lan
  start cp1
  logged "$dir/cp1/var/log/kubeadm.log" run cp1 kubeadm init --config "$dir/kubeadm.yaml"
  await run cp1 kubectl get serviceaccount/default configmap/kube-root-ca.crt
  (($# > 0)) || run cp1 kubectl taint node cp1 node-role.kubernetes.io/control-plane- >/dev/null
  for node; do join "$node"; done
  await run cp1 kubectl -n kube-system rollout status daemonset/kube-proxy --timeout=1s
  echo "up in $SECONDS s"
}

# PID 1 of a machine. Its mounts, addresses and rules are private, and go with it.
init() { # MACHINE
  [[ $$ == 1 ]] || { echo "init is not for calling" >&2; return 1; }
  local home=$dir/$1
  mount -t overlay -o "lowerdir=/etc,upperdir=$home/etc,workdir=$home/etc.work" overlay /etc
  mount --bind "$home/var/lib" /var/lib
  mount --bind "$home/var/log" /var/log
  mount -t tmpfs tmpfs /run
  hostname "$1"
  ip link set lo up
  echo 1 >/proc/sys/net/ipv4/ip_forward # Of this network namespace alone.
  if [[ $1 == lan ]]; then init_lan; else init_node "$1"; fi
  sleep "$LIFETIME" &
  wait $!
}

init_lan() {
  local n
  ip link add name bridge0 address 02:00:00:00:00:fe up type bridge
  ip address add $lan/24 dev bridge0
  for n in {1..9}; do ip route add "10.244.$n.0/24" via "$net.$n"; done # So that a pod can use this machine's etcd.
  # Route what is balanced, so that it can go back to the node that sent it. This too is the namespace's own setting.
  [[ ! -d /proc/sys/net/bridge ]] || echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables
  iptables -t nat -N balance
  iptables -t nat -A PREROUTING -d $lan -p tcp --dport 6443 -j balance
  iptables -t nat -A POSTROUTING -m conntrack --ctstate DNAT -j MASQUERADE
  touch "$dir/lan/contained"
  etcd --data-dir /var/lib/etcd --listen-client-urls http://$lan:2379 --advertise-client-urls http://$lan:2379 &>>/var/log/etcd.log &
  balance &>>/var/log/balance.log &
}

# The load balancer: each new connection goes to the next API server that is ready.
balance() {
  local node ready last= left server
  while sleep 2; do
    ready=()
    for node in "$dir"/cp?; do
      if curl -fsk -m 5 -o /dev/null "https://$net.${node: -1}:6443/readyz"; then ready+=("$net.${node: -1}"); fi
    done
    [[ ${#ready[@]} != 0 && ${ready[*]} != "$last" ]] || continue
    last=${ready[*]} left=${#ready[@]}
    echo "$(date +%T) $last"
    {
      printf '*nat\n:balance - [0:0]\n'
      for server in "${ready[@]}"; do
        echo "-A balance -p tcp -m statistic --mode nth --every $((left--)) --packet 0 -j DNAT --to $server"
      done
      echo COMMIT
    } | iptables-restore --noflush
  done
}

init_node() { # NODE
  local home=$dir/$1 n=${1: -1} controllers setting other
  umount -R /sys # So that the machine's cgroup mounts are not even listed.
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  hierarchies | while read -r controllers _; do # In the cgroup namespace, each shows only the node's subtree.
    mount --mkdir -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
  mount -t tmpfs tmpfs /usr/libexec # The kubelet makes its volume plugin directory here.
  # kube-proxy mounts /lib/modules, which containerd would otherwise make on the machine itself.
  mkdir -p "$home"/lib/modules "$home/lib.work"
  mount -t overlay -o "lowerdir=/lib/,upperdir=$home/lib,workdir=$home/lib.work" overlay /lib/
  mount --bind /dev/null /dev/kmsg # The kubelet insists on opening it.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do # What the kubelet wants to read.
    echo "${setting#*=}" >"$home/sysctl/${setting//\//.}"
    mount --bind "$home/sysctl/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /

  rm -f /etc/resolv.conf && touch /etc/resolv.conf
  printf '127.0.0.1 localhost\n%s %s\n' "$net.$n" "$1" >/etc/hosts
  mkdir -p /etc/cni/net.d /etc/containerd
  echo '{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"ptp",
    "ipam":{"type":"host-local","subnet":"10.244.'"$n"'.0/24","routes":[{"dst":"0.0.0.0/0"}]}}]}' >/etc/cni/net.d/pods.conflist
  cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # Do not ask for what needs CAP_SYS_RESOURCE.
cni.bin_dir = "/usr/lib/cni"
END
  touch "$home/contained"

  await ip link show eth0
  ip link set eth0 address "02:00:00:00:00:0$n" up # The same after a reboot, for the neighbours' ARP caches.
  ip address add "$net.$n/24" dev eth0
  ip route add default via $lan # kubeadm wants one. It leads no further than lan.
  for other in {1..9}; do [[ $other == "$n" ]] || ip route add "10.244.$other.0/24" via "$net.$other"; done

  containerd &>>/var/log/containerd.log &
  while sleep 0.5; do # The flags are those of kubeadm's systemd unit.
    [[ -e /var/lib/kubelet/config.yaml ]] || continue
    kubelet --config /var/lib/kubelet/config.yaml --node-ip "$net.$n" \
      --kubeconfig /etc/kubernetes/kubelet.conf --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf || :
  done &>>/var/log/kubelet.log &
  echo $! >/run/kubelet.loop
}

down() {
  local name failed=
  [[ -d $dir/images/cp ]] || { echo "$dir is not a cluster" >&2; return 1; }
  for name in $(machines); do "$self" stop "$dir" "$name" || failed+=" $name"; done
  [[ ! $failed ]] || { echo "could not stop$failed" >&2; return 1; }
  rm -rf --one-file-system "$dir"
  echo "down in $SECONDS s"
}

guard() {
  trap '' HUP INT TERM PIPE # What ends the test must not end its guard.
  cat >/dev/null
  SECONDS=0
  [[ ! -e $dir ]] || down
}

case $verb in
  check | up | run | image | load | stop | start | join | down | guard | init) "$verb" "$@" ;;
  *) echo "unknown verb $verb" >&2; exit 2 ;;
esac

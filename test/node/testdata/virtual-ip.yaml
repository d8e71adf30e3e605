# A static pod that reads admin.conf once, as kube-vip does.
apiVersion: v1
kind: Pod
metadata: {name: virtual-ip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: caller
      image: localhost/caller:1
      args: [-kubeconfig=/admin.conf, -interval=1s, -log=/calls/virtual-ip]
      volumeMounts: [{name: calls, mountPath: /calls}, {name: kubeconfig, mountPath: /admin.conf}]
  volumes:
    - {name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}
    - {name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf}}

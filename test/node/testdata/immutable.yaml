# The pods of a namespace whose kube-root-ca.crt is immutable. This one is restarted once the ConfigMap is deleted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rolled}
spec:
  selector: {matchLabels: {app: rolled}}
  template:
    metadata:
      labels: {app: rolled}
    spec:
      nodeSelector: {kubernetes.io/hostname: w3}
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-interval=1s, -log=/calls/rolled]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]
---
# This one runs on, so it is older than the ConfigMap that takes the place of the deleted one.
apiVersion: apps/v1
kind: Deployment
metadata: {name: not-rolled}
spec:
  selector: {matchLabels: {app: not-rolled}}
  template:
    metadata:
      labels: {app: not-rolled}
    spec:
      nodeSelector: {kubernetes.io/hostname: w3}
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-interval=1s, -log=/calls/not-rolled]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]

# What a rotation must not break: a pod that rereads its CA and its token, one that reads them once, and a legacy token.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rereads}
spec:
  selector: {matchLabels: {app: rereads}}
  template:
    metadata:
      labels: {app: rereads}
      annotations: {credkeeper.dev/reloads-ca: "true", credkeeper.dev/reloads-token: "true"}
    spec:
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-reread, -log=/calls/rereads]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reads-once}
spec:
  selector: {matchLabels: {app: reads-once}}
  template:
    metadata:
      labels: {app: reads-once}
    spec:
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-read-token-once, -log=/calls/reads-once]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: legacy
  annotations: {kubernetes.io/service-account.name: default}

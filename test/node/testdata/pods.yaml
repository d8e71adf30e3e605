# It reads its CA for each call, and says so. No gate may name it, and no step may lock it out.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rereads}
spec:
  selector: {matchLabels: {app: rereads}}
  template:
    metadata:
      labels: {app: rereads}
      annotations: {credkeeper.dev/reloads-ca: "true"}
    spec:
      nodeSelector: {kubernetes.io/hostname: w3}
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-reread, -interval=1s, -log=/calls/rereads]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: legacy
  annotations: {kubernetes.io/service-account.name: default}
---
# It reads ca.crt once from a legacy token Secret, and does not mount kube-root-ca.crt.
apiVersion: apps/v1
kind: Deployment
metadata: {name: legacy-token}
spec:
  selector: {matchLabels: {app: legacy-token}}
  template:
    metadata:
      labels: {app: legacy-token}
    spec:
      nodeSelector: {kubernetes.io/hostname: w3}
      automountServiceAccountToken: false
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-account=/legacy, -interval=1s, -log=/calls/legacy-token]
          volumeMounts: [{name: calls, mountPath: /calls}, {name: legacy, mountPath: /legacy}]
      volumes:
        - {name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}
        - {name: legacy, secret: {secretName: legacy}}
---
# Only its init container mounts kube-root-ca.crt, and that has ended after it made a copy.
apiVersion: apps/v1
kind: Deployment
metadata: {name: init-copy}
spec:
  selector: {matchLabels: {app: init-copy}}
  template:
    metadata:
      labels: {app: init-copy}
    spec:
      nodeSelector: {kubernetes.io/hostname: w3}
      automountServiceAccountToken: false
      initContainers:
        - name: copy
          image: localhost/caller:1
          command: [busybox, cp, /account/ca.crt, /account/token, /copy]
          volumeMounts: [{name: account, mountPath: /account}, {name: copy, mountPath: /copy}]
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-account=/copy, -interval=1s, -log=/calls/init-copy]
          volumeMounts: [{name: calls, mountPath: /calls}, {name: copy, mountPath: /copy}]
      volumes:
        - {name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}
        - {name: copy, emptyDir: {}}
        - name: account
          projected:
            sources: [{configMap: {name: kube-root-ca.crt}}, {serviceAccountToken: {path: token, expirationSeconds: 86400}}]
---
# It runs only on the worker that loses its power. A DaemonSet's pod is not evicted from there.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: on-w4}
spec:
  selector: {matchLabels: {app: on-w4}}
  template:
    metadata:
      labels: {app: on-w4}
    spec:
      nodeSelector: {kubernetes.io/hostname: w4}
      containers:
        - name: caller
          image: localhost/caller:1
          args: [-interval=1s, -log=/calls/on-w4]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]

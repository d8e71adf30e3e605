# A real aggregated API server with a caller of its own, and a caller that keeps writing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: default-admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: default, name: default}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: wardle}
spec:
  selector: {matchLabels: {app: wardle}}
  template:
    metadata:
      labels: {app: wardle}
    spec:
      containers:
        - name: server
          image: localhost/sample-apiserver:1
          args:
            - --etcd-servers=http://192.0.2.254:2379
            - --etcd-prefix=/wardle
            - --secure-port=8443
            - --cert-dir=/certificates
            - --enable-priority-and-fairness=false
            - --disable-admission-plugins=MutatingAdmissionPolicy,ValidatingAdmissionPolicy
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8443, path: /livez}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: wardle}
spec:
  selector: {app: wardle}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1alpha1.wardle.example.com}
spec:
  group: wardle.example.com
  version: v1alpha1
  service: {namespace: default, name: wardle}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 1000
  versionPriority: 15
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: aggregated-and-writer}
spec:
  selector: {matchLabels: {app: aggregated-and-writer}}
  template:
    metadata:
      labels: {app: aggregated-and-writer}
      annotations: {credkeeper.dev/reloads-ca: "true", credkeeper.dev/reloads-token: "true"}
    spec:
      containers:
        - name: aggregated
          image: localhost/caller:1
          args: [-reread, -interval=1s, -path=/apis/wardle.example.com/v1alpha1/flunders, -log=/calls/aggregated]
          volumeMounts: [{name: calls, mountPath: /calls}]
        - name: writer
          image: localhost/caller:1
          args: [-reread, -interval=1s, -written=/calls/written, -log=/calls/writer]
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]

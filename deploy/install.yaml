# Generated from deploy/chart by `make generate`. The image is a local name: see docs/guides/image.md.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: credkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: credkeeper
    app.kubernetes.io/instance: "credkeeper"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: credkeeper
      app.kubernetes.io/instance: "credkeeper"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: credkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: credkeeper
    app.kubernetes.io/instance: "credkeeper"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:root-ca-publisher
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["kube-root-ca.crt"]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:api-server-addresses
rules:
  - apiGroups: ["discovery.k8s.io"]
    resources: [endpointslices]
    resourceNames: ["kubernetes"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:auth-delegator
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:root-ca-publisher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: credkeeper:kube-system:root-ca-publisher
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:api-server-addresses
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: credkeeper:kube-system:api-server-addresses
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:auth-delegator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: credkeeper:kube-system:auth-delegator
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:leader-election
  namespace: kube-system
rules:
  - apiGroups: ["coordination.k8s.io"]
    resources: [leases]
    resourceNames: ["credkeeper"]
    verbs: [get, list, watch, update]
  - apiGroups: ["coordination.k8s.io"]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:token-cleaner
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:legacy-token-tracking
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["kube-apiserver-legacy-service-account-token-tracking"]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:leader-election
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: credkeeper:kube-system:leader-election
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:token-cleaner
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: credkeeper:kube-system:token-cleaner
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: credkeeper
    app.kubernetes.io/name: credkeeper
  name: credkeeper:kube-system:legacy-token-tracking
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: credkeeper:kube-system:legacy-token-tracking
subjects:
  - kind: ServiceAccount
    name: credkeeper
    namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  name: credkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: credkeeper
    app.kubernetes.io/instance: "credkeeper"
spec:
  selector:
    app.kubernetes.io/name: credkeeper
    app.kubernetes.io/instance: "credkeeper"
  ports:
    - {name: https, port: 10269, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: credkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: credkeeper
    app.kubernetes.io/instance: "credkeeper"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: credkeeper
      app.kubernetes.io/instance: "credkeeper"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: credkeeper
        app.kubernetes.io/name: credkeeper
      annotations:
        credkeeper.dev/reloads-ca: "true"
        credkeeper.dev/reloads-token: "true"
    spec:
      serviceAccountName: credkeeper
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: credkeeper
              app.kubernetes.io/instance: "credkeeper"
      containers:
        - name: credkeeper
          image: credkeeper:dev
          imagePullPolicy: IfNotPresent
          args:
            - "--controllers=*"
            - "--leader-elect-resource-name=credkeeper"
            - "--token-secret-namespace=kube-system"
            - "--secure-port=10269"
          env:
            - name: GOMEMLIMIT
              value: 102MiB
          ports:
            - {name: https, containerPort: 10269}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 56Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError

# `make generate` copies the comment above each value into docs/reference/values.md.

# For a parent chart's `condition`. This chart does not read it.
enabled: true

# The value of the label `app.kubernetes.io/name`.
nameOverride: ""
# The name of the objects that the chart installs.
fullnameOverride: ""
# Labels for every object, including the pods.
commonLabels: {}

# No image is published. See docs/guides/image.md.
image:
  # The image's name, with its registry.
  repository: credkeeper
  # Quote a tag such as "1.0", which YAML would read as the number 1.
  tag: dev
  # A digest such as `sha256:...`, which is used instead of the tag.
  digest: ""
  # As in a container.
  pullPolicy: IfNotPresent
# As in a pod.
imagePullSecrets: []

# With fewer than two, there is no PodDisruptionBudget.
replicas: 2

# The controllers to run, as in `--controllers`. A controller that is off gets no permissions.
# `*` leaves out `token-requestor`, `bootstrapsigner`, `kubeconfig-issuer` and `kubeconfig-template`.
controllers: ["*"]

# Releases that share a Lease take turns. Scale to 0 before you move the Lease, or two replicas will lead.
leaderElection:
  # The Lease's name. In a fleet, the default becomes `credkeeper-fleet`.
  leaseName: credkeeper
  # The Lease's namespace in the target, or at home for a fleet. Defaults to `target.namespace`, or else kube-system.
  namespace: ""

target:
  # Act in this namespace only, with Roles instead of ClusterRoles.
  namespace: ""
  kubeconfig:
    # Act on another cluster, whose kubeconfig is in this Secret. The Secret's other keys are mounted beside the
    # kubeconfig. The release then holds none of the target's RBAC.
    secret: ""
    # The key of that Secret that holds the kubeconfig.
    key: kubeconfig
  # Install nothing but the target's RBAC, bound to this user. See docs/guides/hosted-control-plane.md.
  rbacOnlyForUser: ""

# Act on the clusters whose kubeconfigs are in Secrets at home, instead of on home. See docs/guides/fleet.md.
fleet:
  # The namespaces of those Secrets, or `["*"]`. credkeeper may then read every Secret there.
  namespaces: []
  # The labels of those Secrets. Defaults to `credkeeper.dev/fleet-target=true`.
  selector: ""
  # `secrets` takes every Secret that matches. `cluster-api` takes only each cluster's `CLUSTER-kubeconfig`, and
  # may read the Clusters. `[secrets, cluster-api]` takes both.
  source: secrets
  # The key that holds the kubeconfig, if it is not one of the usual keys.
  kubeconfigKey: ""
  # Let a target's kubeconfig name a proxy.
  allowProxyURL: false
  # How many Deployments share the targets.
  shards: 1
  # How many targets all shards will serve. It raises `resources.limits.memory` to what docs/reference/fleet.md says
  # that they need, and the request to two thirds of that. It never lowers either.
  expectedTargets: 0
  # How many namespaces one of those targets has on average.
  expectedNamespaces: 50
  # How many requests for kubeconfigs one of those targets has on average.
  expectedRequests: 3

tokenCleaner:
  # The namespace of the bootstrap tokens, for the cleaner and the signer.
  namespace: kube-system

# Without `configMap` or `secret`, the publisher writes `kube-root-ca.crt` only where that is missing or holds no
# certificate. See docs/reference/root-ca.md.
rootCA:
  # The ConfigMap with the bundle to keep in every namespace. It is watched through the API if the chart grants
  # RBAC at home, and is otherwise mounted.
  configMap: ""
  # A Secret to mount instead of that ConfigMap.
  secret: ""
  # The key that holds the bundle.
  key: ca.crt
  # Let the pods start without `kube-root-ca.crt`, and on control planes. Set this if nothing else publishes it.
  onlyPublisher: false
  # Turn off the guard, and publish even a bundle that does not verify the API server's certificate.
  skipVerify: false
  # Delete and recreate a `kube-root-ca.crt` that must change but is immutable.
  replaceImmutable: false
  # Also keep the certificates in the ClusterTrustBundle of this name. Not allowed with `target.namespace`.
  clusterTrustBundle: ""
  # Also keep the CA in `kube-public/cluster-info`, which joining nodes trust.
  clusterInfo: false
  # The API servers that the guard asks, each as `host:port`. Defaults to the endpoints of the Service `kubernetes`,
  # or with `target.kubeconfig` or `target.namespace` to the kubeconfig's address.
  apiServerAddresses: []

# The Prometheus that the daemon calls: see docs/guides/prometheus-gateway.md. To be scraped, see `serviceMonitor`.
prometheus:
  # Prometheus' address. Setting it turns the Prometheus controller on.
  url: ""
  # Send the token to an `http://` URL, unencrypted.
  allowHTTP: false
  # Headers for every request, such as `X-Scope-OrgID`. For a secret value, write `$(NAME)` and set that in `extraEnv`.
  headers: {}
  ca:
    # A ConfigMap with further CAs to trust for Prometheus.
    configMap: ""
    # A Secret to use instead of that ConfigMap.
    secret: ""
    # The key that holds the CAs.
    key: ca.crt
  # With a URL, set exactly one of these three.
  token:
    # A Secret with the token under the key `prometheusAuthToken`.
    secret: ""
    # Use a token for this audience, which the kubelet projects and renews. It works only where that audience is
    # accepted, and not at the API server.
    audience: ""
    # Use the pod's own token. Whoever receives it can do all that credkeeper can, such as read kube-system's Secrets.
    podToken: false
  # Serve Prometheus' read API on the secure port, and add a ClusterRole for its callers.
  gateway: false

# Add `token-requestor` to `controllers` as well. See docs/guides/replace-legacy-tokens.md.
tokenRequestor:
  # The namespaces whose Secrets get tokens, which must exist. Whoever can create and read a Secret in one of them can
  # get a token for any ServiceAccount there. `["*"]` is every namespace, including kube-system.
  namespaces: []
  # The longest lifetime that a Secret may ask for.
  maxTTL: 24h
  # The audiences that a Secret may ask for.
  audiences: []

# Add `kubeconfig-issuer` to `controllers` as well. See docs/guides/issue-kubeconfig.md.
kubeconfigIssuer:
  # The namespaces at home whose Secrets get kubeconfigs, or `["*"]`.
  namespaces: []
  # The target's namespaces whose accounts may be issued, or `["*"]`. A fleet may leave this empty: a joined target
  # names its own namespaces, and in any other target every account that consents may be issued.
  accountNamespaces: []
  # The longest lifetime that a Secret may ask for.
  maxTTL: 720h

# Add `kubeconfig-template` to `controllers` as well. See docs/guides/argo-cd-and-flux.md.
kubeconfigTemplate:
  # Those of `kubeconfigIssuer.namespaces` that may hold templates. Defaults to all of them. credkeeper may create and
  # delete Secrets there.
  namespaces: []

serving:
  # The HTTPS port, whose callers the home cluster authenticates and authorizes. 0 turns it off.
  securePort: 10269
  # A `kubernetes.io/tls` Secret for that port. Without one, the certificate is self-signed.
  tlsSecret: ""
  # A port that serves health and metrics over plain HTTP, to anyone. 0 turns it off.
  plainPort: 0

rbac:
  # `false` leaves all roles and bindings to you.
  create: true
serviceAccount:
  # Create the pods' ServiceAccount.
  create: true
  # Defaults to the Deployment's name.
  name: ""
  # Annotations for that account.
  annotations: {}

# Run before the pod network does. The only publisher needs this if the CNI agent waits for `kube-root-ca.crt`.
hostNetwork: false
apiServer:
  # The address of home's API server, for where the Service `kubernetes` does not work yet.
  host: ""
  # The port at that address.
  port: 6443

networkPolicy:
  # Install a NetworkPolicy that admits traffic only to the daemon's ports.
  enabled: false
  # The peers that may reach the ports. If this is empty, all may.
  from: []
  # Egress rules, which must let the pods reach the API servers. If this is empty, egress is not restricted.
  egress: []

flowSchema:
  # Give Lease renewals the API server's priority level for leader election, so that they do not queue behind the
  # daemon's other writes. A release in kube-system has that already. It is installed with the target's RBAC.
  enabled: false

# See docs/guides/monitor.md.
serviceMonitor:
  # Install a ServiceMonitor. This needs the Prometheus Operator's CRDs.
  enabled: false
  # Labels by which your Prometheus selects it.
  labels: {}
  # As in a ServiceMonitor's endpoint, instead of Prometheus' own token file: `{credentials: {name: SECRET, key: token}}`.
  authorization: {}
prometheusRule:
  # Install the alerts as a PrometheusRule. This needs the Prometheus Operator's CRDs.
  enabled: false
  # Labels by which your Prometheus selects it.
  labels: {}

dashboard:
  # Install the dashboard as a ConfigMap for Grafana's sidecar.
  enabled: false
  # Defaults to the release's namespace.
  namespace: ""
  # Defaults to `grafana_dashboard: "1"`.
  labels: {}

resources:
  requests:
    # As in a container.
    cpu: 10m
    # As in a container.
    memory: 56Mi
  limits:
    # `GOMEMLIMIT` is set to 80% of this.
    memory: 128Mi

# As in a pod.
priorityClassName: ""
# As in a pod.
tolerations: []
# As in a pod.
nodeSelector: {}
# Further labels for the pods.
podLabels: {}
# Further annotations for the pods.
podAnnotations: {}
# As in a pod.
affinity: {}
# As in a pod. If this is empty, replicas prefer different nodes.
topologySpreadConstraints: []
# Each field here replaces that field of the pod's restricted defaults.
podSecurityContext: {}
# Each field here replaces that field of the container's restricted defaults.
securityContext: {}
# Further environment variables.
extraEnv: []
# Further volumes.
extraVolumes: []
# Further volume mounts.
extraVolumeMounts: []

# Further flags, such as `--v=2`. RBAC does not follow them, so use a value where there is one.
extraArgs: []

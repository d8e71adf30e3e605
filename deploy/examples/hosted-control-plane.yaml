# credkeeper beside a hosted control plane, acting on that cluster, with no RBAC at home.
replicas: 1

target:
  kubeconfig:
    secret: credkeeper-kubeconfig

rootCA:
  configMap: cluster-ca

# The secure port would need cluster-wide permission at home, to have its callers checked.
serving:
  securePort: 0
  plainPort: 8080

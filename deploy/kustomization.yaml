# A Kustomize base that works under any `namespace:`. See docs/guides/install.md.
#
# Kustomize moves every Role along with the pods. So the Lease moves too, and the two controllers that need Roles in
# kube-system are off. The transformer in ./kube-system turns them on again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --leader-elect-resource-namespace=$(POD_NAMESPACE)
      - op: add
        path: /spec/template/spec/containers/0/args/0
        value: --controllers=-tokencleaner,-legacy-token-tracking
  # Kustomize leaves an object with this annotation out of its output.
  - target: {kind: Role|RoleBinding, name: ".*:(token-cleaner|legacy-token-tracking)"}
    patch: |
      - op: add
        path: /metadata/annotations/config.kubernetes.io~1local-config
        value: "true"

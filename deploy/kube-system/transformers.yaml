apiVersion: builtin
kind: PatchTransformer
metadata: {name: turn-on-the-controllers}
target: {kind: Deployment, name: credkeeper}
patch: |
  - op: test
    path: /spec/template/spec/containers/0/args/0
    value: --controllers=-tokencleaner,-legacy-token-tracking
  - op: remove
    path: /spec/template/spec/containers/0/args/0
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: put-their-roles-in-kube-system}
target: {kind: Role|RoleBinding, name: "credkeeper:kube-system:(token-cleaner|legacy-token-tracking)"}
patch: |
  - op: remove
    path: /metadata/annotations/config.kubernetes.io~1local-config
  - op: replace
    path: /metadata/namespace
    value: kube-system
---
# Kustomize does not follow a ServiceAccount from a RoleBinding in another namespace.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: bind-the-moved-account}
replacements:
  - source: {kind: ServiceAccount, name: credkeeper, fieldPath: metadata.namespace}
    targets:
      - select: {kind: RoleBinding, name: "credkeeper:kube-system:token-cleaner"}
        fieldPaths: [subjects.0.namespace]
      - select: {kind: RoleBinding, name: "credkeeper:kube-system:legacy-token-tracking"}
        fieldPaths: [subjects.0.namespace]

# Objects with a caBundle, which the test puts in place of CA_BUNDLE.
# The webhook is cp2's API server, which has a certificate from the cluster's CA and refuses the call after the handshake.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator}
webhooks:
  - name: validator.example.com
    clientConfig: {url: "https://192.0.2.2:6443/validate", caBundle: CA_BUNDLE}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {validate: "true"}}
    admissionReviewVersions: [v1]
    sideEffects: None
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  conversion:
    strategy: Webhook
    webhook:
      clientConfig: {url: "https://192.0.2.2:6443/convert", caBundle: CA_BUNDLE}
      conversionReviewVersions: [v1]
---
# Its Service does not exist, so the gates also meet an API group that cannot be discovered.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.metrics.example.com}
spec:
  group: metrics.example.com
  version: v1
  service: {namespace: default, name: metrics}
  caBundle: CA_BUNDLE
  groupPriorityMinimum: 100
  versionPriority: 100

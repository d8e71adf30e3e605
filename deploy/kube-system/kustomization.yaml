# Turns on the controllers that work in kube-system, and puts their Roles there.
# List this directory under `transformers:`, which Kustomize runs after `namespace:`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - transformers.yaml

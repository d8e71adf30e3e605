{{- include "credkeeper.normalize" . -}}
{{- if .Values.rbac.create }}
{{- $running := include "credkeeper.controllers" . | fromJson }}
{{- $target := .Values.target }}
{{- $subject := include "credkeeper.subject" . | fromYaml }}

{{- /* In the target cluster. */}}
{{- if or $target.rbacOnlyForUser (not (or $target.kubeconfig.secret .Values.fleet.namespaces)) }}
  {{- if and (omit $running "prometheus-token") (not .Values.fleet.namespaces) }}
    {{- $rules := include "credkeeper.rules.keep" (list "coordination.k8s.io" "leases" .Values.leaderElection.leaseName) }}
    {{- include "credkeeper.grant" (list . $subject "leader-election" (include "credkeeper.leaseNamespace" .) $rules) }}
  {{- end }}
  {{- if hasKey $running "tokencleaner" }}
    {{- $rules := include "credkeeper.rules.tokenCleaner" . }}
    {{- include "credkeeper.grant" (list . $subject "token-cleaner" .Values.tokenCleaner.namespace $rules) }}
  {{- end }}
  {{- if hasKey $running "root-ca-cert-publisher" }}
    {{- $rules := include "credkeeper.rules.rootCA" . }}
    {{- include "credkeeper.grant" (list . $subject "root-ca-publisher" $target.namespace $rules) }}
    {{- with .Values.rootCA.clusterTrustBundle }}
      {{- $rules := include "credkeeper.rules.write" (list "certificates.k8s.io" "clustertrustbundles" .) }}
      {{- include "credkeeper.grant" (list $ $subject "cluster-trust-bundle" "" $rules) }}
    {{- end }}
    {{- if not (or $target.namespace $target.rbacOnlyForUser .Values.rootCA.apiServerAddresses) }}
      {{- /* A Role in default would fail `kubectl apply --namespace`, which takes no other namespace. */}}
      {{- $rules := include "credkeeper.rules.named" (list "discovery.k8s.io" "endpointslices" "kubernetes" "get") }}
      {{- include "credkeeper.grant" (list . $subject "api-server-addresses" "" $rules) }}
    {{- end }}
  {{- end }}
  {{- if or (hasKey $running "bootstrapsigner") (and (hasKey $running "root-ca-cert-publisher") .Values.rootCA.clusterInfo) }}
    {{- $rules := include "credkeeper.rules.clusterInfo" . }}
    {{- include "credkeeper.grant" (list . $subject "cluster-info" "kube-public" $rules) }}
  {{- end }}
  {{- if hasKey $running "bootstrapsigner" }}
    {{- $rules := include "credkeeper.rules.bootstrapSigner" . }}
    {{- include "credkeeper.grant" (list . $subject "bootstrap-signer" .Values.tokenCleaner.namespace $rules) }}
  {{- end }}
  {{- if hasKey $running "legacy-token-tracking" }}
    {{- $rules := include "credkeeper.rules.keep" (list "" "configmaps" "kube-apiserver-legacy-service-account-token-tracking") }}
    {{- include "credkeeper.grant" (list . $subject "legacy-token-tracking" "kube-system" $rules) }}
  {{- end }}
  {{- range .Values.tokenRequestor.namespaces }}
    {{- $rules := include "credkeeper.rules.tokenRequestor" $ }}
    {{- include "credkeeper.grant" (list $ $subject "token-requestor" (ternary $target.namespace . (eq . "*")) $rules) }}
  {{- end }}
  {{- range .Values.kubeconfigIssuer.accountNamespaces }}
    {{- $rules := include "credkeeper.rules.kubeconfigIssuer" $ }}
    {{- include "credkeeper.grant" (list $ $subject "kubeconfig-issuer" (ternary $target.namespace . (eq . "*")) $rules) }}
  {{- end }}
  {{- if and (hasKey $running "kubeconfig-issuer") (has $target.namespace (list "" "kube-system")) }}
    {{- $rules := include "credkeeper.rules.named" (list "" "configmaps" "kube-root-ca.crt" "get, list, watch") }}
    {{- include "credkeeper.grant" (list . $subject "kubeconfig-issuer-ca" "kube-system" $rules) }}
  {{- end }}
{{- end }}

{{- /* At home. */}}
{{- if not $target.rbacOnlyForUser }}
  {{- range .Values.kubeconfigIssuer.namespaces }}
    {{- $rules := include "credkeeper.rules.kubeconfigRequests" $ }}
    {{- include "credkeeper.grant" (list $ $subject "kubeconfig-requests" (ternary "" . (eq . "*")) $rules) }}
  {{- end }}
  {{- if hasKey $running "kubeconfig-template" }}
    {{- range .Values.kubeconfigTemplate.namespaces | default .Values.kubeconfigIssuer.namespaces }}
      {{- $rules := include "credkeeper.rules.kubeconfigTemplates" $ }}
      {{- include "credkeeper.grant" (list $ $subject "kubeconfig-templates" (ternary "" . (eq . "*")) $rules) }}
    {{- end }}
  {{- end }}
  {{- if hasKey $running "kubeconfig-issuer" }}
    {{- $rules := include "credkeeper.rules.named" (list "" "namespaces" "kube-system" "list, watch") }}
    {{- include "credkeeper.grant" (list . $subject "home-identity" "" $rules) }}
  {{- end }}
  {{- if .Values.fleet.namespaces }}
    {{- $rules := include "credkeeper.rules.fleetLeases" . }}
    {{- include "credkeeper.grant" (list . $subject "leader-election" (include "credkeeper.leaseNamespace" .) $rules) }}
  {{- end }}
  {{- range .Values.fleet.namespaces }}
    {{- $rules := include "credkeeper.rules.fleet" $ }}
    {{- include "credkeeper.grant" (list $ $subject "fleet" (ternary "" . (eq . "*")) $rules) }}
  {{- end }}
  {{- if and (hasKey $running "prometheus-token") .Values.prometheus.token.secret }}
    {{- $rules := include "credkeeper.rules.prometheusToken" . }}
    {{- include "credkeeper.grant" (list . $subject "prometheus-token" .Release.Namespace $rules) }}
  {{- end }}
  {{- if and (hasKey $running "root-ca-cert-publisher") (include "credkeeper.watchesRootCA" .) }}
    {{- $rules := include "credkeeper.rules.named" (list "" "configmaps" .Values.rootCA.configMap "list, watch") }}
    {{- include "credkeeper.grant" (list . $subject "root-ca-source" .Release.Namespace $rules) }}
  {{- end }}
  {{- if .Values.serving.securePort }}
    {{- $rules := include "credkeeper.rules.authDelegator" . }}
    {{- include "credkeeper.grant" (list . $subject "auth-delegator" "" $rules) }}
  {{- end }}
  {{- if .Values.prometheus.gateway }}
---
# For callers of the gateway. The chart binds it to no one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "credkeeper.name" . }}:{{ .Release.Namespace }}:gateway-caller
  labels:
    {{- include "credkeeper.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: ["/prometheus/*"]
    verbs: [get, post]
  {{- end }}
{{- end }}
{{- end }}

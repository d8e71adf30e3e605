{{- define "credkeeper.name" -}}
{{- $app := .Values.nameOverride | default "credkeeper" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-" $app) (contains $app .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "credkeeper.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "credkeeper.name" .) -}}
{{- end -}}

{{- define "credkeeper.leaseNamespace" -}}
{{- or .Values.leaderElection.namespace (and (not .Values.fleet.namespaces) .Values.target.namespace) "kube-system" -}}
{{- end -}}

{{/* A fleet must not meet the Lease of home's own addon. Each shard but 0 adds its number to this. */}}
{{- define "credkeeper.leaseName" -}}
{{- $name := .Values.leaderElection.leaseName -}}
{{- if and .Values.fleet.namespaces (eq $name "credkeeper") }}credkeeper-fleet{{ else }}{{ $name }}{{ end -}}
{{- end -}}

{{/* Takes a list: the root context, and the number of a shard. */}}
{{- define "credkeeper.deploymentName" -}}
{{- $name := include "credkeeper.name" (first .) -}}
{{- if (first .).Values.fleet.namespaces }}{{ $name | trunc 53 | trimSuffix "-" }}-shard-{{ last . }}{{ else }}{{ $name }}{{ end -}}
{{- end -}}

{{/* A Deployment's selector cannot change, so it has none of commonLabels. */}}
{{- define "credkeeper.selectorLabels" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "credkeeper" | toYaml }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "credkeeper.labels" -}}
{{- include "credkeeper.selectorLabels" . }}
{{- with omit .Values.commonLabels "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "credkeeper.metadata" -}}
name: {{ include "credkeeper.name" . | toYaml }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "credkeeper.labels" . | nindent 2 }}
{{- end -}}

{{/* The controllers that will run, as a JSON object keyed by alias. It chooses as the daemon does. */}}
{{- define "credkeeper.controllers" -}}
{{- $scope := .Values.target.namespace -}}
{{- $outside := "its namespace lies outside target.namespace" -}}
{{- $served := .Values.tokenRequestor.namespaces -}}
{{- $requestorObstacle := ternary $outside "" (and (ne $scope "") (not (empty (without $served $scope "*")))) -}}
{{- $issuerObstacle := ternary $outside "" (and (ne $scope "") (not (empty (without .Values.kubeconfigIssuer.accountNamespaces $scope "*")))) -}}
{{- $offByDefault := list "token-requestor" "bootstrapsigner" "kubeconfig-issuer" "kubeconfig-template" -}}
{{- $table := list
  (list "token-cleaner-controller" "tokencleaner" (ternary "" $outside (has $scope (list "" .Values.tokenCleaner.namespace))))
  (list "root-ca-certificate-publisher-controller" "root-ca-cert-publisher" "")
  (list "legacy-token-tracking-controller" "legacy-token-tracking" (ternary "" $outside (has $scope (list "" "kube-system"))))
  (list "prometheus-token-controller" "prometheus-token" (ternary "prometheus.url is not set" "" (empty .Values.prometheus.url)))
  (list "token-requestor-controller" "token-requestor" (ternary "tokenRequestor.namespaces is empty" $requestorObstacle (empty $served)))
  (list "bootstrap-signer-controller" "bootstrapsigner" (ternary "" $outside (empty $scope)))
  (list "kubeconfig-issuer-controller" "kubeconfig-issuer" (ternary "kubeconfigIssuer.namespaces is empty" $issuerObstacle (empty .Values.kubeconfigIssuer.namespaces)))
  (list "kubeconfig-template-controller" "kubeconfig-template" (ternary "fleet.namespaces is empty" "" (empty .Values.fleet.namespaces)))
-}}
{{- $chosen := .Values.controllers -}}
{{- $running := dict -}}
{{- range $table -}}
  {{- $name := index . 0 -}}
  {{- $alias := index . 1 -}}
  {{- $obstacle := index . 2 -}}
  {{- $on := or (has $name $chosen) (has $alias $chosen) -}}
  {{- $off := or (has (print "-" $name) $chosen) (has (print "-" $alias) $chosen) -}}
  {{- if and $on $off -}}
    {{- fail (printf "controllers: %s is turned both on and off: keep one" $name) -}}
  {{- else if and $on $obstacle -}}
    {{- fail (printf "controllers: %s cannot run because %s: change that, or leave the controller out" $name $obstacle) -}}
  {{- else if and (or $on (and (has "*" $chosen) (not (has $alias $offByDefault)))) (not $off) (not $obstacle) -}}
    {{- $_ := set $running $alias true -}}
  {{- end -}}
{{- end -}}
{{- if not $running -}}
  {{- fail "controllers: this leaves no controller to run: add '*' or a name" -}}
{{- end -}}
{{- toJson $running -}}
{{- end -}}

{{/* Not empty if the daemon watches rootCA.configMap through the API, which takes RBAC at home. Else it is mounted. */}}
{{- define "credkeeper.watchesRootCA" -}}
{{- $rbacAtHome := or (not .Values.target.kubeconfig.secret) .Values.serving.securePort .Values.prometheus.token.secret -}}
{{- if and .Values.rootCA.configMap .Values.rbac.create $rbacAtHome }}true{{ end -}}
{{- end -}}

{{/* A projected volume's source that puts one key of a ConfigMap or a Secret at ca.crt. */}}
{{- define "credkeeper.caSource" -}}
- {{ .configMap | empty | ternary "secret" "configMap" }}:
    name: {{ or .configMap .secret | quote }}
    items:
      - {key: {{ quote .key }}, path: ca.crt}
{{- end -}}

{{- include "credkeeper.normalize" . -}}
{{- /* What the schema could refuse only with an obscure message. This file renders nothing. */ -}}
{{- $running := include "credkeeper.controllers" . | fromJson -}}

{{- if and .Values.tokenRequestor.namespaces (not (hasKey $running "token-requestor")) -}}
  {{- fail "tokenRequestor.namespaces: the controller is off: add token-requestor to controllers, or drop the namespaces" -}}
{{- end -}}

{{- if and (has "*" .Values.tokenRequestor.namespaces) (gt (len .Values.tokenRequestor.namespaces) 1) -}}
  {{- fail "tokenRequestor.namespaces: '*' already means every namespace: give it alone, or list namespaces" -}}
{{- end -}}

{{- with .Values.kubeconfigIssuer -}}
  {{- $on := hasKey $running "kubeconfig-issuer" -}}
  {{- if and (or .namespaces .accountNamespaces) (not $on) -}}
    {{- fail "kubeconfigIssuer: the controller is off: add kubeconfig-issuer to controllers, or drop these values" -}}
  {{- else if and $on (not .accountNamespaces) (or $.Values.target.rbacOnlyForUser (not $.Values.fleet.namespaces)) -}}
    {{- fail "kubeconfigIssuer.accountNamespaces: name the target's namespaces whose accounts may be issued" -}}
  {{- end -}}
  {{- range $key, $list := pick . "namespaces" "accountNamespaces" -}}
    {{- if and (has "*" $list) (gt (len $list) 1) -}}
      {{- fail (printf "kubeconfigIssuer.%s: '*' already means every namespace: give it alone, or list namespaces" $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if hasKey $running "kubeconfig-template" -}}
  {{- if not (hasKey $running "kubeconfig-issuer") -}}
    {{- fail "controllers: kubeconfig-template needs kubeconfig-issuer, which fills its requests: add that" -}}
  {{- end -}}
  {{- $served := .Values.kubeconfigIssuer.namespaces -}}
  {{- range .Values.kubeconfigTemplate.namespaces -}}
    {{- if not (or (has . $served) (has "*" $served)) -}}
      {{- fail (printf "kubeconfigTemplate.namespaces: the issuer does not serve %q: add it to kubeconfigIssuer.namespaces" .) -}}
    {{- else if and (eq . "*") (gt (len $.Values.kubeconfigTemplate.namespaces) 1) -}}
      {{- fail "kubeconfigTemplate.namespaces: '*' already means every namespace: give it alone, or list namespaces" -}}
    {{- end -}}
  {{- end -}}
{{- else if .Values.kubeconfigTemplate.namespaces -}}
  {{- fail "kubeconfigTemplate.namespaces: the controller is off: add kubeconfig-template to controllers, or drop the namespaces" -}}
{{- end -}}

{{- with .Values.fleet -}}
  {{- $rootCA := $.Values.rootCA -}}
  {{- if not .namespaces -}}
    {{- if or .selector .kubeconfigKey .allowProxyURL .expectedTargets (ne .source "secrets") (ne (int .shards) 1) -}}
      {{- fail "fleet.namespaces: it is empty, though other fleet values are set: add it, or drop them" -}}
    {{- end -}}
  {{- else if and (has "*" .namespaces) (gt (len .namespaces) 1) -}}
    {{- fail "fleet.namespaces: '*' already means every namespace: give it alone, or list namespaces" -}}
  {{- else if $.Values.target.kubeconfig.secret -}}
    {{- fail "target.kubeconfig: it cannot go with fleet.namespaces, whose Secrets name the targets: drop one of them" -}}
  {{- else if or $rootCA.configMap $rootCA.secret $rootCA.onlyPublisher $rootCA.apiServerAddresses -}}
    {{- fail "rootCA: configMap, secret, onlyPublisher and apiServerAddresses are about one cluster: put each target's bundle in its Secret, under root-ca.crt" -}}
  {{- else if not (omit $running "prometheus-token") -}}
    {{- fail "controllers: this leaves no controller to run on the fleet's targets: add '*' or a name" -}}
  {{- end -}}
{{- end -}}

{{- if and .Values.prometheus.gateway (not (and (hasKey $running "prometheus-token") .Values.serving.securePort)) -}}
  {{- fail "prometheus.gateway: it needs prometheus.url, the prometheus-token controller and serving.securePort" -}}
{{- end -}}

{{- range $path, $source := dict "rootCA" .Values.rootCA "prometheus.ca" .Values.prometheus.ca -}}
  {{- if and $source.configMap $source.secret -}}
    {{- fail (printf "%s: both configMap and secret are set: choose one" $path) -}}
  {{- end -}}
{{- end -}}

{{- with .Values.rootCA -}}
  {{- if eq .configMap "kube-root-ca.crt" -}}
    {{- fail "rootCA.configMap: kube-root-ca.crt is what the publisher writes, so it cannot be the source: copy the bundle to a ConfigMap of another name" -}}
  {{- else if and .onlyPublisher (not (or .configMap .secret)) -}}
    {{- fail "rootCA.onlyPublisher: the pods need a CA to reach the API server: set rootCA.configMap or rootCA.secret" -}}
  {{- else if and .onlyPublisher $.Values.target.kubeconfig.secret -}}
    {{- fail "rootCA.onlyPublisher: with target.kubeconfig the pods run in another cluster, which has its own CA: leave it false" -}}
  {{- else if and .skipVerify (not (or .configMap .secret $.Values.fleet.namespaces)) -}}
    {{- fail "rootCA.skipVerify: there is no bundle to verify: set rootCA.configMap or rootCA.secret" -}}
  {{- else if and .clusterInfo (not (or .configMap .secret $.Values.fleet.namespaces)) -}}
    {{- fail "rootCA.clusterInfo: there is no bundle to put there: set rootCA.configMap or rootCA.secret" -}}
  {{- else if and .clusterInfo $.Values.target.namespace -}}
    {{- fail "rootCA.clusterInfo: it concerns the whole cluster, and target.namespace confines credkeeper to one namespace: drop one of them" -}}
  {{- else if and .clusterTrustBundle $.Values.target.namespace -}}
    {{- fail "rootCA.clusterTrustBundle: it belongs to the whole cluster, and target.namespace confines credkeeper to one namespace: drop one of them" -}}
  {{- end -}}
{{- end -}}

{{- with .Values.prometheus -}}
  {{- $tokens := len (compact (values .token)) -}}
  {{- if and .url (ne $tokens 1) -}}
    {{- fail "prometheus.token: set exactly one of secret, audience and podToken. Prefer the first two: the pod's own token can read kube-system's Secrets" -}}
  {{- else if and (not .url) (or $tokens .ca.configMap .ca.secret .headers) -}}
    {{- fail "prometheus.url: it is missing, though other prometheus values are set: add it, or drop them" -}}
  {{- else if and (hasPrefix "http://" .url) (not .allowHTTP) -}}
    {{- fail "prometheus.url: the token would travel unencrypted: use https, or set prometheus.allowHTTP" -}}
  {{- end -}}
{{- end -}}

{{- with .Values.serving -}}
  {{- if eq (int .securePort) (int .plainPort) -}}
    {{- fail "serving: securePort and plainPort are equal: the probes need one that is not 0, and the two cannot share a port" -}}
  {{- else if and .tlsSecret (not .securePort) -}}
    {{- fail "serving.tlsSecret: the secure port is off: set serving.securePort, or drop the Secret" -}}
  {{- end -}}
{{- end -}}

{{- if and .Values.hostNetwork .Values.networkPolicy.enabled -}}
  {{- fail "networkPolicy.enabled: a NetworkPolicy does not apply to pods with hostNetwork: drop one of them" -}}
{{- end -}}

{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
  {{- fail "serviceAccount.name: with serviceAccount.create=false, name the account that the pods are to use" -}}
{{- end -}}

{{- if and .Values.target.rbacOnlyForUser (not .Values.rbac.create) -}}
  {{- fail "target.rbacOnlyForUser: with rbac.create=false there is nothing to install: drop one of them" -}}
{{- end -}}

{{- define "credkeeper.args" -}}
{{- $args := list
  (print "--controllers=" (join "," .Values.controllers))
  (print "--leader-elect-resource-name=" (include "credkeeper.leaseName" .))
  (print "--token-secret-namespace=" .Values.tokenCleaner.namespace)
  (print "--secure-port=" (int .Values.serving.securePort))
-}}
{{- range $args }}
- {{ quote . }}
{{- end }}
{{- with .Values.leaderElection.namespace }}
- "--leader-elect-resource-namespace={{ . }}"
{{- end }}
{{- with .Values.serving.plainPort }}
- "--metrics-bind-address=:{{ int . }}"
{{- end }}
{{- if .Values.serving.tlsSecret }}
- "--tls-cert-file=/etc/credkeeper/serving/tls.crt"
- "--tls-private-key-file=/etc/credkeeper/serving/tls.key"
{{- end }}
{{- with .Values.target.namespace }}
- "--target-namespace={{ . }}"
{{- end }}
{{- with .Values.fleet }}
{{- if .namespaces }}
- "--fleet-namespaces={{ join "," .namespaces }}"
- "--fleet-source={{ .source }}"
{{- end }}
{{- with .selector }}
- {{ print "--fleet-selector=" . | quote }}
{{- end }}
{{- with .kubeconfigKey }}
- "--fleet-kubeconfig-key={{ . }}"
{{- end }}
{{- if .allowProxyURL }}
- "--fleet-allow-proxy-url"
{{- end }}
{{- end }}
{{- if .Values.target.kubeconfig.secret }}
- "--target-kubeconfig=/etc/credkeeper/target/{{ .Values.target.kubeconfig.key }}"
{{- end }}
{{- if include "credkeeper.watchesRootCA" . }}
- "--root-ca-configmap={{ .Release.Namespace }}/{{ .Values.rootCA.configMap }}"
- "--root-ca-configmap-key={{ .Values.rootCA.key }}"
{{- else if or .Values.rootCA.configMap .Values.rootCA.secret }}
- "--root-ca-file=/etc/credkeeper/root-ca/ca.crt"
{{- end }}
{{- if .Values.rootCA.clusterInfo }}
- "--root-ca-cluster-info"
{{- end }}
{{- with .Values.rootCA.apiServerAddresses }}
- {{ join "," . | print "--api-server-addresses=" | quote }}
{{- end }}
{{- if .Values.rootCA.skipVerify }}
- "--root-ca-skip-verify"
{{- end }}
{{- if .Values.rootCA.replaceImmutable }}
- "--root-ca-replace-immutable"
{{- end }}
{{- with .Values.rootCA.clusterTrustBundle }}
- "--root-ca-cluster-trust-bundle={{ . }}"
{{- end }}
{{- with .Values.prometheus }}
{{- with .url }}
- {{ print "--prometheus-url=" . | quote }}
{{- end }}
{{- range $name, $value := .headers }}
- {{ printf "--prometheus-header=%s: %s" $name $value | quote }}
{{- end }}
{{- if .allowHTTP }}
- "--prometheus-allow-http"
{{- end }}
{{- if or .ca.configMap .ca.secret }}
- "--prometheus-ca-file=/etc/credkeeper/prometheus-ca/ca.crt"
{{- end }}
{{- with .token.secret }}
- "--prometheus-token-secret={{ $.Release.Namespace }}/{{ . }}"
{{- end }}
{{- if .token.audience }}
- "--prometheus-token-file=/etc/credkeeper/prometheus-token/token"
{{- end }}
{{- if .gateway }}
- "--prometheus-gateway"
{{- end }}
{{- end }}
{{- with .Values.tokenRequestor }}
{{- if .namespaces }}
- "--token-requestor-namespaces={{ join "," .namespaces }}"
- "--token-requestor-max-ttl={{ .maxTTL }}"
{{- end }}
{{- with .audiences }}
- {{ join "," . | print "--token-requestor-audiences=" | quote }}
{{- end }}
{{- end }}
{{- with .Values.kubeconfigIssuer }}
{{- if .namespaces }}
- "--kubeconfig-issuer-namespaces={{ join "," .namespaces }}"
- "--kubeconfig-issuer-max-ttl={{ .maxTTL }}"
{{- end }}
{{- with .accountNamespaces }}
- "--kubeconfig-issuer-account-namespaces={{ join "," . }}"
{{- end }}
{{- end }}
{{- with .Values.kubeconfigTemplate.namespaces }}
- "--kubeconfig-template-namespaces={{ join "," . }}"
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{/* A variable in extraEnv takes the place of the chart's own, since a name may not be there twice. */}}
{{- define "credkeeper.env" -}}
{{- $own := dict }}
{{- with ((.Values.resources).limits).memory }}{{ $_ := set $own "GOMEMLIMIT" (include "credkeeper.goMemoryLimit" .) }}{{ end }}
{{- with .Values.apiServer.host }}
  {{- $_ := set $own "KUBERNETES_SERVICE_HOST" . }}
  {{- $_ := set $own "KUBERNETES_SERVICE_PORT" (toString (int $.Values.apiServer.port)) }}
{{- end }}
{{- range .Values.extraEnv }}
  {{- $_ := unset $own (toString .name) }}
  {{- if not (kindIs "invalid" .value) }}{{ $_ := set . "value" (include "credkeeper.text" .value) }}{{ end }}
{{- end }}
{{- range $name, $value := $own }}
- name: {{ $name }}
  value: {{ toYaml $value }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The sources of each projected volume, by its name. */}}
{{- define "credkeeper.volumes" -}}
{{- with .Values.serving.tlsSecret }}
serving:
  - secret: {name: {{ quote . }}}
{{- end }}
{{- with .Values.target.kubeconfig.secret }}
target:
  - secret: {name: {{ quote . }}}
{{- end }}
{{- $mounted := dict "prometheus-ca" .Values.prometheus.ca }}
{{- if not (include "credkeeper.watchesRootCA" .) }}{{ $_ := set $mounted "root-ca" .Values.rootCA }}{{ end }}
{{- range $name, $source := $mounted }}
{{- if or $source.configMap $source.secret }}
{{ $name }}:
  {{- include "credkeeper.caSource" $source | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.prometheus.token.audience }}
prometheus-token:
  - serviceAccountToken: {path: token, audience: {{ quote . }}, expirationSeconds: 3600}
{{- end }}
{{- if .Values.rootCA.onlyPublisher }}
service-account:
  - serviceAccountToken: {path: token, expirationSeconds: 3600}
  {{- include "credkeeper.caSource" .Values.rootCA | nindent 2 }}
      {{- /* Without this, a missing source would also stop the token from being renewed. */}}
      optional: true
  # A pod that starts while its bundle is held trusts the API server by this one.
  - configMap:
      name: kube-root-ca.crt
      optional: true
      items:
        - {key: ca.crt, path: published-ca.crt}
  - downwardAPI:
      items:
        - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
{{- end }}
{{- end -}}

{{- define "credkeeper.probePort" -}}
{{- if .Values.serving.securePort }}port: https, scheme: HTTPS{{ else }}port: http{{ end -}}
{{- end -}}

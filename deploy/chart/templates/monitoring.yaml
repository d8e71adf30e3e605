{{- if not .Values.target.rbacOnlyForUser }}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "credkeeper.metadata" . | fromYaml) (pick .Values.serviceMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "credkeeper.labels" . | nindent 6 }}
  endpoints:
    {{- if .Values.serving.plainPort }}
    - port: http
    {{- else }}
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        {{- with .Values.serving.tlsSecret }}
        serverName: {{ include "credkeeper.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "credkeeper.metadata" . | fromYaml) (pick .Values.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}

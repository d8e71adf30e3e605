{{- include "credkeeper.normalize" . -}}
{{- include "credkeeper.sizeMemory" . -}}
{{- if not .Values.target.rbacOnlyForUser }}
{{- $volumes := include "credkeeper.volumes" . | fromYaml }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "credkeeper.serviceAccount" . | toYaml }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "credkeeper.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- range $shard := until (int .Values.fleet.shards) }}
{{- with $ }}
{{- $selector := include "credkeeper.selectorLabels" . }}
{{- if .Values.fleet.namespaces }}{{ $selector = printf "%s\ncredkeeper.dev/shard: \"%d\"" $selector $shard }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "credkeeper.deploymentName" (list . $shard) | toYaml }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "credkeeper.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  {{- if .Values.hostNetwork }}
  # Two pods cannot share a node's ports, so an old one must go first.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) (include "credkeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) (.Values.podAnnotations | default dict) (dict "credkeeper.dev/reloads-ca" "true" "credkeeper.dev/reloads-token" "true") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "credkeeper.serviceAccount" . | toYaml }}
      automountServiceAccountToken: {{ not .Values.rootCA.onlyPublisher }}
      enableServiceLinks: false
      securityContext:
        {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- include "credkeeper.override" (list $restricted .Values.podSecurityContext) | nindent 8 }}
      {{- $tolerations := .Values.tolerations }}
      {{- if .Values.rootCA.onlyPublisher }}
      {{- /* Workers that are locked out lose their pods, and the way back needs the publisher. */}}
      {{- $tolerations = append $tolerations (dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- /* The cluster's DNS needs the pod network, so the API server's name must not go there. */}}
      {{- $hostIsName := regexMatch "^[^:]*[a-zA-Z][^:]*$" .Values.apiServer.host }}
      dnsPolicy: {{ $hostIsName | ternary "Default" "ClusterFirstWithHostNet" }}
      {{- /* A node has these taints until its CNI agent runs. */}}
      {{- range list "not-ready" "network-unavailable" }}
      {{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "affinity" "topologySpreadConstraints" }}
      {{- if get $.Values $field }}
      {{- pick $.Values $field | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      {{- end }}
      containers:
        - name: credkeeper
          {{- with .Values.image }}
          image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            {{- if .Values.fleet.namespaces }}
            - "--fleet-shard={{ $shard }}/{{ int .Values.fleet.shards }}"
            {{- end }}
            {{- include "credkeeper.args" . | trim | nindent 12 }}
          {{- with include "credkeeper.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            {{- with .Values.serving.securePort }}
            - {name: https, containerPort: {{ int . }}}
            {{- end }}
            {{- with .Values.serving.plainPort }}
            - {name: http, containerPort: {{ int . }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /livez, {{ include "credkeeper.probePort" . }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- /* An unready controller must not empty the Service of the gateway, whose callers get an answer all the same. */}}
            httpGet: {path: {{ .Values.prometheus.gateway | ternary "/readyz/ping" "/readyz" }}, {{ include "credkeeper.probePort" . }}}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- $restricted = dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
            {{- include "credkeeper.override" (list $restricted .Values.securityContext) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or $volumes .Values.extraVolumeMounts }}
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - name: {{ $name }}
              mountPath: {{ eq $name "service-account" | ternary "/var/run/secrets/kubernetes.io/serviceaccount" (print "/etc/credkeeper/" $name) }}
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $volumes .Values.extraVolumes }}
      volumes:
        {{- range $name, $sources := $volumes }}
        - name: {{ $name }}
          projected:
            sources:
              {{- toYaml $sources | nindent 14 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}

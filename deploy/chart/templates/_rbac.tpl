{{/*
Binds rules to a subject: with a Role in the namespace, or with a ClusterRole if that is empty.
Takes a list: the root context, the subject, the purpose, the namespace, and the rules as YAML.
*/}}
{{- define "credkeeper.grant" -}}
{{- $root := index . 0 -}}
{{- $namespace := index . 3 -}}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" -}}
{{- /* Releases of one name in two namespaces must not collide. */ -}}
{{- $name := printf "%s:%s:%s" (include "credkeeper.name" $root) $root.Release.Namespace (index . 2) -}}
{{- $metadata := dict "name" $name "labels" (include "credkeeper.labels" $root | fromYaml) -}}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 4 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  {{- index . 1 | list | toYaml | nindent 2 }}
{{- end -}}

{{/* Whom the daemon authenticates as, as the subject of a binding. */}}
{{- define "credkeeper.subject" -}}
{{- with .Values.target.rbacOnlyForUser -}}
{apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote . }}}
{{- else -}}
{kind: ServiceAccount, name: {{ include "credkeeper.serviceAccount" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end -}}
{{- end -}}

{{- define "credkeeper.rules.events" }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end -}}

{{/* Keeping one named object. RBAC cannot narrow create by name. Takes a list: group, resource, name. */}}
{{- define "credkeeper.rules.write" }}
- apiGroups: [{{ index . 0 | quote }}]
  resources: [{{ index . 1 }}]
  resourceNames: [{{ index . 2 | quote }}]
  verbs: [get, list, watch, update]
- apiGroups: [{{ index . 0 | quote }}]
  resources: [{{ index . 1 }}]
  verbs: [create]
{{- end -}}

{{/* The same, with Events about it. */}}
{{- define "credkeeper.rules.keep" }}
{{- include "credkeeper.rules.write" . }}
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{/* Verbs on one named object. Takes a list: group, resource, name, verbs. */}}
{{- define "credkeeper.rules.named" }}
- apiGroups: [{{ index . 0 | quote }}]
  resources: [{{ index . 1 }}]
  resourceNames: [{{ index . 2 | quote }}]
  verbs: [{{ index . 3 }}]
{{- end -}}

{{- define "credkeeper.rules.clusterInfo" }}
{{- include "credkeeper.rules.named" (list "" "configmaps" "cluster-info" "get, list, watch, update") }}
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{- define "credkeeper.rules.bootstrapSigner" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- end -}}

{{- define "credkeeper.rules.tokenCleaner" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, delete]
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{- define "credkeeper.rules.rootCA" }}
{{- include "credkeeper.rules.keep" (list "" "configmaps" "kube-root-ca.crt") }}
{{- if .Values.rootCA.replaceImmutable }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kube-root-ca.crt]
  verbs: [delete]
{{- end }}
{{- if not .Values.target.namespace }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
{{- end }}
{{- end -}}

{{- define "credkeeper.rules.prometheusToken" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ quote .Values.prometheus.token.secret }}]
  verbs: [list, watch]
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{- define "credkeeper.rules.tokenRequestor" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{- define "credkeeper.rules.kubeconfigIssuer" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, delete]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
{{- end -}}

{{- define "credkeeper.rules.kubeconfigRequests" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, update]
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{/* These add to the rules for the requests. */}}
{{- define "credkeeper.rules.kubeconfigTemplates" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, delete]
{{- end -}}

{{- define "credkeeper.rules.fleet" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- if contains "cluster-api" .Values.fleet.source }}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [get, list, watch]
{{- end }}
{{- include "credkeeper.rules.events" . }}
{{- end -}}

{{- define "credkeeper.rules.fleetLeases" }}
{{- $name := include "credkeeper.leaseName" . }}
{{- include "credkeeper.rules.keep" (list "coordination.k8s.io" "leases" $name) }}
{{- range untilStep 1 (int .Values.fleet.shards) 1 }}
{{- include "credkeeper.rules.named" (list "coordination.k8s.io" "leases" (print $name "-" .) "get, list, watch, update") }}
{{- end }}
{{- end -}}

{{- define "credkeeper.rules.authDelegator" }}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end -}}

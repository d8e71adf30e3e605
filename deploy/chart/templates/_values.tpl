{{/*
Every template begins with this. It gives a value its default if it was left empty, or is newer than
the release that --reuse-values reads. It also turns a number or a boolean into text where text is meant.
Templates cannot read values.yaml, so `make generate` copies that to defaults.yaml.
*/}}
{{- define "credkeeper.normalize" -}}
{{- /* Leaving out one of these, or resources, is a way to turn it off. */ -}}
{{- if kindIs "map" .Values.rbac }}{{ $_ := set .Values.rbac "create" (.Values.rbac.create | default false) }}{{ end -}}
{{- if kindIs "map" .Values.serving }}{{ $_ := set .Values.serving "securePort" (.Values.serving.securePort | default 0) }}{{ end -}}
{{- if kindIs "slice" (.Values.fleet).source }}{{ $_ := set .Values.fleet "source" (join "," .Values.fleet.source) }}{{ end -}}
{{- include "credkeeper.fill" (list .Values (omit (.Files.Get "defaults.yaml" | fromYaml) "resources")) -}}
{{- with .Values -}}
{{- range $map := list .commonLabels .podLabels .podAnnotations .nodeSelector .serviceAccount.annotations .prometheus.headers .serviceMonitor.labels .prometheusRule.labels .dashboard.labels -}}
  {{- range $key, $value := $map -}}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $map $key }}{{ else }}{{ $_ := set $map $key (include "credkeeper.text" $value) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- range $secret := .imagePullSecrets }}{{ $_ := set $secret "name" (include "credkeeper.text" ($secret.name | default "")) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Takes a list: a map of values, and its defaults. */}}
{{- define "credkeeper.fill" -}}
{{- $values := index . 0 -}}
{{- range $key, $default := index . 1 -}}
  {{- $value := index $values $key -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := set $values $key $default -}}
  {{- else if kindIs "map" $default -}}
    {{- include "credkeeper.fill" (list $value $default) -}}
  {{- else if kindIs "string" $default -}}
    {{- $_ := set $values $key (include "credkeeper.text" $value) -}}
  {{- else if kindIs "slice" $default -}}
    {{- $items := list -}}
    {{- range $value }}{{ $items = append $items (kindIs "map" . | ternary . (include "credkeeper.text" .)) }}{{ end -}}
    {{- $_ := set $values $key $items -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* A values file gives every number as a float, which would print as 5.060123e+06. */}}
{{- define "credkeeper.text" -}}
{{- if and (kindIs "float64" .) (eq (floor .) (float64 .)) }}{{ printf "%.0f" . }}{{ else }}{{ toString . }}{{ end -}}
{{- end -}}

{{/* Takes a list: a map of defaults, and one whose fields replace those. An empty field removes the default. */}}
{{- define "credkeeper.override" -}}
{{- $result := index . 0 -}}
{{- range $key, $value := index . 1 -}}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $result $key }}{{ else }}{{ $_ := set $result $key $value }}{{ end -}}
{{- end -}}
{{- toYaml $result -}}
{{- end -}}

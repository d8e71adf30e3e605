{{/* The bytes of a memory quantity. */}}
{{- define "credkeeper.bytes" -}}
{{- $quantity := kindIs "string" . | ternary . (toString (int64 .)) -}}
{{- $number := regexFind "^[0-9.]+" $quantity -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{- $unit := get $units (trimPrefix $number $quantity) -}}
{{- if not (and $number $unit) -}}
  {{- fail (printf "resources: cannot read the memory %q: write it like 128Mi or 1Gi" $quantity) -}}
{{- end -}}
{{- int64 (mulf $number $unit) -}}
{{- end -}}

{{/* 80% of a memory quantity. The rest is for the binary's own pages, which Go does not count. */}}
{{- define "credkeeper.goMemoryLimit" -}}
{{- div (int64 (mulf (include "credkeeper.bytes" .) 0.8)) 1048576 }}MiB
{{- end -}}

{{/* Raises the memory limit to what one shard of the expected fleet needs, by the formula in docs/reference/fleet.md. */}}
{{- define "credkeeper.sizeMemory" -}}
{{- $fleet := .Values.fleet -}}
{{- if and $fleet.expectedTargets ((.Values.resources).limits).memory -}}
  {{- $kibForTarget := add 800 (mul 2 $fleet.expectedNamespaces) -}}
  {{- with .Values.kubeconfigIssuer -}}
    {{- if .namespaces -}}
      {{- $accountNamespaces := max 2 (len .accountNamespaces) -}}
      {{- $kibForTarget = add $kibForTarget 300 (mul 150 $accountNamespaces) (mul 16 $fleet.expectedRequests) -}}
    {{- end -}}
  {{- end -}}
  {{- $needed := add 64 (int (ceil (divf (mul $kibForTarget $fleet.expectedTargets) $fleet.shards 1024))) -}}
  {{- if gt (mul $needed 1048576) (int64 (include "credkeeper.bytes" .Values.resources.limits.memory)) -}}
    {{- $_ := set .Values.resources.limits "memory" (printf "%dMi" $needed) -}}
  {{- end -}}
  {{- $requested := div (mul $needed 2) 3 -}}
  {{- with .Values.resources.requests -}}
    {{- if and .memory (gt (mul $requested 1048576) (int64 (include "credkeeper.bytes" .memory))) -}}
      {{- $_ := set . "memory" (printf "%dMi" $requested) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* Only a string is a template. A rollout's placeholders and an alert's text have braces of their own. */}}
{{- range $index, $given := .Values.extraObjects }}
{{- $documents := list (toYaml $given) }}
{{- if kindIs "string" $given }}{{ $documents = regexSplit "(?m)^---[ \\t]*$" (tpl $given $) -1 }}{{ end }}
{{- range $documents }}
{{- with fromYaml . }}
{{- if not (and .kind (kindIs "map" .metadata)) }}
{{- fail (printf "extraObjects[%d] is no object: %s" $index (.Error | default "it lacks a kind or metadata")) }}
{{- end }}
{{- $labels := merge (dict) (.metadata.labels | default dict) $.Values.commonLabels }}
{{- if $labels }}{{ $_ := set .metadata "labels" $labels }}{{ end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}

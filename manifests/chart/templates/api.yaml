{{/* The CRDs are templates, so that an upgrade changes them. They and their policies outlive the release. */}}
{{- $controllers := list }}
{{- $wanted := list "own" }}
{{- range list "works" "storage" "maintenance" }}
{{- if (index $.Values .).controllers }}{{ $controllers = append $controllers . }}{{ end }}
{{- if (index $.Values .).crds }}{{ $wanted = append $wanted . }}{{ end }}
{{- end }}
{{- $objects := list }}
{{- range $wanted }}
{{- $objects = concat $objects ($.Files.Get (printf "generated/crds-%s.yaml" .) | fromYamlArray) }}
{{- end }}
{{- $policies := .Files.Get "generated/policies.yaml" | fromYaml }}
{{- $objects = concat $objects $policies.always (ternary $policies.works list .Values.works.controllers) }}
{{- range $objects }}
{{- $labels := include "nodeward.labels" (list $ dict) | fromYaml }}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $annotations "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- if eq .kind "CustomResourceDefinition" }}
{{- $_ = set $labels "nodeward.dev/keep" "true" }}
{{- /* `nodeward uninstall` reads here whose objects are ours, when the hub is long gone. */}}
{{- $_ = set $annotations "nodeward.dev/namespace" $.Release.Namespace }}
{{- $_ = set $annotations "nodeward.dev/controllers" (join "," $controllers) }}
{{- end }}
---
{{ merge (dict "metadata" (dict "labels" $labels "annotations" $annotations)) . | toYaml }}
{{- end }}

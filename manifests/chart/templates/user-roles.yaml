{{- $roles := .Files.Get "generated/user-roles.yaml" | fromYaml }}
{{- $shared := dict "labels" (include "nodeward.labels" (list . dict)) }}
{{- $home := merge (dict "namespace" .Release.Namespace) $shared }}
{{ include "nodeward.role" (merge (dict "name" "nodeward-backups" "rules" $roles.backups) $shared) }}

{{- /* Each is a ClusterRole, and a Role of the same name for the way to the hub. */}}
{{- range $role, $subjects := dict "viewer" .Values.roles.viewers "operator" .Values.roles.operators }}
{{- $template := ternary "nodeward.role" "nodeward.grant" (empty $subjects) }}
{{- $named := dict "name" (printf "nodeward-%s" $role) "subjects" $subjects }}
{{ include $template (merge (dict "rules" (index $roles $role)) $named $shared) }}
{{ include $template (merge (dict "rules" (index $roles (printf "%sInHubNamespace" $role))) $named $home) }}
{{- end }}

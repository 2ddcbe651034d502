{{- $rights := .Files.Get "generated/rights.yaml" | fromYaml }}
{{- $home := .Release.Namespace }}
{{- $labels := include "nodeward.labels" (list . dict) }}
{{- $hub := dict "name" "nodeward-hub" "labels" $labels "subjects" (list (dict "kind" "ServiceAccount" "name" "nodeward-hub" "namespace" $home)) }}
{{- $agent := dict "name" "nodeward-agent" "labels" $labels "subjects" (list (dict "kind" "ServiceAccount" "name" "nodeward-agent" "namespace" $home)) }}
{{- range list "hub" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeward-{{ . }}
  namespace: {{ quote $home }}
  labels: {{- include "nodeward.componentLabels" (list $ .) | nindent 4 }}
{{- end }}

{{- $rules := $rights.hub }}
{{- range $api, $more := $rights.hubControllers }}
{{- if (index $.Values $api).controllers }}{{ $rules = concat $rules $more }}{{ end }}
{{- end }}
{{ include "nodeward.grant" (merge (dict "rules" $rules) $hub) }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.hubInOwnNamespace "namespace" $home) $hub) }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.hubInKubeSystem "namespace" "kube-system" "name" "nodeward-hub-client-authority") $hub) }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.agentInOwnNamespace "namespace" $home) $agent) }}

{{- if .Values.works.controllers }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.agent) $agent) }}
{{- range .Values.agent.workNamespaces }}
{{- if eq . $home }}
{{- fail (printf "agent.workNamespaces must not list %s: works are never applied in Nodeward's own namespace" .) }}
{{- end }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.agentInWorkNamespace "namespace" .) $agent) }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.hubInWorkNamespace "namespace" . "name" "nodeward-hub-dry-runs") $hub) }}
{{- end }}
{{- if .Values.agent.clusterWideRights }}
{{ include "nodeward.binding" (merge (dict "name" "nodeward-agent-cluster-wide" "roleKind" "ClusterRole" "role" "cluster-admin") $agent) }}
{{ include "nodeward.grant" (merge (dict "rules" $rights.hubInWorkNamespace "name" "nodeward-hub-dry-runs") $hub) }}
{{- end }}
{{- end }}

{{- range $file := list "generated/agent-policies.yaml" "generated/hub-policy.yaml" "generated/port-forward-policy.yaml" }}
{{- range $.Files.Get $file | replace "RELEASE_NAMESPACE" $home | fromYamlArray }}
---
{{ merge (dict "metadata" (dict "labels" (fromYaml $labels))) . | toYaml }}
{{- end }}
{{- end }}

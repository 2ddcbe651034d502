{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "nodeward.selector" "agent" | fromYaml)) }}
{{- /* Beside its metrics, each program has one port. Agents on the nodes' network are no pods to a policy. */}}
{{- $served := dict "hub" (dict "port" 8443 "metrics" 8080 "from" (and $policy.hubFrom (append $policy.hubFrom $agents))) }}
{{- if not .Values.agent.hostNetwork }}
{{- $_ := set $served "agent" (dict "port" .Values.agent.movePort "metrics" .Values.agent.httpPort "from" (list $agents)) }}
{{- end }}
{{- range $component, $each := $served }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nodeward-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "nodeward.componentLabels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "nodeward.selector" $component | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $each.port }}}]
      {{- with $each.from }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{protocol: TCP, port: {{ $each.metrics }}}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  {{- with $policy.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

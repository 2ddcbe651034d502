{{- $monitoring := .Values.monitoring }}
{{- $labels := include "nodeward.labels" (list . $monitoring.labels) | fromYaml }}
{{- if $monitoring.podMonitors }}
{{- range list "hub" "agent" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodeward-{{ . }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nodeward.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodeward
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "generated/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeward-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  nodeward.json: {{ .Files.Get "generated/dashboard.json" | fromJson | toJson | quote }}
{{- end }}

{{/* These take the component's name. The selector is immutable, so it holds nothing that changes. */}}
{{- define "nodeward.selector" -}}
app.kubernetes.io/name: nodeward
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and an object's own labels, which win over commonLabels. */}}
{{- define "nodeward.labels" -}}
{{ merge (dict "app.kubernetes.io/name" "nodeward") (index . 1) (index . 0).Values.commonLabels | toYaml }}
{{- end }}

{{/* Takes the root and the component's name. */}}
{{- define "nodeward.componentLabels" -}}
{{ include "nodeward.labels" (list (index . 0) (include "nodeward.selector" (index . 1) | fromYaml)) }}
{{- end }}

{{/* Takes the root. Gives "true" or nothing. */}}
{{- define "nodeward.onOpenShift" -}}
{{- $said := toString .Values.openShift -}}
{{- if or (eq $said "true") (and (eq $said "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "nodeward.switch" -}}
{{ ternary "on" "off" .controllers }}
{{- end }}

{{/* Takes the root and the component's values. */}}
{{- define "nodeward.image" -}}
{{- $image := (index . 1).image -}}
{{- $repository := $image.repository -}}
{{- with (index . 0).Values.global.imageRegistry -}}
{{- /* As for a container runtime, the first part is a registry if it has a dot or a port, or is localhost. */ -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") -}}
{{- end -}}
image: {{ printf "%s:%s" $repository (toString ($image.tag | default (index . 0).Chart.AppVersion)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Takes the root and the component's values. */}}
{{- define "nodeward.placement" -}}
{{- $values := index . 1 -}}
# Every NODEWARD_ variable is a flag, and the links of the Service nodeward-hub would be named like some.
enableServiceLinks: false
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the root, the component's name and the port of its metrics. */}}
{{- define "nodeward.podMetadata" -}}
{{- $values := index (index . 0).Values (index . 1) -}}
{{- $own := merge (include "nodeward.selector" (index . 1) | fromYaml) $values.podLabels -}}
labels: {{- include "nodeward.labels" (list (index . 0) $own) | nindent 2 }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString (index . 2)) }}
annotations: {{- merge (dict) $values.podAnnotations $scrape | toYaml | nindent 2 }}
{{- end }}

{{- define "nodeward.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: {{ .timeoutSeconds }}
  failureThreshold: {{ div (add1 .startupSeconds) 2 }}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: {{ .periodSeconds }}
  timeoutSeconds: {{ .timeoutSeconds }}
  failureThreshold: {{ .failureThreshold }}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: {{ .periodSeconds }}
  timeoutSeconds: {{ .timeoutSeconds }}
{{- end }}

{{/* A role and its binding. Takes name, labels (as YAML), subjects, rules and, for a Role, namespace. */}}
{{- define "nodeward.grant" -}}
{{ include "nodeward.role" . }}
{{ include "nodeward.binding" (merge (dict "roleKind" (ternary "Role" "ClusterRole" (hasKey . "namespace")) "role" .name) .) }}
{{- end }}

{{- define "nodeward.role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{ include "nodeward.grantMetadata" . }}
rules: {{- toYaml .rules | nindent 2 }}
{{- end }}

{{- define "nodeward.binding" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "RoleBinding" "ClusterRoleBinding" (hasKey . "namespace") }}
{{ include "nodeward.grantMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .roleKind }}, name: {{ .role }}}
subjects: {{- toYaml .subjects | nindent 2 }}
{{- end }}

{{- define "nodeward.grantMetadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- .labels | nindent 4 }}
{{- end }}

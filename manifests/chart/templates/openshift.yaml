{{- if include "nodeward.onOpenShift" . }}
{{- /* The constraints are read off the agent's own pod, so they allow what it asks for and no more. */}}
{{- $pod := (index (splitList "\n---\n" (include (print .Template.BasePath "/agent.yaml") .)) 0 | fromYaml).spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $privileged := not (empty $container.securityContext.privileged) }}
{{- $volumes := list "projected" }}
{{- range $pod.volumes }}{{ $volumes = concat $volumes (without (keys .) "name") }}{{ end }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: nodeward-agent
  labels: {{- include "nodeward.componentLabels" (list . "agent") | nindent 4 }}
allowPrivilegedContainer: {{ $privileged }}
allowPrivilegeEscalation: {{ $privileged }}
allowHostDirVolumePlugin: true
allowHostNetwork: {{ not (empty $pod.hostNetwork) }}
allowHostPorts: {{ not (empty $pod.hostNetwork) }}
allowHostIPC: {{ not (empty $pod.hostIPC) }}
allowHostPID: {{ not (empty $pod.hostPID) }}
priority: 0
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: []
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: ["*"]
volumes: {{ $volumes | uniq | sortAlpha | toJson }}
{{- $use := dict "apiGroups" (list "security.openshift.io") "resources" (list "securitycontextconstraints") "resourceNames" (list "nodeward-agent") "verbs" (list "use") }}
{{- $account := dict "kind" "ServiceAccount" "name" "nodeward-agent" "namespace" .Release.Namespace }}
{{ include "nodeward.grant" (dict "name" "nodeward-agent-scc" "namespace" .Release.Namespace "labels" (include "nodeward.labels" (list . dict)) "rules" (list $use) "subjects" (list $account)) }}
{{- end }}

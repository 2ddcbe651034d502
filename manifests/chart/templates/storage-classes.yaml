{{- $names := list }}
{{- $defaults := list }}
{{- range .Values.storageClasses }}
{{- if not $.Values.storage.controllers }}{{ fail "storageClasses needs storage.controllers: nothing would serve their claims" }}{{ end }}
{{- if has .name $names }}{{ fail (printf "storageClasses has %s twice" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- $annotations := merge (dict) (.annotations | default dict) }}
{{- if .default }}
{{- $defaults = append $defaults .name }}
{{- $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .name }}
  labels: {{- include "nodeward.labels" (list $ (.labels | default dict)) | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: csi.nodeward.dev
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true . }}
{{- with .parameters }}
parameters:
  {{- range $key, $value := . }}
  {{- /* Helm reads numbers as floats, and `quote` alone would write a million as 1e+06. */}}
  {{ quote $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- with pick . "mountOptions" "allowedTopologies" }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- if gt (len $defaults) 1 }}{{ fail (printf "storageClasses may have one default, but has %s" (join " and " $defaults)) }}{{ end }}

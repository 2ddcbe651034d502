{{- $hub := .Values.hub }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeward-hub
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodeward.componentLabels" (list . "hub") | nindent 4 }}
spec:
  replicas: {{ $hub.replicas }}
  strategy:
    type: RollingUpdate
    # Where every node that may hold a hub has one, a further pod could never start.
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ ternary 1 0 (eq $hub.antiAffinity "required") }}}
  selector:
    matchLabels: {{- include "nodeward.selector" "hub" | nindent 6 }}
  template:
    metadata: {{- include "nodeward.podMetadata" (list . "hub" 8080) | nindent 6 }}
    spec:
      serviceAccountName: nodeward-hub
      {{- include "nodeward.placement" (list . $hub) | nindent 6 }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "nodeward.selector" "hub" | fromYaml)) }}
      {{- if or $hub.nodeAffinity (ne $hub.antiAffinity "none") }}
      affinity:
        {{- with $hub.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- if eq $hub.antiAffinity "required" }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
        {{- else if eq $hub.antiAffinity "preferred" }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ toJson $apart }}}]
        {{- end }}
      {{- end }}
      {{- with $hub.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- /* One without a selector would count no pod, and so spread none. */}}
        - {{ ternary . (merge (pick $apart "labelSelector") .) (hasKey . "labelSelector") | toJson }}
        {{- end }}
      {{- end }}
      # The image names its user. OpenShift gives the pod another, and would refuse one that is named here.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          {{- include "nodeward.image" (list . $hub) | nindent 10 }}
          args:
            - hub
            - --namespace={{ .Release.Namespace }}
            - --pod-name=$(POD_NAME)
            - --leader-elect
            - --advertise-address=$(POD_IP)
            - --listen={{ .Values.listenHost }}:8443
            - --http-listen={{ .Values.listenHost }}:8080
            - --works={{ include "nodeward.switch" .Values.works }}
            - --storage={{ include "nodeward.switch" .Values.storage }}
            - --maintenance={{ include "nodeward.switch" .Values.maintenance }}
            - --log-level={{ .Values.logLevel }}
            {{- with $hub.id }}
            - {{ printf "--hub-id=%s" (replace "$" "$$" .) | quote }}
            {{- end }}
            {{- if $hub.tls.secretName }}
            {{- if $hub.tls.names }}{{ fail "hub.tls.names cannot be added to the certificate in hub.tls.secretName: set only one" }}{{ end }}
            - --tls-cert-file=/run/nodeward/tls/tls.crt
            - --tls-key-file=/run/nodeward/tls/tls.key
            - --tls-ca-file=/run/nodeward/tls/ca.crt
            {{- else }}
            {{- $dialled := regexReplaceAll "^\\[|\\]?:[0-9]+$" .Values.agent.hubAddress "" }}
            {{- range append $hub.tls.names $dialled | compact | uniq }}
            - {{ printf "--tls-name=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range $hub.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # restic's few temporary files. See below for why this is no emptyDir.
            - {name: TMPDIR, value: /dev/shm}
            {{- range $hub.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: http, containerPort: 8080}
          {{- include "nodeward.probes" $hub.probes | nindent 10 }}
          resources: {{- toYaml $hub.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- /* No emptyDir: a drain without deleteEmptyDir would refuse the hub's node. */}}
      {{- $mounts := $hub.extraVolumeMounts }}
      {{- $volumes := $hub.extraVolumes }}
      {{- with $hub.tls.secretName }}
      {{- $mounts = prepend $mounts (dict "name" "tls" "mountPath" "/run/nodeward/tls" "readOnly" true) }}
      {{- $volumes = prepend $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
      {{- end }}
      {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
      {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
# It has no selector: the leader writes its own address into the EndpointSlice.
apiVersion: v1
kind: Service
metadata:
  name: nodeward-hub
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodeward.componentLabels" (list . "hub") | nindent 4 }}
  {{- with $hub.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $hub.service.type }}
  ports:
    - {name: grpc, port: {{ $hub.service.port }}, targetPort: 8443}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeward-hub
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodeward.componentLabels" (list . "hub") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodeward.selector" "hub" | nindent 6 }}

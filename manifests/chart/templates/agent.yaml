{{- $agent := .Values.agent }}
{{- $paths := $agent.hostPaths }}
{{- $storage := .Values.storage.controllers }}
{{- $csi := and $storage $agent.csi }}
{{- /* Unless it is told, the chart lets an agent reboot only if storage has made it privileged anyway. */}}
{{- $reboot := ternary $storage (eq (toString $agent.reboot.enabled) "true") (eq (toString $agent.reboot.enabled) "auto") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeward-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodeward.componentLabels" (list . "agent") | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    # A node never has two agents.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  selector:
    matchLabels: {{- include "nodeward.selector" "agent" | nindent 6 }}
  template:
    metadata: {{- include "nodeward.podMetadata" (list . "agent" $agent.httpPort) | nindent 6 }}
    spec:
      serviceAccountName: nodeward-agent
      {{- include "nodeward.placement" (list . $agent) | nindent 6 }}
      {{- with $agent.nodeAffinity }}
      affinity:
        nodeAffinity: {{- toYaml . | nindent 10 }}
      {{- end }}
      {{- if $agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- if $storage }}
      # udev wakes a waiting LVM command through a System V semaphore.
      hostIPC: true
      {{- end }}
      {{- if $reboot }}
      # The reboot command asks the node's first process.
      hostPID: true
      {{- end }}
      containers:
        - name: agent
          {{- include "nodeward.image" (list . $agent) | nindent 10 }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --hub-address={{ $agent.hubAddress | default (printf "nodeward-hub.%s.svc:%v" .Release.Namespace .Values.hub.service.port) }}
            - --hub-ca-file=/run/nodeward/ca/ca.crt
            - --hub-token-file=/run/nodeward/token/token
            - --http-listen={{ .Values.listenHost }}:{{ $agent.httpPort }}
            - --eviction-grace-period={{ $agent.evictionGracePeriod | default "off" }}
            - --works={{ include "nodeward.switch" .Values.works }}
            - --storage={{ include "nodeward.switch" .Values.storage }}
            - --host-root=/host
            - --log-level={{ .Values.logLevel }}
            {{- if $storage }}
            - {{ printf "--file-device-directory=%s" $paths.fileDevices | quote }}
            - --move-host=$(POD_IP)
            - --move-port={{ $agent.movePort }}
            {{- end }}
            {{- if $csi }}
            - {{ printf "--kubelet-directory=%s" $paths.kubelet | quote }}
            - --cgroup-directory=/run/nodeward/cgroup
            {{- end }}
            {{- if $reboot }}
            {{- $command := concat (list "nsenter" "--mount=/host/proc/1/ns/mnt" "--") $agent.reboot.command }}
            - {{ printf "--reboot-command=%s" (toJson $command | replace "$" "$$") | quote }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $agent.httpPort }}}
            {{- if $storage }}
            - {name: move, containerPort: {{ $agent.movePort }}}
            {{- end }}
          {{- include "nodeward.probes" $agent.probes | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          # The default lies in /dev, which is the host's.
          terminationMessagePath: /tmp/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if or $storage $reboot }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- if include "nodeward.onOpenShift" . }}
            # SELinux keeps an ordinary container from the node's files.
            seLinuxOptions: {type: spc_t}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: ca, mountPath: /run/nodeward/ca, readOnly: true}
            - {name: token, mountPath: /run/nodeward/token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- if $storage }}
            - {name: mount-state, mountPath: /run/mount}
            - {name: dev, mountPath: /dev}
            - {name: udev, mountPath: /run/udev, readOnly: true}
            - {name: lvm-locks, mountPath: /run/lock/lvm}
            - {name: lvm-run, mountPath: /run/lvm}
            - {name: lvm-backups, mountPath: /etc/lvm}
            - {name: file-devices, mountPath: {{ quote $paths.fileDevices }}}
            {{- end }}
            {{- if $csi }}
            - {name: kubelet, mountPath: {{ quote $paths.kubelet }}, mountPropagation: Bidirectional}
            # A container's own /sys/fs/cgroup may show nothing but itself.
            - {name: cgroup, mountPath: /run/nodeward/cgroup}
            {{- end }}
            {{- range $agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # The hub publishes it, so an agent's first start waits for the hub's.
        - {name: ca, configMap: {name: nodeward-ca}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: nodeward, expirationSeconds: 3600, path: token}
        - {name: tmp, emptyDir: {}}
        - {name: root, hostPath: {path: {{ quote $paths.root }}, type: Directory}}
        {{- if $storage }}
        - {name: mount-state, emptyDir: {}}
        - {name: dev, hostPath: {path: {{ quote $paths.dev }}, type: Directory}}
        - {name: udev, hostPath: {path: {{ quote $paths.udev }}, type: DirectoryOrCreate}}
        - {name: lvm-locks, hostPath: {path: {{ quote $paths.lvmLocks }}, type: DirectoryOrCreate}}
        - {name: lvm-run, hostPath: {path: {{ quote $paths.lvmRun }}, type: DirectoryOrCreate}}
        - {name: lvm-backups, hostPath: {path: {{ quote $paths.lvmBackups }}, type: DirectoryOrCreate}}
        - {name: file-devices, hostPath: {path: {{ quote $paths.fileDevices }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $csi }}
        - {name: kubelet, hostPath: {path: {{ quote $paths.kubelet }}, type: Directory}}
        - {name: cgroup, hostPath: {path: {{ quote $paths.cgroup }}, type: Directory}}
        {{- end }}
        {{- range $agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $csi }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.nodeward.dev
  labels: {{- include "nodeward.componentLabels" (list . "agent") | nindent 4 }}
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- end }}

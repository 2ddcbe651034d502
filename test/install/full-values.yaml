# Every value of the chart that adds an object or passes something on.
global: { imageRegistry: "mirror.example.com:5000/team/", sharedByAParent: true }
commonLabels: { team: storage, app.kubernetes.io/name: other }
openShift: true
hub:
  image: { repository: registry.example.com/infra/hub }
  tls: { secretName: own }
  topologySpreadConstraints:
    - { maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule }
    - { maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: { matchLabels: { a: b } } }
  extraVolumes: [{ name: trust, configMap: { name: trust } }]
  extraVolumeMounts: [{ name: trust, mountPath: /etc/trust }]
agent:
  hostNetwork: false
  extraVolumes: [{ name: keys, secret: { secretName: keys } }]
  extraVolumeMounts: [{ name: keys, mountPath: /etc/keys, readOnly: true }]
storageClasses:
  - { name: fast, default: true, parameters: { thinPool: pool, zeroNewVolumes: false, readIops: 1000000 } }
  - { name: kept, reclaimPolicy: Retain, allowVolumeExpansion: false, mountOptions: [noatime] }
roles:
  viewers: [{ kind: ServiceAccount, name: viewer, namespace: nodeward-system }, { kind: Group, name: on-call }]
  operators: [{ kind: ServiceAccount, name: operator, namespace: nodeward-system }]
flowControl: { agentShares: 75 }
networkPolicy:
  enabled: true
  hubFrom: [{ ipBlock: { cidr: 192.0.2.0/24 } }]
  metricsFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
extraObjects:
  - { apiVersion: v1, kind: ConfigMap, metadata: { name: plain }, data: { text: "${{ node.name }}" } }
  - |
    apiVersion: v1
    kind: ServiceAccount
    metadata: { name: viewer, namespace: {{ .Release.Namespace }} }
    ---
    apiVersion: v1
    kind: ServiceAccount
    metadata: { name: operator, namespace: {{ .Release.Namespace }} }

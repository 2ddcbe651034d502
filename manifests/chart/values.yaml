# docs/install.md explains each value.

# The borrowed APIs. Turn off `crds` where their owner's CRDs are installed, and `controllers` where its operator runs.
works: { crds: true, controllers: true }
storage: { crds: true, controllers: true }
maintenance: { crds: true, controllers: true }

global:
  imageRegistry: "" # for both images, in place of any registry that their repositories name
imagePullSecrets: []
commonLabels: {} # on every object and pod
openShift: auto # or true or false; auto looks for its API
logLevel: info
listenHost: 0.0.0.0 # "[::]" where pods or nodes have IPv6 addresses first

hub:
  image:
    repository: nodeward-hub
    tag: "" # the chart's appVersion
    pullPolicy: IfNotPresent
  replicas: 2
  id: "" # kube-system's UID and the namespace
  tls:
    secretName: "" # with tls.crt, tls.key and ca.crt; without one the hub is its own authority
    names: [] # further names for the certificate that the hub makes
  service:
    type: ClusterIP
    port: 8443
    annotations: {}
  resources:
    requests: { cpu: 50m, memory: 256Mi }
  priorityClassName: system-cluster-critical
  nodeSelector: { kubernetes.io/os: linux }
  tolerations:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
    - { key: CriticalAddonsOnly, operator: Exists }
  antiAffinity: preferred # or required, or none
  topologySpreadConstraints: [] # without a labelSelector, one counts the hub's pods
  nodeAffinity: {}
  probes: { periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6, startupSeconds: 120 }
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

agent:
  image:
    repository: nodeward-agent
    tag: ""
    pullPolicy: IfNotPresent
  hubAddress: "" # the hub's Service
  workNamespaces: [] # where works may be applied; they must exist
  clusterWideRights: false # read docs/security.md first
  evictionGracePeriod: 60m
  csi: true
  hostNetwork: true
  httpPort: 9742
  movePort: 9743 # TCP, from agent to agent
  reboot:
    enabled: auto # or true or false; auto follows storage.controllers
    command: [systemctl, reboot] # a program of the node
  hostPaths:
    root: /
    dev: /dev
    udev: /run/udev
    lvmLocks: /run/lock/lvm
    lvmRun: /run/lvm
    lvmBackups: /var/lib/nodeward/lvm
    kubelet: /var/lib/kubelet
    cgroup: /sys/fs/cgroup
    fileDevices: /var/lib/nodeward/file-devices
  resources:
    requests: { cpu: 10m, memory: 128Mi }
  priorityClassName: system-node-critical
  nodeSelector: { kubernetes.io/os: linux }
  tolerations:
    - { operator: Exists }
  nodeAffinity: {}
  maxUnavailable: 10%
  probes: { periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6, startupSeconds: 120 }
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

monitoring:
  podMonitors: false
  alerts: false
  dashboard: false
  labels: {} # on the PodMonitors and the PrometheusRule, for your Prometheus to select them by

# For example: [{ name: fast, default: true, parameters: { thinPool: pool } }]
storageClasses: []

# Who gets the chart's roles for people. For example: [{ kind: Group, name: on-call }]
roles:
  viewers: []
  operators: []

# Keeps the agents' requests apart from the hub's Lease, in the API server's priority and fairness.
flowControl:
  enabled: true
  agentShares: 40 # the built-in levels have about 250 together

networkPolicy:
  enabled: false
  hubFrom: [] # peers that may reach the hub beside the agents' pods, such as the nodes' addresses; none means all
  metricsFrom: [] # peers that may read metrics; none means all
  egress: [{}] # everything

extraObjects: [] # objects, taken as they are, or strings, rendered as templates

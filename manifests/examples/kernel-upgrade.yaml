# Upgrades the kernel of each Debian node with the label tier=db. The DaemonSet installs it while the node is in service,
# and the policy then drains and reboots one node of one zone at a time.
#
# Only an admin applies this. Nodeward's own namespace is closed to works, so no namespace has to be opened to privileged
# pods, and no node gains a way into another. To look for a newer kernel, restart the DaemonSet.
apiVersion: nodeward.dev/v1alpha1
kind: MaintenancePolicy
metadata:
  name: kernel-upgrade
spec:
  nodeSelector:
    matchLabels: { tier: db }
  spread:
    - { topologyKey: topology.kubernetes.io/zone, maxUnavailable: 1, maxDomains: 1 }
  reboot:
    whenFileExists: /var/run/reboot-required
    drainSpec: { deleteEmptyDir: true }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kernel-upgrade
  namespace: nodeward-system
spec:
  selector:
    matchLabels: { app: kernel-upgrade }
  template:
    metadata:
      labels: { app: kernel-upgrade }
    spec:
      nodeSelector: { tier: db }
      automountServiceAccountToken: false
      hostPID: true
      initContainers:
        - name: install
          image: busybox:1.37
          securityContext:
            privileged: true
          env:
            - { name: DEBIAN_FRONTEND, value: noninteractive }
            - { name: PACKAGE, value: linux-image-amd64 }
          command: [sh, -ec]
          # It runs again after each boot. Only a new kernel asks for a reboot, so one that fails to start causes no loop.
          args:
            - |
              on_node() { nsenter -t 1 -m -u -i -n -- "$@"; }
              # The first listing of each boot is kept, in case this is cut off after the install.
              before=/proc/1/root/run/kernel-upgrade-before
              [ -s "$before" ] || on_node ls /boot >"$before"
              on_node apt-get update
              on_node apt-get install -y "$PACKAGE"
              [ "$(on_node ls /boot)" = "$(cat "$before")" ] || on_node touch /var/run/reboot-required
      containers:
        - name: idle
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }

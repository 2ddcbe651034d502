# The cluster's budget: two nodes at a time, and never more than half of all nodes out of service.
apiVersion: maintenance.nvidia.com/v1alpha1
kind: MaintenanceOperatorConfig
metadata:
  name: default
  namespace: nodeward-system
spec:
  maxParallelOperations: 2
  maxUnavailable: 50%
---
# Cordons node-1, gives its batch jobs ten minutes, and drains it. Wait for Ready, do the work, and delete this.
apiVersion: maintenance.nvidia.com/v1alpha1
kind: NodeMaintenance
metadata:
  name: node-1-kernel
  namespace: default
spec:
  nodeName: node-1
  requestorID: ops.example.com
  waitForPodCompletion:
    podSelector: tier=batch
    timeoutSeconds: 600
  drainSpec:
    deleteEmptyDir: true

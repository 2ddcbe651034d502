# Objects for one node. A work's namespace says which node it is for.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: hello
  namespace: node-1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: hello
          namespace: default
        data:
          greeting: Hello from node-1

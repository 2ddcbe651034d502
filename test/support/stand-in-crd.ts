/** Another project's kind, with no schema. It only stores objects. */
export function standInCrd({ group, version, kind, plural, namespaced }) {
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: version, served: true, storage: true, schema }];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: { group, names: { kind, plural }, scope: namespaced ? "Namespaced" : "Cluster", versions },
  };
}

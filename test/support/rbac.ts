import { resourceOf } from "../../api/object.ts";
import { systemNamespace, type TestControlPlane, uniqueName } from "./control-plane.ts";

export const accountNamed = (name: string) => ({ kind: "ServiceAccount", name, namespace: systemNamespace });

/** Gives a subject these rules, in one namespace or everywhere. Returns the function that takes them back. */
export async function allow({ client }: TestControlPlane, subject: object, rules: object[], namespace?: string) {
  const [apiVersion, kind] = ["rbac.authorization.k8s.io/v1", namespace ? "Role" : "ClusterRole"];
  const metadata = { name: uniqueName("grant"), namespace };
  const bindings = resourceOf({ apiVersion, kind: `${kind}Binding` });
  await client.create(resourceOf({ apiVersion, kind }), { metadata, rules });
  await client.create(bindings, {
    metadata,
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind, name: metadata.name },
    subjects: [subject],
  });
  return () => client.delete(bindings, metadata);
}

import type { AnyObject, KubeObject, Resource } from "./object.ts";

export function ruleFor({ group, version, plural }: Resource<KubeObject>, ...operations: string[]): object {
  return { apiGroups: [group], apiVersions: [version], resources: [plural], operations };
}

/** A ValidatingAdmissionPolicy, and the binding that enforces it everywhere. */
export function enforcedPolicy(name: string, spec: object): AnyObject[] {
  const apiVersion = "admissionregistration.k8s.io/v1";
  const binding = { policyName: name, validationActions: ["Deny"] };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata: { name }, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata: { name }, spec: binding },
  ];
}

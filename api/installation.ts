import { crdOf } from "./crd.ts";
import { kinds } from "./kinds/index.ts";
import type { AnyObject } from "./object.ts";
import { recordPolicy } from "./record-policy.ts";
import { workPolicy } from "./work-policy.ts";

/** What a cluster needs before it can hold our kinds, by file name under manifests/. */
export function apiObjects(): Map<string, AnyObject[]> {
  return new Map([
    ...kinds.map(crdOf).map((crd): [string, AnyObject[]] => [`crds/${crd.metadata.name}.yaml`, [crd]]),
    ["policies/appliedmanifestwork.yaml", recordPolicy()],
    ["policies/manifestwork.yaml", workPolicy()],
  ]);
}

import { isJsonMap, type JsonMap } from "../../../api/json.ts";
import { annotations } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import { ManifestError } from "./manifest-error.ts";
import { isMarkLabel, isRecordReference } from "./marks.ts";

/** Left in a manifest that was exported from a cluster. */
const serverFields = [
  "uid",
  "resourceVersion",
  "generation",
  "creationTimestamp",
  "deletionTimestamp",
  "deletionGracePeriodSeconds",
  "managedFields",
  "selfLink",
];

function dropAtAnyDepth(value: unknown, key: string, blanks: readonly unknown[]): void {
  if (typeof value !== "object" || value === null) return;
  if (isJsonMap(value) && blanks.includes(value[key])) delete value[key];
  for (const part of Object.values(value)) dropAtAnyDepth(part, key, blanks);
}

const injectedKinds = [
  "MutatingWebhookConfiguration",
  "ValidatingWebhookConfiguration",
  "CustomResourceDefinition",
  "APIService",
];

/** Blanks that manifests carry for a controller to fill in. Keeping them blank would be a fight. */
function dropPlaceholders(manifest: AnyObject): void {
  // Go clients write one in every template.
  dropAtAnyDepth(manifest, "creationTimestamp", [null]);
  if (injectedKinds.includes(manifest.kind ?? "")) dropAtAnyDepth(manifest, "caBundle", [null, ""]);
  if (manifest.kind === "ClusterRole" && manifest.aggregationRule) delete manifest.rules;
}

/** The server would not remove a key that came in through `stringData`. */
function foldStringData(secret: JsonMap): void {
  const [plain = [], encoded = []] = [secret.stringData, secret.data].map((part) => {
    if (!isJsonMap(part ?? {}))
      throw new ManifestError("a Secret's data and stringData must be maps", { retry: "rarely" });
    return Object.entries(part ?? {}).map(([key, value]): [string, string] => {
      // Null is how Go writes no bytes.
      if (typeof value === "string" || value === null) return [key, value ?? ""];
      throw new ManifestError(`a Secret's values must be strings, and ${key} is not`, { retry: "rarely" });
    });
  });
  const all = [...encoded, ...plain.map(([key, value]) => [key, Buffer.from(value).toString("base64")])];
  if (all.length > 0) secret.data = Object.fromEntries(all);
  delete secret.stringData;
}

/** A manifest cannot claim an object for a record. Its other owners count only under ServerSideApply, as upstream. */
function dropOwnership({ metadata }: AnyObject, strategy: string): void {
  for (const key of Object.keys(metadata.labels ?? {})) if (isMarkLabel(key)) delete metadata.labels?.[key];
  delete metadata.annotations?.[annotations.keptBecause];
  const owners =
    strategy === "ServerSideApply" ? metadata.ownerReferences?.filter((each) => !isRecordReference(each)) : [];
  if (owners?.length) metadata.ownerReferences = owners;
  else delete metadata.ownerReferences;
}

/** Makes a parsed manifest ready to send, in place. */
export function prepareManifest(
  manifest: AnyObject,
  kind: { namespaced: boolean; hasStatus: boolean },
  strategy: string,
): void {
  for (const name of serverFields) Reflect.deleteProperty(manifest.metadata, name);
  if (!kind.namespaced) delete manifest.metadata.namespace;
  if (kind.hasStatus) delete manifest.status;
  if (manifest.apiVersion === "v1" && manifest.kind === "Secret") foldStringData(manifest);
  dropPlaceholders(manifest);
  dropOwnership(manifest, strategy);
}

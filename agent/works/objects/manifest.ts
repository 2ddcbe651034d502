import { isJsonMap, type JsonMap } from "../../../api/json.ts";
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

/** Go clients write these in every template. */
function dropNullCreationTimestamps(value: unknown): void {
  if (typeof value !== "object" || value === null) return;
  if (isJsonMap(value) && value.creationTimestamp === null) delete value.creationTimestamp;
  Object.values(value).forEach(dropNullCreationTimestamps);
}

/** The server would not remove a key that came in through `stringData`. */
function foldStringData(secret: JsonMap): void {
  const plain = Object.entries(secret.stringData ?? {});
  const wrong = [...plain, ...Object.entries(secret.data ?? {})].find(([, value]) => typeof value !== "string");
  if (wrong || [secret.stringData, secret.data].some((part) => !isJsonMap(part ?? {}))) {
    throw new ManifestError(`a Secret's values must be strings${wrong ? `, and ${wrong[0]} is not` : ""}`, {
      retry: "rarely",
    });
  }
  const encoded = plain.map(([key, value]) => [key, Buffer.from(String(value)).toString("base64")]);
  if (encoded.length > 0) secret.data = { ...(secret.data as JsonMap), ...Object.fromEntries(encoded) };
  delete secret.stringData;
}

/** A manifest cannot claim an object for a record. Its other owners count only under ServerSideApply, as upstream. */
function dropOwnership({ metadata }: AnyObject, strategy: string): void {
  for (const key of Object.keys(metadata.labels ?? {})) if (isMarkLabel(key)) delete metadata.labels?.[key];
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
  dropNullCreationTimestamps(manifest);
  dropOwnership(manifest, strategy);
}

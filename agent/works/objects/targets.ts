import { field, fieldAt, isJsonMap, type JsonMap, parseJson } from "../../../api/json.ts";
import { annotations, sha256 } from "../../../api/names.ts";
import { type AnyObject, apiVersionOf } from "../../../api/object.ts";
import { manifestConditions } from "../../../api/reasons/works.ts";
import type { Discovery, ServedResource } from "../../../kube/discovery.ts";
import type { WorkSpec } from "../../../proto/generated/agent.ts";
import { conditionOf } from "../rules/condition-rules.ts";
import { textAt } from "../rules/object-status.ts";
import { type Address, addressKey } from "./address.ts";
import { explain, ManifestError } from "./manifest-error.ts";
import { isMarkLabel, isRecordReference } from "./marks.ts";
import { type ObjectOptions, optionsFor } from "./options.ts";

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
function prepareManifest(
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

/** One manifest, with everything needed to apply it. */
export interface Target extends Address, ObjectOptions {
  ordinal: number;
  key: string;
  manifest: AnyObject;
  /** Changes with the manifest. */
  contentDigest: string;
  /** Changes with the manifest or the way it is applied. */
  digest: string;
  /** Changes with the rule for Complete. Empty if there is none. */
  completeRule: string;
  /** Its kind is not served yet, and a CRD in the same work defines it. */
  awaitsCrd: boolean;
}

/** A manifest that cannot be applied at all. Its `resource` is empty. */
interface Unresolved extends Address {
  ordinal: number;
  error: ManifestError;
}

interface Parsed {
  bytes: Uint8Array;
  manifest: AnyObject;
  address: Address;
}

function parse(bytes: Uint8Array): Parsed {
  const manifest = parseJson(new TextDecoder().decode(bytes)) as AnyObject;
  const apiVersion = textAt(manifest, "apiVersion");
  const slash = apiVersion.indexOf("/");
  const address = {
    group: apiVersion.slice(0, Math.max(0, slash)),
    version: apiVersion.slice(slash + 1),
    resource: "",
    kind: textAt(manifest, "kind"),
    namespace: textAt(manifest, "metadata", "namespace"),
    name: textAt(manifest, "metadata", "name"),
  };
  return { bytes, manifest, address };
}

function definedBy(crd: AnyObject, { group, version, kind }: Address): ServedResource | undefined {
  if (crd.kind !== "CustomResourceDefinition") return undefined;
  if (fieldAt(crd, "spec", "group") !== group || fieldAt(crd, "spec", "names", "kind") !== kind) return undefined;
  const served = [fieldAt(crd, "spec", "versions")].flat().find((each) => field(each, "name") === version);
  if (!served) return undefined;
  const plural = textAt(crd, "spec", "names", "plural");
  const hasStatus = fieldAt(served, "subresources", "status") !== undefined;
  return { group, version, kind, plural, namespaced: fieldAt(crd, "spec", "scope") === "Namespaced", hasStatus };
}

async function locate(
  discovery: Discovery,
  address: Address,
  all: readonly Parsed[],
): Promise<ServedResource & { awaitsCrd: boolean }> {
  if (!address.version || !address.kind || !address.name) {
    throw new ManifestError("a manifest needs apiVersion, kind and metadata.name", { retry: "rarely" });
  }
  const served = await discovery.find(address, address.kind);
  const resource = served ?? all.map(({ manifest }) => definedBy(manifest, address)).find(Boolean);
  if (!resource) throw new ManifestError(`the cluster serves no kind ${address.kind} in ${apiVersionOf(address)}`);
  if (resource.namespaced && !address.namespace) {
    throw new ManifestError(`${address.kind} is namespaced: set metadata.namespace`, { retry: "rarely" });
  }
  return { ...resource, awaitsCrd: !served };
}

function targetOf(
  spec: WorkSpec,
  { bytes, manifest, address: named }: Parsed,
  resource: ServedResource,
): Omit<Target, "ordinal" | "awaitsCrd"> {
  const address = { ...named, resource: resource.plural, namespace: resource.namespaced ? named.namespace : "" };
  const options = optionsFor(spec, address);
  const { strategy, fieldManager, force, ignoreFields } = options;
  if (!["Update", "CreateOnly", "ServerSideApply", "ReadOnly"].includes(strategy)) {
    throw new ManifestError(`this agent does not know the update strategy ${strategy}`, { retry: "rarely" });
  }
  prepareManifest(manifest, resource, strategy);
  const contentDigest = sha256(bytes).slice(0, 16);
  const digest = sha256(JSON.stringify([contentDigest, strategy, fieldManager, force, ignoreFields])).slice(0, 16);
  const rule = options.conditionRules.find((each) => conditionOf(each) === manifestConditions.complete.type);
  const completeRule = rule ? sha256(JSON.stringify([rule.type, rule.celExpressions])).slice(0, 16) : "";
  return { ...address, ...options, key: addressKey(address), manifest, contentDigest, digest, completeRule };
}

/** Finds where each manifest goes. One that cannot be placed does not keep the others from it. */
export async function resolveTargets(
  discovery: Discovery,
  spec: WorkSpec,
): Promise<{ targets: Target[]; unresolved: Unresolved[] }> {
  const all = spec.manifests.map(parse);
  const targets = new Map<string, Target>();
  const unresolved: Unresolved[] = [];
  for (const [ordinal, parsed] of all.entries()) {
    try {
      const resource = await locate(discovery, parsed.address, all);
      const target = { ...targetOf(spec, parsed, resource), ordinal, awaitsCrd: resource.awaitsCrd };
      const twin = targets.get(target.key);
      if (twin) throw new ManifestError(`manifest ${twin.ordinal} names the same object`, { retry: "rarely" });
      targets.set(target.key, target);
    } catch (error) {
      unresolved.push({ ...parsed.address, ordinal, error: explain(error) });
    }
  }
  return { targets: [...targets.values()], unresolved };
}

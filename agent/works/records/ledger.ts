import { gunzipSync, gzipSync } from "node:zlib";
import { isJsonMap } from "../../../api/json.ts";
import type { AppliedManifestWork } from "../../../api/kinds/applied-manifest-work.ts";
import { annotations } from "../../../api/names.ts";
import { type Address, addressKey } from "../objects/address.ts";
import type { Shape } from "../objects/fields.ts";

/**
 * The ledger lists every object that a work may have touched. It is written before the first apply, and so is an
 * annotation: status is dropped from the write that makes the record. docs/reference/applied-manifest-work.md gives the format.
 */
export interface Ledger {
  objects: LedgerEntry[];
  /** The digest of the manifests with which the whole work became Complete. */
  completeAt?: string;
}

export interface LedgerEntry extends Address {
  /** Whether the object stays when it is let go. Absent if only the inventory knows of the object. */
  keep?: boolean;
  /** Its manifest says that it holds no data. */
  disposable?: true;
  /** The start of the UID of the work that last named it. */
  namedBy?: string;
  /** It has left the spec, and has yet to be removed. */
  pruned?: true;
  /** The fields that Update has named, so that it can remove those it stops naming. */
  named?: Shape;
  /** The object with the inventory's UID is not ours. Any other still is if someone strips its marks. */
  found?: true;
  /** A namespace or CRD that holds an object which the work has let go and kept. */
  shelters?: true;
  /** With a rule for Complete: the digest of the manifest from which the object was made. */
  started?: string;
  /** The object became Complete under the manifest and the rule with these digests. */
  finished?: { digest: string; rule: string; healthy: boolean };
}

/** An entry, with the UID that the inventory has for it. */
export interface RecordedObject extends LedgerEntry {
  uid?: string;
  /** While it is being let go: why it stays if it holds data. Absent if a person's delete names it. */
  keepData?: string;
}

const addressKeys = ["group", "version", "resource", "kind", "namespace", "name"] as const;
const entryKeys = [
  ...addressKeys,
  "keep",
  "disposable",
  "namedBy",
  "pruned",
  "named",
  "found",
  "shelters",
  "started",
  "finished",
] as const;
const formatVersion = 1;
const compressedPrefix = "gzip:";
/** All of an object's annotations together may have 256 KiB. */
const maxPlainBytes = 64 * 1024;
const maxBytes = 224 * 1024;

export function encodeLedger({ objects, completeAt }: Ledger): string {
  const sorted = objects.toSorted((a, b) => (addressKey(a) < addressKey(b) ? -1 : 1));
  const entries = sorted.map((entry) => Object.fromEntries(entryKeys.map((key) => [key, entry[key]])));
  const json = JSON.stringify({ version: formatVersion, objects: entries, completeAt });
  if (Buffer.byteLength(json) <= maxPlainBytes) return json;
  const compressed = compressedPrefix + gzipSync(json).toString("base64");
  if (compressed.length <= maxBytes || objects.every(({ named }) => named === undefined)) return compressed;
  // Without the fields, an apply still removes those that nobody else has written.
  return encodeLedger({ objects: objects.map((entry) => ({ ...entry, named: undefined })), completeAt });
}

function isEntry(value: unknown): value is LedgerEntry {
  return isJsonMap(value) && addressKeys.every((part) => typeof value[part] === "string");
}

/** One that cannot be read counts as empty. The inventory then stands in, and nothing is deleted on its word alone. */
export function decodeLedger(text: string = ""): Ledger {
  try {
    const packed = Buffer.from(text.startsWith(compressedPrefix) ? text.slice(compressedPrefix.length) : "", "base64");
    const json = packed.length > 0 ? gunzipSync(packed, { maxOutputLength: 16 * 2 ** 20 }).toString() : text;
    const { version, objects, completeAt } = JSON.parse(json) as Ledger & { version: number };
    return version === formatVersion ? { objects: objects.filter(isEntry), completeAt } : { objects: [] };
  } catch {
    return { objects: [] };
  }
}

interface Recorded {
  /** By `addressKey`. */
  objects: Map<string, RecordedObject>;
  completeAt?: string;
}

/** What a record knows, from its ledger and its inventory. */
export function recordedIn(record: AppliedManifestWork | undefined): Recorded {
  if (!record) return { objects: new Map() };
  const { objects: entries, completeAt } = decodeLedger(record.metadata.annotations?.[annotations.ledger]);
  const objects = new Map<string, RecordedObject>(entries.map((entry) => [addressKey(entry), entry]));
  for (const { group = "", namespace = "", uid, ...rest } of record.status?.appliedResources ?? []) {
    const listed = { group, namespace, kind: "", ...rest };
    objects.set(addressKey(listed), { ...(objects.get(addressKey(listed)) ?? listed), uid });
  }
  return { objects, completeAt };
}

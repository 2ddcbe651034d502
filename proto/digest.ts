// Digests spare an agent the snapshot of a kind that it holds already. The hub gives each item one, and the agent only
// combines those: so an agent of any release agrees with the hub about an item exactly if it was sent that very item.

import { createHash } from "node:crypto";

function digestOf(parts: Iterable<string | Uint8Array>): string {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest("base64url").slice(0, 22);
}

/** As JSON, but bytes go to `blobs` and leave their length. JSON.stringify would spell each byte as a number. */
function outlineOf(value: unknown, blobs: Uint8Array[]): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "";
  if (value instanceof Uint8Array) {
    blobs.push(value);
    return `<${value.length}>`;
  }
  let outline = "{";
  for (const [key, part] of Object.entries(value)) outline += `${JSON.stringify(key)}:${outlineOf(part, blobs)},`;
  return `${outline}}`;
}

/** Covers everything of the item that goes on the wire. */
export function digestOfItem(item: object): string {
  const blobs: Uint8Array[] = [];
  return digestOf([outlineOf(item, blobs), ...blobs]);
}

/** Of the digests of a kind's items, in any order. What one hub sent never matches another's. */
export function digestOfKind(hubHash: string, items: Iterable<string>): string {
  return digestOf([[hubHash, ...[...items].sort()].join(" ")]);
}

import { status } from "@grpc/grpc-js";
import { sha256 } from "../../api/names.ts";
import type { ListRequest } from "../../proto/generated/status.ts";
import { approximateBytes } from "../../proto/outbox.ts";
import type { Page } from "../../proto/status-service.ts";
import { Refusal } from "../refusal.ts";
import type { Catalog } from "./catalog.ts";

const defaultPageSize = 100;
const maxPageSize = 1000;
/** Well under the 4 MiB that gRPC clients accept, also if every character takes three bytes. */
const pageBytes = 1024 * 1024;

/** A token holds the last key sent, so it stays good whatever comes and goes, and across hub restarts. */
function tokenFor(query: string, lastKey: string): string {
  return `${Buffer.from(lastKey).toString("base64url")}.${sha256(`${query} ${lastKey}`).slice(0, 8)}`;
}

function lastKeyOf(query: string, token: string): string {
  if (token === "") return "";
  const lastKey = Buffer.from(token.split(".", 1)[0] ?? "", "base64url").toString();
  if (tokenFor(query, lastKey) === token) return lastKey;
  throw new Refusal(status.INVALID_ARGUMENT, "page_token is not a next_page_token of this method with this node");
}

function firstAfter(keys: readonly string[], lastKey: string): number {
  let [low, high] = [0, keys.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((keys[middle] ?? "") <= lastKey) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function pageOf<Item extends object>(catalog: Catalog<Item>, request: ListRequest): Page<Item> {
  const { node, pageSize, pageToken } = request;
  if (pageSize < 0) throw new Refusal(status.INVALID_ARGUMENT, "page_size must not be negative");
  const query = `${catalog.options.kind} ${node}`;
  const keys = catalog.keys(node);
  const start = firstAfter(keys, lastKeyOf(query, pageToken));
  const items: Item[] = [];
  let bytes = 0;
  let lastKey = "";
  for (const key of keys.slice(start, start + Math.min(pageSize || defaultPageSize, maxPageSize))) {
    if (bytes >= pageBytes) break;
    const item = catalog.read(key, node);
    if (item) items.push(item);
    bytes += approximateBytes(item);
    lastKey = key;
  }
  return { items, nextPageToken: lastKey && lastKey !== keys.at(-1) ? tokenFor(query, lastKey) : "" };
}

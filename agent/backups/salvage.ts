// The program that reads a damaged backup of a raw device. `restic dump` stops at the first bad blob, and `restic
// restore` writes only to files. This prints the device as dump would, with zeros for what is lost, and names each such
// range as restic names an error. It runs in restic's environment, and follows the repository format that restic documents.

import { execFileSync } from "node:child_process";
import { createDecipheriv, createHash } from "node:crypto";
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { decompress } from "fzstd";

interface IndexedBlob {
  id: string;
  offset: number;
  length: number;
  /** Only of a blob that is compressed. */
  uncompressed_length?: number;
}

type Place = IndexedBlob & { pack: string };

const [ivBytes, macBytes] = [16, 16];
const socketPath = process.env.RESTIC_REPOSITORY?.replace(/^rest:http\+unix:\/\/(.*):\/$/, "$1");

function cat<T>(...args: string[]): T {
  const options = { encoding: "utf8", maxBuffer: Number.POSITIVE_INFINITY, stdio: "pipe" } as const;
  return JSON.parse(execFileSync("restic", ["cat", "--no-lock", ...args], options));
}

/** Gives nothing if the store says that it has no such bytes. A failure to ask is not damage, and is tried again. */
async function read(path: string, range?: string, attempts: number = 5): Promise<Buffer> {
  try {
    const [response] = await once(get({ socketPath, path, headers: range ? { range } : {} }), "response");
    const body = await buffer(response);
    return [404, 416].includes((response as IncomingMessage).statusCode ?? 0) ? Buffer.alloc(0) : body;
  } catch (error) {
    if (attempts === 1) throw error;
    return read(path, range, attempts - 1);
  }
}

function hashOf(bytes: Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex");
}

/** The MAC is passed over, since the callers compare a hash that the snapshot vouches for. */
function decrypt(key: Buffer, sealed: Buffer): Buffer {
  return createDecipheriv("aes-256-ctr", key, sealed.subarray(0, ivBytes)).update(sealed.subarray(ivBytes, -macBytes));
}

/** Each copy of each of these blobs. */
async function placesOf(key: Buffer, ids: readonly string[]): Promise<Map<string, Place[]>> {
  const places = new Map(ids.map((id): [string, Place[]] => [id, []]));
  for (const { name } of JSON.parse(String(await read("/index/"))) as { name: string }[]) {
    const sealed = await read(`/index/${name}`);
    if (hashOf(sealed) !== name) continue;
    const plain = decrypt(key, sealed);
    const json = plain[0] === 2 ? Buffer.from(decompress(plain.subarray(1))) : plain;
    for (const { id: pack, blobs } of JSON.parse(String(json)).packs as { id: string; blobs: IndexedBlob[] }[])
      for (const blob of blobs) places.get(blob.id)?.push({ ...blob, pack });
  }
  return places;
}

async function load(key: Buffer, copies: readonly Place[]): Promise<Uint8Array | undefined> {
  for (const { id, pack, offset, length, uncompressed_length } of copies) {
    const sealed = await read(`/data/${pack}`, `bytes=${offset}-${offset + length - 1}`);
    try {
      const plain = decrypt(key, sealed);
      const blob = uncompressed_length ? decompress(plain, new Uint8Array(uncompressed_length)) : plain;
      if (hashOf(blob) === id) return blob;
    } catch {
      // This copy is damaged.
    }
  }
  return undefined;
}

function lengthOf([place]: readonly Place[]): number {
  return place ? (place.uncompressed_length ?? place.length - ivBytes - macBytes) : 0;
}

/**
 * Each blob, or the length of what is lost. A blob that no index lists has no known length. So what lies before the
 * first such blob is placed from the start, what lies after the last from the end, and what is between them is lost.
 */
async function* partsOf(key: Buffer, ids: string[], sizeBytes: number): AsyncGenerator<Uint8Array | number> {
  const places = await placesOf(key, ids);
  const blobs = ids.map((id) => places.get(id) ?? []);
  const isUnlisted = (copies: Place[]): boolean => copies.length === 0;
  const first = blobs.findIndex(isUnlisted);
  const placed =
    first < 0 ? blobs : [...blobs.slice(0, first), [], ...blobs.slice(blobs.findLastIndex(isUnlisted) + 1)];
  const gapBytes = sizeBytes - placed.reduce((sum, copies) => sum + lengthOf(copies), 0);
  let last: { copies: Place[]; blob: Uint8Array | undefined } | undefined;
  for (const copies of placed) {
    // Empty space is one blob, over and over.
    if (last?.copies !== copies) last = { copies, blob: await load(key, copies) };
    yield last.blob ?? (lengthOf(copies) || gapBytes);
  }
}

async function* withZeros(parts: AsyncIterable<Uint8Array | number>): AsyncGenerator<Uint8Array> {
  const zeros = Buffer.alloc(2 ** 20);
  let [offset, lostFrom] = [0, 0];
  const noteLoss = (): void => {
    const item = `bytes ${lostFrom} to ${offset - 1}`;
    const error = { message: "missing from the store, or corrupt" };
    if (offset > lostFrom) console.error(JSON.stringify({ message_type: "error", item, error }));
  };
  for await (const part of parts) {
    if (typeof part === "number") {
      for (let left = part; left > 0; left -= zeros.length) yield zeros.subarray(0, left);
      offset += part;
    } else {
      noteLoss();
      yield part;
      offset += part.length;
      lostFrom = offset;
    }
  }
  noteLoss();
}

try {
  const key = Buffer.from(cat<{ encrypt: string }>("masterkey").encrypt, "base64");
  const [file] = cat<{ nodes: { content: string[]; size: number }[] }>("tree", `${process.argv[2]}:/`).nodes;
  await pipeline(withZeros(partsOf(key, file?.content ?? [], file?.size ?? 0)), process.stdout);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}

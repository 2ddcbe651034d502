import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { messageOf } from "../../kube/log.ts";
import type { Release } from "./releases.ts";
import { run } from "./run.ts";

export interface Progress {
  /** Told of slow steps. */
  progress: (message: string) => void;
  signal?: AbortSignal;
}

const progressStepBytes = 50 * 2 ** 20;

/** Unpacks the release's programs under `dir`, once the whole archive has matched its checksum. */
export async function unpackRelease(release: Release, dir: string, options: Progress): Promise<void> {
  const { url, algorithm, checksum, members } = release;
  const archive = join(dir, "archive.tar.gz");
  options.progress(`Downloading ${url}`);
  const found = await download(release, archive, options).catch((error: Error) => {
    throw new Error(`cannot download ${url}: ${messageOf(error.cause ?? error)}`, { cause: error });
  });
  if (found !== checksum) throw new Error(`${url} has ${algorithm} ${found}, but ${checksum} is pinned`);
  await run("tar", ["-xzf", archive, "--no-same-owner", "-C", dir, ...members], { timeoutMs: 600_000 });
}

/** Gives the checksum. `fetch` itself gives up on a server that is silent for five minutes. */
async function download({ url, algorithm }: Release, file: string, { progress, signal }: Progress): Promise<string> {
  const response = await fetch(url, { signal });
  if (!response.ok || !response.body) {
    await response.body?.cancel();
    throw new Error(`HTTP ${response.status}`);
  }
  const hash = createHash(algorithm);
  async function* hashed(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    let receivedBytes = 0;
    for await (const chunk of chunks) {
      hash.update(chunk);
      receivedBytes += chunk.length;
      if (receivedBytes % progressStepBytes < chunk.length) progress(`  ${Math.floor(receivedBytes / 2 ** 20)} MiB`);
      yield chunk;
    }
  }
  await pipeline(hashed(response.body), createWriteStream(file));
  return hash.digest("hex");
}

import { randomBytes, randomUUID } from "node:crypto";
import { closeSync, ftruncateSync, openSync, readFileSync, statSync, writeFileSync, writeSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { VolumeError } from "../../../agent/node-volumes.ts";
import { findExecutable, pathDirectories, run } from "../../../cli/sandbox/run.ts";

// Stands in for storage where there is no device-mapper. A volume is a sparse file, and a snapshot a copy of it. The
// mappings of thin ones go through thin_restore into real metadata, which the real thin_dump and thin_delta read.

export const chunk = 64 * 1024;

function sparseFile(path: string, sizeBytes: number) {
  const fd = openSync(path, "w");
  ftruncateSync(fd, sizeBytes);
  closeSync(fd);
}

/** `devices` maps each thin ID to its mappings, from a block of the volume to one of the pool. */
async function writeThinMetadata(path: string, devices: Map<string, Map<number, number>>) {
  const listed = [...devices].map(([id, mappings]) => {
    const lines = [...mappings]
      .sort(([left], [right]) => left - right)
      .map(([block, data]) => `<single_mapping origin_block="${block}" data_block="${data}" time="0"/>`);
    const head = `<device dev_id="${id}" mapped_blocks="${lines.length}" transaction="0" creation_time="0" snap_time="0">`;
    return [head, ...lines, "</device>"].join("\n");
  });
  const head = `<superblock uuid="" time="0" transaction="1" data_block_size="${chunk / 512}" nr_data_blocks="100000">`;
  writeFileSync(`${path}.xml`, [head, ...listed, "</superblock>"].join("\n"));
  sparseFile(path, 4 * 2 ** 20);
  await run("thin_restore", ["--quiet", "--input", `${path}.xml`, "--output", path]);
}

/** An environment whose thin_dump and thin_delta drop `--metadata-snap`: no kernel has that metadata open to cut one. */
export function offlineTools(dir: string) {
  for (const name of ["thin_dump", "thin_delta"]) {
    const real = findExecutable(name, pathDirectories(process.env));
    writeFileSync(join(dir, name), `#!/bin/sh\nshift\nexec ${real} "$@"\n`, { mode: 0o755 });
  }
  return { PATH: dir };
}

export function fileVolumes(dir: string) {
  const all = new Map();
  const thinDevices = new Map<string, Map<number, number>>();
  let [lastId, lastDataBlock] = [0, 0];

  function add(name: string, sizeBytes: number, { thin = false, incomplete = false, path = "" } = {}) {
    const mappings = new Map<number, number>();
    const blocksOf = (offset, length) =>
      Array.from({ length: Math.ceil((offset + length) / chunk) - Math.floor(offset / chunk) }, (_, at) =>
        Math.floor(offset / chunk + at),
      );
    const volume = {
      name,
      uuid: randomUUID(),
      path: path || join(dir, name),
      sizeBytes,
      thin,
      incomplete,
      mappings,
      content: incomplete ? undefined : "ext4",
      check: undefined,
      fence: undefined,
      /** As if a pod had it. */
      mounted: false,
      holds: 0,
      filled: false,
      snapshots: 0,
      roomBytes: 2n ** 40n,
      pool: { chunkBytes: BigInt(chunk), zeroes: true },
      /** Random bytes, unless others are given. */
      write(offset: number, data: number | Buffer) {
        const bytes = typeof data === "number" ? randomBytes(data) : data;
        const fd = openSync(volume.path, "r+");
        writeSync(fd, bytes, 0, bytes.length, offset);
        closeSync(fd);
        for (const block of blocksOf(offset, bytes.length)) mappings.set(block, ++lastDataBlock);
      },
      async discard(offset: number, length: number) {
        await run("fallocate", ["--punch-hole", `--offset=${offset}`, `--length=${length}`, volume.path]);
        for (const block of blocksOf(offset, length)) mappings.delete(block);
      },
      bytes: () => readFileSync(volume.path),
      allocatedBytes: () => statSync(volume.path).blocks * 512,
    };
    if (!path) sparseFile(volume.path, sizeBytes);
    all.set(name, volume);
    return volume;
  }

  function find({ id, uuid }) {
    const volume = all.get(id);
    if (volume?.uuid !== uuid) throw new VolumeError("NotFound", `volume ${id} is not on this node`);
    return volume;
  }

  function lend(scope, volume, devicePath: string, mappingsNow: () => Map<number, number>) {
    const id = String(++lastId);
    scope.defer(() => thinDevices.delete(id));
    return {
      volume: { id: volume.name, uuid: volume.uuid },
      devicePath,
      sizeBytes: BigInt(volume.sizeBytes),
      thin: volume.thin ? { pool: "pool", id, ...volume.pool } : undefined,
      signal: scope.signal,
      assertWhole: async () => {},
      async withPoolMetadata(task) {
        const path = join(dir, `metadata-${id}`);
        await writeThinMetadata(path, thinDevices.set(id, mappingsNow()));
        return task(path);
      },
    };
  }

  const isOpen = (volume) => volume.mounted || volume.holds > 0 || volume.filled;

  const volumes = {
    async describe(name) {
      const volume = find(name);
      const { uuid, content, check, fence } = volume;
      const facts = { sizeBytes: BigInt(volume.sizeBytes), isThin: volume.thin, isComplete: !volume.incomplete };
      return { uuid, content, check, fence, ...facts, isOpen: isOpen(volume) };
    },
    async borrow(scope, name) {
      const volume = find(name);
      volume.holds++;
      scope.defer(() => volume.holds--);
      return lend(scope, volume, volume.path, () => volume.mappings);
    },
    async cut(scope, [name]) {
      const volume = find(name);
      const [path, mappings] = [join(dir, `snapshot-${randomUUID()}`), new Map<number, number>(volume.mappings)];
      // Without a pause, so that the bytes and the mappings are of one instant.
      writeFileSync(path, volume.bytes());
      volume.snapshots++;
      scope.defer(() => rm(path).then(() => volume.snapshots--));
      return [lend(scope, volume, path, () => mappings)];
    },
    async fill(scope, name) {
      const volume = find(name);
      if (!volume.incomplete) throw new VolumeError("Complete", `volume ${name.id} is complete`);
      volume.filled = true;
      scope.defer(() => {
        volume.filled = false;
      });
      const mappingsNow = () => {
        const bytes = volume.bytes();
        const blocks = Array.from({ length: volume.sizeBytes / chunk }, (_, block) => block);
        const used = blocks.filter((at) => !bytes.subarray(at * chunk, (at + 1) * chunk).equals(Buffer.alloc(chunk)));
        return new Map(used.map((block) => [block, block]));
      };
      return {
        ...lend(scope, volume, volume.path, mappingsNow),
        roomBytes: async () => volume.roomBytes - BigInt(volume.allocatedBytes()),
        zero: (offset, length) => volume.discard(Number(offset), Number(length)),
        async finish({ content, check }) {
          Object.assign(volume, { incomplete: false, content, check });
        },
      };
    },
    async fence(name, by) {
      find(name).fence = by;
    },
    async unfence(name, by) {
      if (find(name).fence === by) find(name).fence = undefined;
    },
    async whenClosed(name, signal) {
      if (!find(name).fence) throw new VolumeError("Unusable", "it is not fenced");
      while (isOpen(find(name))) await sleep(5, undefined, { signal });
    },
  };
  return { add, volumes };
}

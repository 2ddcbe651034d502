import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile, realpath, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { attachLoopFile } from "../../cli/sandbox/loop-devices.ts";
import { run } from "../../cli/sandbox/run.ts";
import { onPath, quoted, type Reader } from "./reader.ts";

/**
 * Gives `$device`, a loop device with a former volume's ext4, and the programs that erase it and nothing else. A sandbox's
 * volumes have no device where the kernel lacks device-mapper.
 */
export async function leftoverFilesystem({ sandbox }: Reader): Promise<string> {
  // The sandbox detaches what lies under its nodes.
  const device = await attachLoopFile(join(sandbox, "nodes", "leftover"), 16 * 2 ** 20);
  await run("mkfs.ext4", ["-q", device]);
  const confined = ["wipefs", "blkdiscard", "od"].map(
    (name) => `${name}() { [ "\${@: -1}" = ${device} ] && ${quoted(onPath(name))} "$@"; }`,
  );
  return [`device=${device}`, ...confined].join("\n");
}

/** Gives `$disk`, the BlockDevice of node-3's spare disk, which now begins with random bytes as an encrypted one does. */
export async function usedSpareDisk({ sh, sandbox }: Reader): Promise<string> {
  const { items } = JSON.parse(await sh("kubectl get bd -l kubernetes.io/hostname=node-3 -o json"));
  const { metadata, status } = items.find((device) => device.status.consumable);
  const file = await readFile(`/sys/block/${basename(status.path)}/loop/backing_file`, "utf8");
  assert.ok(file.startsWith(`${await realpath(sandbox)}/`), `${status.path} is not the sandbox's`);
  await writeFile(status.path, randomBytes(4096), { flag: "r+", flush: true });
  return `disk=${metadata.name}`;
}

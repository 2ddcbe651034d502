import type { Scope } from "../../kube/scope.ts";
import { type MountInfo, readMountInfo } from "../mount-info.ts";
import { isFsType } from "./access.ts";
import type { Call, VolumeLocks } from "./call.ts";
import { mountAt, sizeOfDevice } from "./mounts.ts";

/** So that an agent that restarts more often than the interval still trims, though not while its node is starting pods. */
const firstAfterMs = 10 * 60_000;
/** An unmount waits for at most one such piece. */
const pieceBytes = 16n * 2n ** 30n;

async function trim(
  { runner }: Call,
  locks: VolumeLocks,
  id: string,
  { mountPoint, deviceNumber }: MountInfo,
): Promise<void> {
  const sizeBytes = await sizeOfDevice(deviceNumber);
  for (let offset = 0n; offset < sizeBytes; offset += pieceBytes) {
    await locks.with(id, "trim", async () => {
      // Once it is unmounted, the path leads into the node's own filesystem.
      if ((await mountAt(mountPoint))?.deviceNumber !== deviceNumber) return;
      await runner.run("fstrim", [`--offset=${offset}`, `--length=${pieceBytes}`, "--", mountPoint]);
    });
  }
}

async function trimAll(call: Call, locks: VolumeLocks): Promise<void> {
  const { directory, volumes, log } = call;
  const writable = (await readMountInfo()).filter(
    ({ mountPoint, fsType, root, flags }) =>
      directory.contains(mountPoint) && isFsType(fsType) && root === "/" && flags.includes("rw"),
  );
  // The first mount of a device is where it is staged, which outlasts its pods.
  for (const found of new Map(writable.reverse().map((each) => [each.deviceNumber, each])).values()) {
    const id = await volumes.idOfDevice(found.deviceNumber);
    if (id === undefined || !volumes.mayTrim(id)) continue;
    await trim(call, locks, id, found).then(
      () => log.debug({ volume: id }, "trimmed volume"),
      (err: unknown) => log.warn({ err, volume: id }, "cannot trim volume"),
    );
  }
}

/** Gives the blocks of deleted files back to their thin pools, one volume at a time. */
export function trimEvery(scope: Scope, intervalMs: number, locks: VolumeLocks, newCall: () => Call): void {
  if (!Number.isFinite(intervalMs)) return;
  scope.spawn("trim", async () => {
    for (let delayMs = Math.min(firstAfterMs, intervalMs); ; delayMs = intervalMs) {
      await scope.sleep(delayMs);
      await trimAll(newCall(), locks).catch((err: unknown) => scope.log.warn({ err }, "cannot trim volumes"));
    }
  });
}

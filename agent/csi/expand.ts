import type { ExpandRequest } from "../../proto/generated/csi.ts";
import { readMountInfo } from "../mount-info.ts";
import type { HeldVolume } from "../node-volumes.ts";
import type { Call } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { grow } from "./filesystem.ts";
import { growLuks, holdTop, usableBytesOf } from "./luks-layer.ts";
import { growReadOnly, readOnlyNumbers } from "./mounts.ts";
import { mountOfVolume } from "./stats.ts";

function assertInRange({ volumeId, capacityRange }: ExpandRequest, sizeBytes: bigint): void {
  const least = BigInt(capacityRange?.requiredBytes ?? 0);
  const most = BigInt(capacityRange?.limitBytes ?? 0);
  if (least < 0n || most < 0n) throw new CsiError("INVALID_ARGUMENT", "capacity_range must not be negative");
  const has = `volume ${volumeId} has ${sizeBytes} bytes`;
  if (sizeBytes < least)
    throw new CsiError("OUT_OF_RANGE", `${has}, not ${least}; its LVMLogicalVolume must grow first`);
  if (most > 0n && sizeBytes > most) throw new CsiError("OUT_OF_RANGE", `${has}, more than the limit of ${most}`);
}

/** The path in the request may be a reader's, so any writable mount of the volume is used. */
async function growFilesystem({ runner }: Call, id: string, volume: HeldVolume): Promise<void> {
  const writable = (await readMountInfo()).find(
    ({ deviceNumber, root, flags }) => deviceNumber === volume.deviceNumber && root === "/" && flags.includes("rw"),
  );
  if (!writable) throw new CsiError("FAILED_PRECONDITION", `volume ${id} is mounted read-only, so it cannot grow`);
  await grow(runner, volume, writable);
}

/** Storage has grown the volume already. This makes the new space usable. */
export async function expand(call: Call, request: ExpandRequest): Promise<{ capacityBytes: string }> {
  const { volumeId: id, volumePath } = request;
  const found = await mountOfVolume(call, request);
  return holdTop(call, { id }, async (volume) => {
    const readers = found.block ? await readOnlyNumbers(call.runner, volume.devicePath) : [];
    if (![volume.deviceNumber, ...readers].includes(found.deviceNumber))
      throw new CsiError("NOT_FOUND", `volume ${id} is not at ${volumePath}`);
    assertInRange(request, usableBytesOf(volume));
    await growLuks(call, id, volume, request.secrets);
    await (found.block ? growReadOnly(call.runner, volume.devicePath) : growFilesystem(call, id, volume));
    return { capacityBytes: String(usableBytesOf(volume)) };
  });
}

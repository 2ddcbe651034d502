import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { readTrimmed, sysfsOfNumber } from "./sysfs.ts";

/** The two ends of a disk, where formats keep their headers. One that has no header shows there all the same. */

const mebibyte = 2 ** 20;
const endBytes = mebibyte;
/** LVM's label and the header of its metadata area. */
const labelBytes = 8192;

export interface Ends {
  /**
   * "labelled" is erased but for the label that our own vgcreate or vgextend writes first. It is what one of them leaves
   * that is cut off or fails, and has never been in a group.
   */
  state: "erased" | "labelled" | "written";
  /** Changes with any byte of them. */
  digest: string;
}

/** Some flash memory reads as ones. */
function isErased(bytes: Buffer): boolean {
  return [0x00, 0xff].includes(bytes[0] ?? 0) && bytes.subarray(1).equals(bytes.subarray(0, -1));
}

/** The metadata area has our size, and points to no metadata. */
function isOurBareLabel(head: Buffer): boolean {
  if (head.length < labelBytes || head.toString("latin1", 512, 520) !== "LABELONE") return false;
  const areaBytes = Number(head.readBigUInt64LE(4096 + 32));
  return areaBytes >= 32 * mebibyte && areaBytes < 34 * mebibyte && isErased(head.subarray(4096 + 40));
}

/** The kernel refuses an exclusive open of a device that is in use. */
export async function withDevice<T>(path: string, flags: number, task: (handle: FileHandle) => Promise<T>): Promise<T> {
  const handle = await open(path, flags).catch((cause: NodeJS.ErrnoException) => {
    throw new Error(`${path} ${cause.code === "EBUSY" ? "is in use" : `cannot be opened: ${cause.code}`}`, { cause });
  });
  return task(handle).finally(() => handle.close());
}

async function placeOfEnds(handle: FileHandle): Promise<{ length: number; tailAt: number }> {
  const { rdev } = await handle.stat({ bigint: true });
  const sizeBytes = Number(await readTrimmed(`${sysfsOfNumber(rdev)}/size`)) * 512;
  if (sizeBytes === 0) throw new Error("the device has no size");
  const length = Math.min(endBytes, sizeBytes);
  return { length, tailAt: sizeBytes - length };
}

export function readEnds(path: string): Promise<Ends> {
  return withDevice(path, constants.O_RDONLY, async (handle) => {
    const { length, tailAt } = await placeOfEnds(handle);
    const readAt = async (position: number): Promise<Buffer> => {
      const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(length), 0, length, position);
      if (bytesRead < length) throw new Error(`${path} gave only part of a read at byte ${position}`);
      return buffer;
    };
    const [head, tail] = [await readAt(0), await readAt(tailAt)];
    const headState = isErased(head) ? "erased" : isOurBareLabel(head) ? "labelled" : "written";
    const digest = createHash("sha256").update(head).update(tail).digest("hex");
    return { state: isErased(tail) ? headState : "written", digest };
  });
}

/** LVM's label goes last, so that a disk is known by it until all is done. */
export function eraseEnds(path: string): Promise<void> {
  return withDevice(path, constants.O_WRONLY | constants.O_EXCL, async (handle) => {
    const { length, tailAt } = await placeOfEnds(handle);
    const first = Math.min(labelBytes, length);
    for (const [from, to] of [
      [tailAt, tailAt + length],
      [first, length],
      [0, first],
    ] as const) {
      const { bytesWritten } = await handle.write(Buffer.alloc(to - from), 0, to - from, from);
      if (bytesWritten < to - from) throw new Error(`${path} took only part of a write at byte ${from}`);
      await handle.datasync();
    }
  });
}

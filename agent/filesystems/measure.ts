import type { Filesystem } from "../../proto/filesystem-messages.ts";
import { isShortLived, type Mount } from "./mount-table.ts";

/** A line of df, as node-disk-info splits it at spaces. Sizes are in KiB. */
export interface DfRow {
  mounted: string;
  blocks: number;
  used: number;
  available: number;
}

export type Statfs = (path: string) => { bsize: bigint; blocks: bigint; bfree: bigint; bavail: bigint };

const plainWord = /^[!-~]+$/;

function sized(mount: Mount, unitBytes: bigint, units: readonly (number | bigint)[]): Filesystem {
  const [sizeBytes = "0", usedBytes = "0", availableBytes = "0"] = units.map((count) =>
    String(count > 0 ? BigInt(count) * unitBytes : 0),
  );
  return { ...mount, sizeBytes, usedBytes, availableBytes };
}

/**
 * Names come from the mount table, and sizes from df's rows. The library cuts `/mnt/my disk` down to `/mnt/my`, so
 * such a mount, and one that it could be taken for, is measured with statfs instead.
 */
export function measure(mounts: readonly Mount[], rows: readonly DfRow[], statfs: Statfs): Filesystem[] {
  const rowAt = new Map(rows.map((row) => [row.mounted, row]));
  const cutNames = new Set(mounts.flatMap(({ mountPoint }) => /^(.*?) /.exec(mountPoint)?.[1] ?? []));
  const measured = (mount: Mount): Filesystem[] => {
    const { source, mountPoint } = mount;
    if (plainWord.test(source + mountPoint) && !cutNames.has(mountPoint)) {
      const row = rowAt.get(mountPoint);
      return row ? [sized(mount, 1024n, [row.blocks, row.used, row.available])] : [];
    }
    const { bsize, blocks, bfree, bavail } = statfs(mountPoint);
    return blocks > 0n ? [sized(mount, bsize, [blocks, blocks - bfree, bavail])] : [];
  };
  return mounts.filter(({ mountPoint }) => !isShortLived(mountPoint)).flatMap(measured);
}

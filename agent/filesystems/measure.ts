import type { FilesystemStatusFilesystem as Filesystem } from "../../proto/generated/agent.ts";
import { unescapeMountField } from "../mount-info.ts";

interface Mount {
  source: string;
  mountPoint: string;
}

/** What comes and goes with pods, containers, services and logins. */
const shortLived = [
  /\/pods\/[0-9a-f-]{32,36}\//,
  /\/plugins\/kubernetes\.io\//,
  /\/io\.containerd\./,
  /^\/(var\/)?run\/(containerd|containers|crio|docker|k3s|netns|user|credentials|secrets|snapd)\//,
  /^\/var\/lib\/(docker|containers)\/./,
  /^\/snap\//,
];

export function isShortLived(mountPoint: string): boolean {
  return shortLived.some((pattern) => pattern.test(mountPoint));
}

/** Reads /proc/self/mounts. Of mounts on one point only the last can be seen. */
export function parseMountTable(text: string): Mount[] {
  const mounts = new Map<string, Mount>();
  for (const line of text.split("\n")) {
    const [source = "", mountPoint] = line.split(" ", 2).map(unescapeMountField);
    if (mountPoint) mounts.set(mountPoint, { source, mountPoint });
  }
  return [...mounts.values()];
}

/** A line of df, as node-disk-info splits it at spaces. Sizes are in KiB. */
interface DfRow {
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

interface MountCalls {
  statfs: Statfs;
  deviceOf: (path: string) => bigint;
}

/**
 * The node's filesystems, from the mount table of a container that has the node's root at `hostRoot`. df is no use
 * there: it lists a filesystem once, and may choose one of the container's own mounts of it.
 */
export function measureHost(table: string, hostRoot: string, { statfs, deviceOf }: MountCalls): Filesystem[] {
  const prefix = hostRoot.replace(/\/+$/, "");
  // A look at an automount point would mount it.
  const mounts = parseMountTable(table.replace(/^\S+ \S+ autofs .*$/gm, ""))
    .filter(({ mountPoint }) => `${mountPoint}/`.startsWith(`${prefix}/`))
    .map(({ source, mountPoint }) => ({ source, mountPoint: mountPoint.slice(prefix.length) || "/" }))
    .filter(({ mountPoint }) => !isShortLived(mountPoint))
    .sort((left, right) => left.mountPoint.length - right.mountPoint.length);
  const byDevice = new Map<bigint, Filesystem>();
  for (const mount of mounts) {
    const path = `${prefix}${mount.mountPoint}`;
    try {
      const [device, { bsize, blocks, bfree, bavail }] = [deviceOf(path), statfs(path)];
      if (blocks > 0n && !byDevice.has(device))
        byDevice.set(device, sized(mount, bsize, [blocks, blocks - bfree, bavail]));
    } catch (error) {
      // As df does, pass over a mount that is gone, covered, or another user's.
      if (!["ENOENT", "EACCES"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
    }
  }
  if (byDevice.size === 0) throw new Error(`nothing is mounted at ${hostRoot}`);
  return [...byDevice.values()];
}

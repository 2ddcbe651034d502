import { fitName } from "./names.ts";

/** The labels and finalizer of NodePools, and how their groups are named. */

export const poolFinalizer = "nodeward.dev/pool";

export const poolLabels = {
  /** On an LVMVolumeGroup: `labelValueFor` the pool that keeps it. */
  pool: "nodeward.dev/pool",
  /** On an LVMVolumeGroup: the name of its entry in the pool's `volumeGroups`. */
  volumeGroup: "nodeward.dev/volume-group",
} as const;

/** An entry's name has no dot, so no two pairs of node and entry get one name. */
export function groupNameFor(node: string, entry: string): string {
  return `${fitName(node, 253 - entry.length - 1)}.${entry}`;
}

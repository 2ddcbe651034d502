import type { MovePhase, VolumeMove } from "./kinds/volume-move.ts";
import type { KubeObject, ObjectName } from "./object.ts";

/** What the hub writes on a VolumeMove and on its volumes. All of it is stored in clusters. */

export const moveFinalizer = "nodeward.dev/move";

/** How many moves may leave or reach one node at a time. */
export const movesPerNode = 3;

export const moveAnnotations = {
  /** On a VolumeMove: its own UID. One that is restored from a backup has another UID, and must not run again. */
  startedAs: "nodeward.dev/started-as",
  /** On the LVMLogicalVolume that is being moved: the move, as `namespace/name/uid`. */
  source: "nodeward.dev/move-source",
  /** The same, on the one that is being filled. It goes in the write that gives the volume to its claim. */
  target: "nodeward.dev/move-target",
  /** On a target, as "true": its move has ended. The write keeps a late one from giving it to the claim. */
  abandoned: "nodeward.dev/abandoned",
  /** On a source: the UID of its claim, which has been given a copy. It goes once the claim has been mounted again. */
  oldCopyOf: "nodeward.dev/old-copy-of",
} as const;

/** On a VolumeMove that a retirement made: `labelValueFor` the node's name. */
export const retiringLabel = "nodeward.dev/retiring";

export function oldCopyOf(volume: KubeObject | undefined): string | undefined {
  return volume?.metadata.annotations?.[moveAnnotations.oldCopyOf];
}

export function markOf({ metadata: { namespace, name, uid } }: VolumeMove): string {
  return `${namespace}/${name}/${uid}`;
}

/** The move of which the volume is that end. */
export function moveMarkedOn(
  volume: KubeObject | undefined,
  end: "source" | "target",
): Required<ObjectName & { uid: string }> | undefined {
  const [namespace, name, uid] = volume?.metadata.annotations?.[moveAnnotations[end]]?.split("/") ?? [];
  return namespace && name && uid ? { namespace, name, uid } : undefined;
}

export function targetNameFor(claimUid: string | undefined, moveUid: string | undefined): string {
  return `pvc-${claimUid}-${moveUid?.slice(0, 8)}`;
}

const running: readonly (MovePhase | undefined)[] = ["Copying", "Stopping", "Switching"];

/** Whether it has a target, and is on its way there. */
export function isRunning(move: VolumeMove | undefined): boolean {
  return running.includes(move?.status?.phase);
}

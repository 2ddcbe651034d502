import { csiDriverName } from "../../api/csi-names.ts";
import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { counted, someOf } from "../../api/wording.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { pinningVolumes } from "../../kube/pinning.ts";
import { selectsNode } from "../../kube/scheduling.ts";
import { type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";

/** A claim of another driver whose volume only this node can reach. */
export interface PinnedClaim {
  claim: string;
  volume: PersistentVolume;
}

export async function readPinnedClaims(client: KubeClient, name: string): Promise<PinnedClaim[]> {
  const isPinnable = ({ spec, status }: PersistentVolume): boolean =>
    spec.csi?.driver !== csiDriverName && status?.phase === "Bound" && spec.nodeAffinity?.required !== undefined;
  const { items } = await client.list(persistentVolumes, {}, (each) => (isPinnable(each) ? [each] : []));
  if (items.flat().length === 0) return [];
  const { items: all } = await client.list(nodes, {}, nodes.trim);
  // Of a Node that has been deleted, only the name is known.
  const own: Node = all.find(({ metadata }) => metadata.name === name) ?? {
    metadata: { name, labels: { "kubernetes.io/hostname": name } },
  };
  const others = all.filter((node) => node !== own);
  return items.flat().flatMap((volume) => {
    const { claimRef, nodeAffinity } = volume.spec;
    const isPinned = selectsNode(nodeAffinity?.required, own) && pinningVolumes([volume], others).length > 0;
    return claimRef && isPinned ? { claim: objectKey(claimRef), volume } : [];
  });
}

/** One line on the claims that no pod could use afterwards. `fix` is the command that would save ours. */
export function strandingLine(own: readonly string[], pinned: readonly PinnedClaim[], fix: string): string | undefined {
  const others = pinned.map(({ claim }) => claim);
  const parts = [
    own.length > 0 && `${counted(own.length, "claim")} (${someOf(own, 5)})`,
    others.length > 0 &&
      `${counted(others.length, "claim")} of other drivers, which Nodeward cannot move (${someOf(others, 5)})`,
  ].filter(Boolean);
  if (parts.length === 0) return undefined;
  return printable(`WARNING: this strands ${parts.join(" and ")}.${own.length > 0 ? ` ${fix}` : ""}`);
}

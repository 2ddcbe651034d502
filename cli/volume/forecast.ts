import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import {
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  nodeAgents,
  volumeMoves,
} from "../../api/resources.ts";
import { counted } from "../../api/wording.ts";
import type { Departure, MovePlan } from "../../diagnosis/forecast-move-target.ts";
import type { MoveObjects } from "../../hub/move-survey.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { claims, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { roughSize } from "../status/columns.ts";
import { formatTable } from "../table.ts";

/** What the hub has in its caches, as the API server has it now. */
export async function readMoveObjects(client: KubeClient): Promise<MoveObjects> {
  async function all<T extends KubeObject>(resource: Resource<T>): Promise<Map<string, T>> {
    const { items = [] } = (await ignoring([404], client.list(resource, {}, resource.trim))) ?? {};
    return new Map(items.map((object) => [objectKey(object.metadata), object]));
  }
  const [allNodes, agents, groups, volumes, snapshots, pvs, allClaims, classes, moves] = await Promise.all([
    all(nodes),
    all(nodeAgents),
    all(lvmVolumeGroups),
    all(lvmLogicalVolumes),
    all(lvmLogicalVolumeSnapshots),
    all(persistentVolumes),
    all(claims),
    all(storageClasses),
    all(volumeMoves),
  ]);
  return { nodes: allNodes, agents, groups, volumes, snapshots, pvs, claims: allClaims, classes, moves };
}

/** One move, as `-o json` has it. */
export interface ShownMove {
  namespace: string;
  claimName: string;
  /** The VolumeMove, once there is one. */
  name?: string;
  fromNode: string;
  toNode: string;
  volumes: { claimName: string; toGroup: string; thin: boolean; sizeBytes: number; copyBytes: number }[];
  pods: MovePlan["pods"];
  snapshots: string[];
}

export function shownMoves(departures: readonly Departure[]): ShownMove[] {
  return departures.flatMap(({ request: { namespace, claimName }, forecast }) => {
    if ("reason" in forecast) return [];
    const { fromNode, toNode, pods, snapshots } = forecast;
    const volumes = forecast.claims.map((each) => ({
      claimName: each.claim.metadata.name,
      toGroup: each.to.group,
      thin: each.to.pool !== undefined,
      sizeBytes: Number(each.sizeBytes),
      copyBytes: Number(each.copyBytes),
    }));
    return { namespace, claimName, fromNode, toNode, volumes, pods, snapshots };
  });
}

export function describeMoves(moves: readonly ShownMove[]): string {
  const rows = moves.flatMap((move) => move.volumes.map((volume) => ({ ...move, ...volume })));
  const table = formatTable(
    {
      CLAIM: ({ namespace, claimName }) => `${namespace}/${claimName}`,
      FROM: ({ fromNode }) => fromNode,
      TO: ({ toNode }) => toNode,
      GROUP: ({ toGroup }) => toGroup,
      SIZE: ({ sizeBytes }) => roughSize(BigInt(sizeBytes)),
      "TO COPY": ({ thin, copyBytes }) => `${thin ? "at most " : ""}${roughSize(BigInt(copyBytes))}`,
    },
    rows,
  );
  const podsThat = (returns: boolean): string[] =>
    moves.flatMap(({ namespace, pods }) =>
      pods.filter((pod) => pod.returns === returns).map(({ name }) => `${namespace}/${name}`),
    );
  const snapshots = moves.flatMap((move) => move.snapshots);
  const [restarted, lost] = [podsThat(true), podsThat(false)];
  const notes = [
    `Pods that will restart: ${restarted.join(", ") || "none"}`,
    lost.length > 0 && `Pods that will be evicted, and that NO CONTROLLER MAKES AGAIN: ${lost.join(", ")}`,
    `Snapshots that stay behind: ${snapshots.join(", ") || "none"}`,
  ];
  return `${table}\n\n${notes.flatMap((note) => (note ? printable(note) : [])).join("\n")}`;
}

export function lackOfRoom(node: string, obstacles: readonly string[]): Error {
  const lines = obstacles.slice(0, 20).map((each) => `\n  ${each}`);
  const more = obstacles.length > lines.length ? `\n  and ${obstacles.length - lines.length} more` : "";
  const count = counted(obstacles.length, "claim");
  return new Error(
    `the rest of the fleet lacks the room for ${count} of ${node}, or cannot take them; nothing was changed${lines.join("")}${more}`,
  );
}

/** A line for each claim whose move may end as `TargetFull`. */
export function risksIn(departures: readonly Departure[]): string[] {
  return departures
    .flatMap(({ forecast }) => ("reason" in forecast ? [] : forecast.claims))
    .filter(({ isTight }) => isTight)
    .map(
      ({ claim, to }) =>
        `Warning: claim ${objectKey(claim.metadata)} may hold more data than thin pool ${to.pool} of LVMVolumeGroup ${to.group} has free. If the pool cannot grow, the move stops before it is full, and the claim stays.`,
    );
}

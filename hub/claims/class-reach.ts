import { jsonEqual } from "../../api/json.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { mirrorAnnotations, whyNoMirrorIn } from "../../api/mirrors.ts";
import { someOf } from "../../api/wording.ts";
import type { StorageClass } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import type { ClassOptions } from "./class-options.ts";
import { selectedGroup } from "./space.ts";

/** Where a class's volumes can be, going by the groups' objects alone. */
export interface Reach {
  nodes: string[];
  /** Set if that is nowhere. It names the parameter. */
  problem?: string;
  /** Set if each of its thin pools takes no new volumes for now. The scheduler would say only that nodes lack storage. */
  refusal?: string;
}

function poolsOf({ spec, status }: LvmVolumeGroup): string[] {
  return [...(spec.thinPools ?? []), ...(status?.thinPools ?? [])].map(({ name }) => name);
}

/** Why the pool takes no new volumes. It repeats the word of the agent, which also knows how full its metadata is. */
function poolRefusal({ metadata, status }: LvmVolumeGroup, poolName: string): string | undefined {
  const pool = status?.thinPools?.find(({ name }) => name === poolName);
  if (!pool) return `LVMVolumeGroup ${metadata.name} has no thin pool ${poolName}`;
  return pool.ready ? undefined : `thin pool ${poolName} of LVMVolumeGroup ${metadata.name}: ${pool.message}`;
}

/** All that a reach depends on. Most changes to a group are of its free space, one for each volume. */
function factsOf(group: LvmVolumeGroup | undefined): unknown {
  return (
    group && [
      group.metadata.labels,
      group.spec.local?.nodeName,
      group.metadata.annotations?.[mirrorAnnotations.mirroredPools],
      group.metadata.annotations?.[mirrorAnnotations.room] !== undefined,
      poolsOf(group).map((pool) => [pool, poolRefusal(group, pool)]),
    ]
  );
}

function refusalOf(groups: LvmVolumeGroup[], thinPool: string | undefined): string | undefined {
  if (thinPool === undefined) return undefined;
  const refusals = groups.flatMap((group) => poolRefusal(group, thinPool) ?? []).sort();
  if (refusals.length < groups.length) return undefined;
  return refusals.length > 1 ? `${refusals[0]}; no other pool of the class takes new volumes either` : refusals[0];
}

function mirrorRefusal(groups: LvmVolumeGroup[], { thinPool: pool, mirrored }: ClassOptions): string | undefined {
  const refusals = groups.flatMap(
    ({ metadata }) => whyNoMirrorIn(metadata, { group: metadata.name, pool, mirrored }) ?? [],
  );
  return refusals.length === groups.length ? someOf(refusals.sort(), 1, "; ") : undefined;
}

function reachOf(options: ClassOptions, groups: LvmVolumeGroup[]): Reach {
  const { groupSelector, thinPool, storageClass } = options;
  const selected = groups.filter(({ metadata }) => matchesSelector(groupSelector, metadata.labels));
  const usable = selected.filter((group) => thinPool === undefined || poolsOf(group).includes(thinPool));
  const nodes = [...new Set(usable.map(({ spec }) => spec.local.nodeName))];
  if (nodes.length > 0) return { nodes, refusal: refusalOf(usable, thinPool) ?? mirrorRefusal(usable, options) };
  const nowhere = (why: string): Reach => ({ nodes, problem: `StorageClass ${storageClass.metadata.name}: ${why}` });
  return selected.length === 0
    ? nowhere(`there is no ${selectedGroup(options)}${groups.length === 0 ? " yet" : ""}`)
    : nowhere(`its groups have no thin pool ${thinPool}, which the parameter thinPool names`);
}

/** Looks through the fleet's groups once for a class, not once for each of its claims. */
export function classReach({ scope, inventory: { groups } }: HubContext): (options: ClassOptions) => Reach {
  let known = new WeakMap<StorageClass, Reach>();
  scope.defer(
    groups.onChange((_, now, before) => {
      if (!jsonEqual(factsOf(now), factsOf(before))) known = new WeakMap();
    }),
  );
  return (options) => {
    const reach = known.get(options.storageClass) ?? reachOf(options, [...groups.values()]);
    known.set(options.storageClass, reach);
    return reach;
  };
}

/** How a thick volume is laid out and grown if it is a mirror. */

import { mirrorAnnotations, raid1, wantsMirror } from "../../../api/mirrors.ts";
import { formatQuantity } from "../../../api/quantity.ts";
import { createThick, type LvmCommand, type NewVolume } from "../lvm/commands.ts";
import { isMirror } from "../lvm/mirrors.ts";
import type { Group, Volume } from "../lvm/state.ts";
import type { VolumeReason } from "./decision.ts";
import { groupTrouble } from "./group-report.ts";
import { growthRoom, growthStep, legOverheadIn, mirrorCreation, pairForNew, type Step } from "./mirror-space.ts";
import type { VolumeContext } from "./volume-match.ts";

type Refusal = [VolumeReason, string];

export interface ThickLayout {
  commands: (volume: NewVolume) => LvmCommand[];
  /** What it takes of the group. */
  bytes: bigint;
}

const field = `annotation ${mirrorAnnotations.raid}`;

/** Why the new volume cannot be as its annotation asks. `pool` is that of a thin one. */
export function mirrorProblem({ item, spec, input }: VolumeContext, pool: Volume | undefined): string | undefined {
  const level = item.annotations[mirrorAnnotations.raid];
  if (level === undefined) return undefined;
  if (level !== raid1) return `${field}: ${JSON.stringify(level)} is not ${raid1}, the only level there is`;
  if (pool)
    return isMirror(pool) ? undefined : `${field}: thin pool ${pool.name} is no mirror, so its volumes are none`;
  if (spec.contiguous) return `${field} cannot be used with spec.thick.contiguous`;
  return input.scan.canActivate ? undefined : `${field}: mirrors need device-mapper, which this node lacks`;
}

export function asksForMirror({ item }: VolumeContext): boolean {
  return wantsMirror({ metadata: item });
}

function noRoom({ name }: Group, bytes: bigint): Refusal {
  const lack = `not enough space on two disks of volume group ${name} for ${formatQuantity(bytes)} more on each`;
  return ["NotEnoughSpace", `${lack}; it goes ahead when there is room`];
}

function groupRefusal(group: Group): Refusal | undefined {
  const trouble = groupTrouble(group);
  return trouble && ["GroupNotReady", trouble.message];
}

function refusalOf(context: VolumeContext): Refusal | undefined {
  const problem = mirrorProblem(context, undefined);
  return problem ? ["ValidationFailed", problem] : groupRefusal(context.group);
}

export function thickLayout(context: VolumeContext, bytes: bigint, mirrored: boolean): ThickLayout | Refusal {
  const { group, spec } = context;
  if (!mirrored) return { commands: (each) => [createThick(group, each, spec.contiguous)], bytes };
  const refusal = refusalOf(context);
  if (refusal) return refusal;
  const pair = pairForNew(group);
  if (!pair)
    return ["NotEnoughSpace", `a mirror needs two disks, and volume group ${group.name} lies on one; add another`];
  if (pair.bytes < bytes) return noRoom(group, bytes);
  return { commands: (each) => mirrorCreation(group, each, pair), bytes: 2n * (bytes + legOverheadIn(group)) };
}

/** The first step towards that size, if all of them can be taken. Undefined for a volume that is no mirror. */
export function mirrorGrowth(group: Group, volume: Volume, targetBytes: bigint): Step | Refusal | undefined {
  const legs = volume.raids?.[0]?.legs;
  if (!legs) return undefined;
  const bytes = targetBytes - volume.sizeBytes;
  const step = bytes <= growthRoom(group, legs) ? growthStep(group, legs, bytes) : undefined;
  return groupRefusal(group) ?? step ?? noRoom(group, bytes);
}

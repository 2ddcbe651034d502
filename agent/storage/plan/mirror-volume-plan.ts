/** How a thick volume is laid out and grown if it is a mirror. */

import { mirrorAnnotations, raid1, wantsMirror } from "../../../api/mirrors.ts";
import { formatQuantity } from "../../../api/quantity.ts";
import { createThick, extend, extendOnto, type LvmCommand, type NewVolume } from "../lvm/commands.ts";
import { createMirror, isMirror } from "../lvm/mirrors.ts";
import type { Group, Volume } from "../lvm/state.ts";
import type { Reservation, VolumeReason } from "./decision.ts";
import { groupTrouble } from "./group-report.ts";
import { freeBytesOn, growthRoom, growthStep, legOverheadIn, type Pair, pairForNew } from "./mirror-space.ts";
import type { VolumeContext } from "./volume-match.ts";

type Refusal = [VolumeReason, string];

export interface ThickLayout {
  lvcreate(volume: NewVolume): LvmCommand;
  /** What it takes of the group. */
  bytes: bigint;
  reservations: Reservation[];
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

function reservationsOn(group: Group, { disks, bytes }: Pair): Reservation[] {
  return disks.map((disk) => ({ on: `space ${disk.uuid}`, amount: bytes, available: freeBytesOn(group, disk) }));
}

export function thickLayout(context: VolumeContext, bytes: bigint, mirrored: boolean): ThickLayout | Refusal {
  const { group, spec } = context;
  if (!mirrored) return { lvcreate: (each) => createThick(group, each, spec.contiguous), bytes, reservations: [] };
  const refusal = refusalOf(context);
  if (refusal) return refusal;
  const pair = pairForNew(group);
  if (!pair)
    return ["NotEnoughSpace", `a mirror needs two disks, and volume group ${group.name} lies on one; add another`];
  if (pair.bytes < bytes) return noRoom(group, bytes);
  const legBytes = bytes + legOverheadIn(group);
  return {
    lvcreate: (each) => createMirror(group, each, pair.disks),
    bytes: 2n * legBytes,
    reservations: reservationsOn(group, { ...pair, bytes: legBytes }),
  };
}

/** The first step towards that size, if all of them can be taken. Undefined for a volume that is no mirror. */
export function mirrorGrowth(group: Group, volume: Volume, targetBytes: bigint): Pair | Refusal | undefined {
  const legs = volume.raids?.[0]?.legs;
  if (!legs) return undefined;
  const bytes = targetBytes - volume.sizeBytes;
  const step = bytes <= growthRoom(group, legs) ? growthStep(group, legs, bytes) : undefined;
  return groupRefusal(group) ?? step ?? noRoom(group, bytes);
}

/** Without a step, it is LVM that chooses the disks. */
export function extension(group: Group, volume: Volume, targetBytes: bigint, step: Pair | undefined): LvmCommand {
  if (!step) return extend(group, volume, targetBytes);
  const paths = step.disks.map(({ path }) => path);
  return extendOnto(group, volume, volume.sizeBytes + step.bytes, paths);
}

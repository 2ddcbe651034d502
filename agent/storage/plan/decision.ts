import type { Desired } from "../../../proto/messages.ts";
import type { Report } from "../../stream/reporter.ts";
import type { DeviceFile } from "../devices/files.ts";
import type { LvmCommand } from "../lvm/commands.ts";
import type { Group, Volume } from "../lvm/inventory.ts";
import type { View } from "../scanner.ts";
import type { WipeJob, WipeProgress } from "../wipe/wipe-job.ts";

/** What the hub wants of the node. */
export interface Wishes {
  groups: Desired[];
  /** Snapshots too. */
  volumes: Desired[];
  /** Whether an item that is not here has no object. */
  complete: boolean;
}

/** All that the planners may look at. They are pure functions of it. */
export interface Situation {
  view: View;
  wishes: Wishes;
  /** By an item's UID, the UUID that this process saw for it. It stands in until the annotation arrives. */
  seen: ReadonlyMap<string, string>;
  /** By the volume's UUID. */
  wipes: ReadonlyMap<string, WipeProgress>;
  fileDeviceDirectory: string | undefined;
}

export type Action =
  | { type: "lvm"; command: LvmCommand; mayFail?: boolean }
  | { type: "assertBlank"; path: string }
  | { type: "assertNoSignature"; path: string }
  | { type: "releaseDisks"; pvUuids: readonly string[] }
  | { type: "unmap"; names: readonly string[] }
  | { type: "unmapPoolParts"; groupUuid: string }
  | { type: "unmapGroup"; uuid: string; name: string }
  | { type: "allocateFile"; path: string; sizeBytes: bigint }
  | { type: "attachFile"; file: DeviceFile }
  | { type: "removeFile"; path: string };

/** A share of something that the steps of one round must not overdraw: a group's space, a name, a disk. */
export interface Claim {
  on: string;
  amount: bigint;
  available: bigint;
}

export interface Step {
  /** In order, up to the first that fails. */
  actions: Action[];
  /** Follows them however they went, unless one was cut off. */
  lastly?: Action;
  /** The reason in status if it fails. */
  failure: string;
  claims?: Claim[];
  /** It makes a new volume, which LVM itself refuses if the view it was planned from is out of date. */
  creates?: boolean;
}

export interface Decision {
  /** Undefined for upkeep, which no object asks for. */
  item?: Desired;
  /** Tells this decision's failures from others'. */
  key: string;
  /** What was seen. With a step, it is what to say while the step waits; its first condition then shows a failure. */
  report?: Report;
  step?: Step;
  wipe?: WipeJob;
  /** Of upkeep: the volumes that cannot be used until its step has worked. */
  serves?: readonly Volume[];
  /** Of such a volume's item: that upkeep, whose failure the report then shows. */
  awaits?: Decision;
  /** Its step undoes something so that it can be done again. Even when that works, the need may come straight back. */
  recurs?: boolean;
  /** It waits for something that the change signal does not show. */
  recheck?: boolean;
  /** Until its step has been tried, the view lacks things that are there, and nothing may be concluded from it. */
  reveals?: boolean;
}

export type Verdict = Omit<Decision, "item" | "key">;

export function lvmStep(failure: string, ...commands: LvmCommand[]): Step {
  return { failure, actions: commands.map((command) => ({ type: "lvm", command })) };
}

export function sole(on: string): Claim {
  return { on, amount: 1n, available: 1n };
}

/** Of the steps that change a group's layout, only one runs before the next scan. */
export function aloneIn(group: Group, step: Step): Step {
  return { ...step, claims: [...(step.claims ?? []), sole(`layout ${group.uuid}`)] };
}

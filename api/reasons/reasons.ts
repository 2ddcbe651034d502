/**
 * Each kind's conditions and their reasons, declared once, in the files beside this one. This file has what they are
 * declared with. Whoever writes or reads a condition does so through its declaration, as in
 * `volumeConditions.ready.make(false, "Lost", message)`, so that an undeclared reason does not compile.
 *
 * A new reason needs a judgement in diagnosis/, which the compiler asks for, and a row in the manual, which a test does.
 */

import type { ConditionStatus, Finding } from "../conditions.ts";

type Conditions<Found> = readonly Found[] | undefined;

/** `Reason` is what Nodeward writes. `Read` is wider where others write the condition too. */
export interface ConditionType<Reason extends string = string, Read extends string = Reason> {
  readonly type: string;
  /** Without those that it only relays from another object's condition. */
  readonly reasons: readonly Reason[];
  make<Given extends Reason>(status: ConditionStatus | boolean, reason: Given, message: string): Finding<Given>;
  /** The reason is taken on trust, which suits a comparison. Ask `declares` before looking it up in a table. */
  find<Found extends Finding>(conditions: Conditions<Found>): (Omit<Found, "reason"> & { reason: Read }) | undefined;
  isTrue(conditions: Conditions<Finding>): boolean;
  /** An object may have been written by another release, or by hand. */
  declares(reason: string | undefined): reason is Reason;
}

export type ReasonOf<Type extends { reasons: readonly string[] }> = Type["reasons"][number];

export function condition<const Reason extends string, const Relayed extends string = never>(
  type: string,
  reasons: readonly Reason[],
  relayed: readonly Relayed[] = [],
): ConditionType<NoInfer<Reason | Relayed>> {
  const declared = new Set<string | undefined>([...reasons, ...relayed]);
  const find = <Found extends Finding>(conditions: Conditions<Found>): Found | undefined =>
    conditions?.find((each) => each.type === type);
  return {
    type,
    reasons,
    make(status, reason, message) {
      if (typeof status === "string") return { type, status, reason, message };
      return { type, status: status ? "True" : "False", reason, message };
    },
    find: find as ConditionType<Reason | Relayed>["find"],
    isTrue: (conditions) => find(conditions)?.status === "True",
    declares: (reason): reason is Reason | Relayed => declared.has(reason),
  };
}

/** One that Kubernetes or a user's program writes too, with any reason. `reasons` are Nodeward's own. */
export function openCondition<const Reason extends string = never>(
  type: string,
  reasons: readonly Reason[] = [],
): ConditionType<NoInfer<Reason>, string> {
  return condition(type, reasons);
}

/** Of every kind that the hub sends to agents. Each kind adds reasons of its own to `delivered`. */
export const deliveryConditions = {
  /** Present, and False, only while the hub keeps an item from its agent. */
  delivered: condition("nodeward.dev/Delivered", ["AgentDisconnected", "AgentOutdated", "NodeRetired", "LimitReached"]),
  /** Present, and False, only while the finalizer is missing. */
  guarded: condition("nodeward.dev/Guarded", ["FinalizerRemoved"]),
};

export function deliveredWith<const Reason extends string>(
  reasons: readonly Reason[],
): ConditionType<NoInfer<Reason> | ReasonOf<typeof deliveryConditions.delivered>> {
  const { type, reasons: common } = deliveryConditions.delivered;
  return condition(type, [...common, ...reasons]);
}

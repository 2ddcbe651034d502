/**
 * Limits the I/O of claims, and measures it. A limit is a rule in the `io.max` of each pod that has the volume.
 *
 * `startClaimIo` runs one loop: it takes the limits from the hub, keeps them in `record.ts`, and has `enforce.ts` set
 * them. That finds the pods and their devices in the mount table, by `mounts.ts`, and their cgroups by `cgroups.ts`.
 * Nothing is remembered of pods or devices, whose numbers change at each boot. `metrics.ts` reads the same table.
 */

import type { Finding } from "../../api/conditions.ts";
import { noIoLimits } from "../../api/io-limits.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import { claimIoKind, type Desired } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { type ClaimIoOptions, enforce, failureOf } from "./enforce.ts";
import { startClaimMetrics } from "./metrics.ts";
import { LimitRecord, type LimitsByPv } from "./record.ts";

type Items = ReadonlyMap<string, Desired<typeof claimIoKind>>;

/** The kubelet can make a pod's cgroup anew, with no word to a driver. */
const recheckMs = 10_000;
/** It mounts a pod's volumes while it makes the cgroup, or earlier, and starts the containers afterwards. */
const awaitCgroupMs = 500;
/** A write to `io.max` can wait for a device that hangs, which must not keep other pods from starting. */
const settleMs = 10_000;

/** The hub's word over what was known before. An item's absence counts only once the hub has said all. */
function limitsAfter(before: LimitsByPv, items: Items, isComplete: boolean): LimitsByPv {
  const kept = [...before].filter(([name]) => (items.has(name) ? items.get(name)?.intent !== "Create" : !isComplete));
  const given = [...items].flatMap(([name, { intent, spec }]) =>
    intent === "Create" && spec?.limits ? [[name, spec.limits] as const] : [],
  );
  return new Map([...kept, ...given]);
}

/** Gives the function to call when a pod has been given a volume or has lost one. It returns once the limits are set. */
export function startClaimIo(context: AgentContext, options: ClaimIoOptions): () => Promise<void> {
  const { scope, link } = context;
  const [mirror, reporter] = [link.mirror(claimIoKind), link.reporter(claimIoKind)];
  const record = new LimitRecord(options.kubeletDirectory);
  const wakeup = new Wakeup(scope);
  const waiting: (() => void)[] = [];
  let known: LimitsByPv = new Map();

  function report(items: Items, findingOf: (name: string) => Finding | undefined): void {
    for (const name of reporter.names()) if (!items.get(name)?.spec?.limits) reporter.delete(name);
    for (const [name, { revision, spec }] of items) {
      const finding = spec?.limits && findingOf(name);
      if (finding) reporter.set(name, { revision, conditions: [finding] });
    }
  }

  /** Gives how soon to look again. */
  async function pass(): Promise<number | undefined> {
    const [items, isComplete] = [new Map(mirror.items), mirror.synced];
    const wanted = limitsAfter(known, items, isComplete);
    // A limit that is no longer wanted stays on record until it has been lifted.
    const all = new Map([...[...known.keys()].map((name) => [name, noIoLimits] as const), ...wanted]);
    const results = await enforce(scope.log, options, all);
    known = new Map([...all].filter(([name]) => wanted.has(name) || results.get(name)?.finding.status !== "True"));
    const unsaved = await record.save(known).then(() => undefined, failureOf);
    report(items, (name) => unsaved ?? results.get(name)?.finding);
    if (isComplete) reporter.markComplete();
    if ([...results.values()].some(({ awaitsCgroup }) => awaitsCgroup)) return awaitCgroupMs;
    return known.size > 0 || unsaved ? recheckMs : undefined;
  }

  mirror.onChange(() => wakeup.wake());
  mirror.onSync(() => wakeup.wake());
  startClaimMetrics(context, options.kubeletDirectory);
  scope.spawn("limits", async () => {
    known = await record.load(scope.log);
    for (;;) {
      const served = waiting.splice(0);
      const delayMs = await pass();
      for (const resume of served) resume();
      await wakeup.pause(delayMs);
    }
  });

  return async () => {
    const deadline = scope.child();
    const settled = new Promise<void>((resume) => waiting.push(resume));
    wakeup.wake();
    await Promise.race([settled, deadline.sleep(settleMs)]).finally(() => deadline.close());
  };
}

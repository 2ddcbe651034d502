/**
 * The node's half of storage. Begin with reconciler.ts, whose pass goes one way: scanner.ts reads the node through lvm/
 * and devices/, plan/ compares that with what came down stream.ts, and executor.ts and jobs/ do what was planned. The
 * CSI driver comes in through volume-access.ts, and backups and moves through data-access.ts.
 */

import { nodeConditions } from "../../api/reasons/nodes.ts";
import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import { volumeKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { type NodeVolumes, VolumeError } from "../node-volumes.ts";
import { ProgramError, Programs } from "../programs.ts";
import type { VolumeData } from "../volume-data.ts";
import { DataAccess } from "./data-access.ts";
import { startDiskWipes } from "./devices/disk-wipe.ts";
import { Loans } from "./loans.ts";
import { environmentBesideHost } from "./lvm/beside-host.ts";
import { Lvm } from "./lvm/lvm.ts";
import { Reconciler } from "./reconciler.ts";
import type { StorageOptions } from "./scanner.ts";
import { StorageStream } from "./stream.ts";

/** How often the change detector is read. A loss shows within this and one scan. */
const tickMs = 1500;
/** A shorter failure is not worth a status write for every volume. */
const unknownAfterMs = 3000;
/** Formatting, replaying a journal and flushing can each take minutes. */
const dataTimeoutMs = 30 * 60_000;

/** Ends only by throwing. `onPass` is told of each pass that ended well. */
async function reconcileForever(
  { clock }: Scope,
  reconciler: Reconciler,
  wakeup: Wakeup,
  onPass: () => void,
): Promise<never> {
  let tickAt = clock.elapsed() + tickMs;
  for (let wrote = await reconciler.run(); ; ) {
    onPass();
    if (wrote || (await wakeup.pause(Math.max(0, tickAt - clock.elapsed())))) {
      wrote = await reconciler.run();
    } else {
      wrote = await reconciler.tick();
      tickAt = clock.elapsed() + tickMs;
    }
  }
}

function reportFailure(stream: StorageStream, error: unknown, failingForMs: number): void {
  const noLvm = error instanceof ProgramError && error.reason === "NotFound";
  if (!noLvm && failingForMs < unknownAfterMs) return;
  const [reason, message] = noLvm
    ? (["LVMNotFound", `${error.message}; install LVM on the node, or run its agent with --storage off`] as const)
    : (["ScanFailed", `the state of the node's storage is unknown: ${messageOf(error)}`] as const);
  stream.reportHealth(nodeConditions.storageReady.make(false, reason, message));
  stream.reportUnknown(reason, message);
}

/** Makes the node's groups, volumes and snapshots match the hub's, and reports them and the node's disks. */
export function startStorage(context: AgentContext, options: StorageOptions): NodeVolumes & VolumeData {
  const scope = context.scope.child();
  const wakeup = new Wakeup(scope);
  const stream = new StorageStream(context, () => wakeup.wake());
  const env = environmentBesideHost(options.storageEnv, options.hostRoot);
  const programs = new Programs(scope, env, options.lvmTimeoutMs ?? 60_000);
  const wake = (): void => wakeup.wake();
  const loans = new Loans(scope, wake);
  const parts = { programs, stream, loans, wake };
  const access = new DataAccess(
    { scope, programs, loans, newPrograms: () => new Programs(scope, env, dataTimeoutMs) },
    (id) => context.link.mirror(volumeKind).items.get(id)?.spec?.cleanup === "",
  );
  // Or a call that waits for the first pass would keep the agent from ending.
  scope.defer(() => access.note(undefined, "the agent is stopping"));
  startDiskWipes({ ...context, scope }, programs, (task) => access.withLock(task));

  scope.spawn("storage", async () => {
    let reconciler: Reconciler | undefined;
    let failures = 0;
    let wellAt = scope.clock.elapsed();
    let logged = "";
    const onPass = (): void => {
      [failures, wellAt, logged] = [0, scope.clock.elapsed(), ""];
      access.note(reconciler);
    };
    for (;;) {
      try {
        reconciler ??= new Reconciler(
          scope,
          { ...parts, lvm: await Lvm.open(programs, scope.log, options.hostRoot) },
          { ...options, nodeName: context.nodeName },
        );
        await reconcileForever(scope, reconciler, wakeup, onPass);
      } catch (err) {
        scope.signal.throwIfAborted();
        if (messageOf(err) !== logged) scope.log.error({ err }, "cannot read the node's storage");
        logged = messageOf(err);
        access.note(reconciler, logged);
        reportFailure(stream, err, scope.clock.elapsed() - wellAt);
        await scope.sleep(backoffMs({ baseMs: 200, maxMs: 3000 }, ++failures));
      }
    }
  });
  return access;
}

/** With storage off, a group or volume that is meant for the node says why nothing happens. */
export function declineStorage(context: AgentContext): NodeVolumes & VolumeData {
  const why = "the node's agent runs with --storage off";
  const wakeup = new Wakeup(context.scope);
  const stream = new StorageStream(context, () => wakeup.wake());
  stream.reportHealth(undefined);
  context.scope.spawn("storage", async () => {
    for (;;) {
      await wakeup.pause();
      stream.reportUnknown("StorageOff", why);
    }
  });
  const refuse = (): Promise<never> => Promise.reject(new VolumeError("Unusable", why));
  return {
    hold: refuse,
    describe: refuse,
    cut: refuse,
    borrow: refuse,
    fill: refuse,
    fence: refuse,
    unfence: refuse,
    whenClosed: refuse,
    isFenced: () => false,
    troubleOf: () => why,
    idOfDevice: async () => undefined,
    mayTrim: () => false,
  };
}

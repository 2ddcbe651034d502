import { finding } from "../../api/conditions.ts";
import { storageConditions } from "../../api/storage-names.ts";
import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import { volumeKind } from "../../proto/storage-messages.ts";
import type { AgentContext } from "../context.ts";
import { type NodeVolumes, VolumeError } from "../node-volumes.ts";
import { ProgramError, Programs } from "../programs.ts";
import { HubSide } from "./hub-side.ts";
import { Lender } from "./lender.ts";
import { environmentBesideHost } from "./lvm/beside-host.ts";
import { Lvm } from "./lvm/lvm.ts";
import type { StorageOptions } from "./options.ts";
import { Rounds } from "./rounds.ts";
import { startDiskWipes } from "./wipe/disk-wipes.ts";

/** How often the change signal is read. A loss shows within this and one scan. */
const tickMs = 1500;
/** A shorter failure is not worth a status write for every volume. */
const unknownAfterMs = 3000;

/** Ends only by throwing. `onRound` is told of each round that ended well. */
async function keepUp({ clock }: Scope, rounds: Rounds, wakeup: Wakeup, onRound: () => void): Promise<never> {
  let tickAt = clock.elapsed() + tickMs;
  for (let wrote = await rounds.run(); ; ) {
    onRound();
    if (wrote || (await wakeup.pause(Math.max(0, tickAt - clock.elapsed())))) {
      wrote = await rounds.run();
    } else {
      wrote = await rounds.tick();
      tickAt = clock.elapsed() + tickMs;
    }
  }
}

function reportFailure(hub: HubSide, error: unknown, failingForMs: number): void {
  const noLvm = error instanceof ProgramError && error.reason === "NotFound";
  if (!noLvm && failingForMs < unknownAfterMs) return;
  const [reason, message] = noLvm
    ? ["LVMNotFound", `${error.message}; install LVM on the node, or run its agent with --storage off`]
    : ["ScanFailed", `the state of the node's storage is unknown: ${messageOf(error)}`];
  hub.reportHealth(finding(storageConditions.storageReady, false, reason, message));
  hub.reportUnknown(reason, message);
}

/** Makes the node's groups, volumes and snapshots match the hub's, and reports them and the node's disks. */
export function startStorage(context: AgentContext, options: StorageOptions): NodeVolumes {
  const scope = context.scope.child();
  const wakeup = new Wakeup(scope);
  const hub = new HubSide(context, () => wakeup.wake());
  const env = environmentBesideHost(options.storageEnv, options.hostRoot);
  const programs = new Programs(scope, env, options.lvmTimeoutMs ?? 60_000);
  const parts = { programs, hub, wake: () => wakeup.wake() };
  const lender = new Lender((id) => context.link.mirror(volumeKind).items.get(id)?.volume?.cleanup === "");
  // Or a call that waits for the first round would keep the agent from ending.
  scope.defer(() => lender.note(undefined, "the agent is stopping"));
  startDiskWipes({ ...context, scope }, programs, (task) => lender.betweenRounds(task));

  scope.spawn("storage", async () => {
    let rounds: Rounds | undefined;
    let failures = 0;
    let wellAt = scope.clock.elapsed();
    let logged = "";
    const onRound = (): void => {
      [failures, wellAt, logged] = [0, scope.clock.elapsed(), ""];
      lender.note(rounds);
    };
    for (;;) {
      try {
        rounds ??= new Rounds(
          scope,
          { ...parts, lvm: await Lvm.open(programs, options.hostRoot) },
          { ...options, nodeName: context.nodeName },
        );
        await keepUp(scope, rounds, wakeup, onRound);
      } catch (err) {
        scope.signal.throwIfAborted();
        if (messageOf(err) !== logged) scope.log.error({ err }, "cannot read the node's storage");
        logged = messageOf(err);
        lender.note(rounds, logged);
        reportFailure(hub, err, scope.clock.elapsed() - wellAt);
        await scope.sleep(backoffMs({ baseMs: 200, maxMs: 3000 }, ++failures));
      }
    }
  });
  return lender;
}

/** With storage off, a group or volume that is meant for the node says why nothing happens. */
export function declineStorage(context: AgentContext): NodeVolumes {
  const why = "the node's agent runs with --storage off";
  const wakeup = new Wakeup(context.scope);
  const hub = new HubSide(context, () => wakeup.wake());
  hub.reportHealth(undefined);
  context.scope.spawn("storage", async () => {
    for (;;) {
      await wakeup.pause();
      hub.reportUnknown("StorageOff", why);
    }
  });
  return {
    hold: () => Promise.reject(new VolumeError("Unusable", why)),
    troubleOf: () => why,
    idOfDevice: async () => undefined,
    mayTrim: () => false,
  };
}

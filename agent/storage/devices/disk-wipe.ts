import { deviceConditions } from "../../../api/reasons/storage.ts";
import { messageOf } from "../../../kube/log.ts";
import { Wakeup } from "../../../kube/wakeup.ts";
import { type Desired, diskWipeKind } from "../../../proto/stream.ts";
import type { AgentContext } from "../../context.ts";
import type { Programs } from "../../programs.ts";
import type { LockedLvm } from "../reconciler.ts";
import { hasPartitions } from "./probe.ts";
import { eraseEnds } from "./raw.ts";

type WithLock = <T>(task: (lvm: LockedLvm) => Promise<T>) => Promise<T>;

/** wipefs reaches the signatures that lie deep in a disk, and like the rest refuses a device that is in use. */
async function erase(programs: Programs, path: string): Promise<void> {
  await programs.run("wipefs", ["--all", "--", path], { writes: true });
  await eraseEnds(path);
  // The kernel keeps those that were in no table.
  if (await hasPartitions(path)) await programs.run("partx", ["--delete", "--", path], { writes: true });
}

async function wipe(
  programs: Programs,
  { name, revision }: Desired<typeof diskWipeKind>,
  withLock: WithLock,
): Promise<void> {
  const look = async (lvm: LockedLvm) => (await lvm.reread()).devices?.find((device) => device.name === name);
  await withLock(async (lvm) => {
    const device = await look(lvm);
    if (!device) throw new Error("the node does not have the device");
    const { path, contents } = device.status;
    if (contents === "" || !revision.startsWith(`${contents}:`))
      throw new Error(`${path} has changed since it was shown; now ${device.consumable.message}`);
    await erase(programs, path);
  });
  const after = await withLock(look);
  if (after?.status.contents !== "") throw new Error(`after the wipe, ${after?.consumable.message ?? "it is gone"}`);
}

/** Does what `nodeward disk wipe` asks. Each request is tried once: a disk that is in use now must not be wiped later. */
export function startDiskWipes({ scope, link }: AgentContext, programs: Programs, withLock: WithLock): void {
  const [requests, answers] = [link.mirror(diskWipeKind), link.reporter(diskWipeKind)];
  const wakeup = new Wakeup(scope);
  scope.defer(requests.onChange(() => wakeup.wake()));
  answers.markComplete();

  async function answer(request: Desired<typeof diskWipeKind>): Promise<void> {
    const { name, uid, revision } = request;
    scope.log.info({ name }, "wiping disk");
    const outcome = await wipe(programs, request, withLock).then(
      () => deviceConditions.wiped.make(true, "Wiped", "its signatures and both of its ends were erased"),
      (error: unknown) => deviceConditions.wiped.make(false, "WipeFailed", messageOf(error)),
    );
    scope.signal.throwIfAborted();
    answers.set(name, { uid, revision, conditions: [outcome] });
  }

  scope.spawn("disk wipes", async () => {
    for (;;) {
      await wakeup.pause();
      for (const name of answers.names()) if (!requests.items.has(name)) answers.delete(name);
      for (const request of requests.items.values()) {
        if (answers.get(request.name)?.revision !== request.revision) await answer(request);
      }
    }
  });
}

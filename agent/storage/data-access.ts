import { randomBytes } from "node:crypto";
import { delay } from "../../kube/clock.ts";
import type { Scope } from "../../kube/scope.ts";
import { VolumeError, type VolumeName } from "../node-volumes.ts";
import type { Programs } from "../programs.ts";
import type { FillTarget, LentDevice, TemporarySnapshot, VolumeData, VolumeFacts } from "../volume-data.ts";
import { cutAtOneInstant } from "./devices/instant.ts";
import { flush, isOpen, mountPointsOf, unmountAll } from "./devices/mapper.ts";
import { fillTarget, findByUuid, type Lending, lentDevice, temporarySnapshot } from "./lent-devices.ts";
import type { Loans } from "./loans.ts";
import { remove, setActive } from "./lvm/commands.ts";
import { type Located, type LvmState, poolOf } from "./lvm/state.ts";
import { isFenceId, tagOf } from "./lvm/tags.ts";
import { planCuts } from "./plan/temporary-plan.ts";
import type { LockedLvm } from "./reconciler.ts";
import { deviceOf, find, locate, obstacleTo, record, VolumeAccess } from "./volume-access.ts";

interface DataParts {
  scope: Scope;
  /** The reconciler's, for what is done under its lock. */
  programs: Programs;
  /** For what takes long. */
  newPrograms(): Programs;
  loans: Loans;
}

const pollMs = 200;
/** udev opens a device for a moment after each change. */
const udevPolls = 25;

function snapshotIn({ groups }: LvmState, origin: Located, name: string): Located {
  const group = groups.find(({ uuid }) => uuid === origin.group.uuid);
  const volume = group?.volumes.find((each) => each.name === name && each.origin === origin.volume.name);
  if (group && volume) return { group, volume };
  throw new Error(`LVM does not show the snapshot that it made of ${origin.volume.name}`);
}

function incomplete(found: Located): Located {
  const { name } = found.volume;
  const state = tagOf(found.volume, "incomplete");
  if (state === undefined) throw new VolumeError("Complete", `volume ${name} holds its data already`);
  if (tagOf(found.volume, "unfinished")) throw new VolumeError("NotFound", `volume ${name} is still being made`);
  const obstacle = state === "fill" ? obstacleTo(found) : `volume ${name} is to be a copy of another on its node`;
  if (obstacle) throw new VolumeError("Unusable", obstacle);
  return found;
}

/** The way to the volumes for backups and moves. The reconciler's lock is held for LVM's commands, never for their data. */
export class DataAccess extends VolumeAccess implements VolumeData {
  readonly #parts: DataParts;

  constructor(parts: DataParts, hasNoCleanup: (id: string) => boolean) {
    super(hasNoCleanup);
    this.#parts = parts;
  }

  describe(name: VolumeName): Promise<VolumeFacts> {
    return this.withLock(async (lvm) => {
      const { volume } = find(await lvm.reread(), name);
      return {
        uuid: volume.uuid,
        sizeBytes: volume.sizeBytes,
        isThin: volume.type === "thin",
        content: tagOf(volume, "content"),
        check: tagOf(volume, "check"),
        isComplete: tagOf(volume, "incomplete") === undefined,
        fence: tagOf(volume, "fence"),
        isOpen: volume.open || lvm.isHeld(volume.uuid),
      };
    });
  }

  async cut(scope: Scope, names: readonly VolumeName[]): Promise<TemporarySnapshot[]> {
    if (new Set(names.map(({ id }) => id)).size < names.length)
      throw new VolumeError("Unusable", "a volume is named twice in one cut");
    const origins = await this.withLock(async (lvm) => {
      const found: Located[] = [];
      for (const name of names) found.push(await this.#activate(lvm, (scan) => locate(scan, name)));
      return found;
    });
    // Writes wait while a cut flushes the cache, so most of it is flushed beforehand.
    await scope.until(Promise.all(origins.filter(({ volume }) => volume.active).map((origin) => this.#flush(origin))));
    return this.withLock((lvm) => this.#cut(lvm, scope, names));
  }

  borrow(scope: Scope, name: VolumeName): Promise<LentDevice> {
    return this.withLock(async (lvm) => {
      const found = await this.#activate(lvm, (scan) => locate(scan, name));
      return lentDevice(this.#lendItself(scope, found, name.id));
    });
  }

  async fill(scope: Scope, name: VolumeName): Promise<FillTarget> {
    const lending = await this.withLock(async (lvm) => {
      const found = await this.#activate(lvm, (scan) => incomplete(find(scan, name)));
      const { uuid } = found.volume;
      if (this.#parts.loans.uuids.has(uuid)) throw new VolumeError("Unusable", `volume ${name.id} is being filled`);
      // Once it is finished, a mount of it may be a pod's.
      return this.#lend(scope, found, { id: name.id, uuid }, (programs) => this.#unmountIfIncomplete(programs, found));
    });
    try {
      await lending.loan.use(() => this.#awaitLastFiller(lending));
      return fillTarget(lending);
    } catch (error) {
      await lending.loan.release();
      throw error;
    }
  }

  fence(name: VolumeName, by: string): Promise<void> {
    return this.withLock(async (lvm) => {
      if (!isFenceId(by)) throw new VolumeError("Unusable", `${JSON.stringify(by.slice(0, 64))} cannot name a fence`);
      const present = tagOf(find(await lvm.read(), name).volume, "fence") ?? by;
      if (present !== by) throw new VolumeError("Unusable", `volume ${name.id} is fenced already, by ${present}`);
      await record(lvm, name, { fence: by });
    });
  }

  unfence(name: VolumeName, by: string): Promise<void> {
    return this.withLock(async (lvm) => {
      if (tagOf(find(await lvm.read(), name).volume, "fence") === by) await record(lvm, name, { fence: undefined });
    });
  }

  async whenClosed(name: VolumeName, signal: AbortSignal): Promise<void> {
    const { scope, programs } = this.#parts;
    for (; ; await delay(scope.clock, pollMs, signal)) {
      const closed = await this.withLock(async (lvm) => {
        const { volume } = find(await lvm.read(), name);
        if (tagOf(volume, "fence") === undefined) throw new VolumeError("Unusable", `volume ${name.id} is not fenced`);
        return lvm.isHeld(volume.uuid) || (await isOpen(programs, volume)) ? undefined : volume;
      });
      if (closed?.active) await this.#parts.newPrograms().run("sync", ["--", closed.devicePath]);
      if (closed) return;
    }
  }

  /** The volume stays inactive on a node without device-mapper. */
  async #activate(lvm: LockedLvm, pick: (scan: Parameters<typeof find>[0]) => Located): Promise<Located> {
    const scan = await lvm.read();
    const before = pick(scan);
    if (!scan.canActivate) return before;
    const found = before.volume.active ? before : pick(await lvm.write(setActive(before.group, [before.volume], true)));
    await deviceOf(found);
    return found;
  }

  async #flush(origin: Located): Promise<void> {
    // The cut has all that was synced in any case, and the volume may have been unmounted since.
    await flush(this.#parts.newPrograms(), origin.volume).catch((err: unknown) =>
      this.#parts.scope.log.warn({ err }, "cannot flush a volume before its cut"),
    );
  }

  /** Whatever a failure leaves has the temporary tag and no loan, so the next pass sweeps it. */
  async #cut(lvm: LockedLvm, scope: Scope, names: readonly VolumeName[]): Promise<TemporarySnapshot[]> {
    scope.signal.throwIfAborted();
    const before = await lvm.read();
    const origins = names.map((name) => ({ ...locate(before, name), id: name.id }));
    let cutAt = new Date(scope.clock.now());
    // Without device-mapper nothing can write to a volume, so it is its own snapshot.
    if (!before.canActivate)
      return origins.map((each) => temporarySnapshot(this.#lendItself(scope, each, each.id), each, cutAt));
    const stem = `cut_${randomBytes(4).toString("hex")}`;
    const nameOf = (at: number): string => `${stem}_${at}`;
    let scan = await lvm.write(...planCuts(origins, nameOf));
    if (origins.length > 1) {
      const made = origins.map((origin, at) => ({ ...snapshotIn(scan, origin, nameOf(at)), origin: origin.volume }));
      const cuts = made.map(({ group, volume, origin }) => ({ origin, snapshot: volume, pool: poolOf(group, volume) }));
      cutAt = new Date(scope.clock.now());
      await cutAtOneInstant(this.#parts.programs, cuts);
      const inactive = made.filter(({ volume }) => !volume.active);
      scan = await lvm.write(...inactive.map(({ group, volume }) => setActive(group, [volume], true)));
    }
    const pairs = origins.map((origin, at) => ({ origin, snapshot: snapshotIn(scan, origin, nameOf(at)) }));
    for (const { snapshot } of pairs) await deviceOf(snapshot);
    return pairs.map(({ origin, snapshot }) => {
      const name = { id: origin.id, uuid: origin.volume.uuid };
      const lending = this.#lend(scope, snapshot, name, (programs) => this.#removeSnapshot(programs, snapshot));
      return temporarySnapshot(lending, origin, cutAt);
    });
  }

  #lend(scope: Scope, found: Located, name: Lending["name"], cleanUp: (programs: Programs) => Promise<void>): Lending {
    const programs = this.#parts.newPrograms();
    const loan = this.#parts.loans.lend(scope, found.volume.uuid, () => cleanUp(programs));
    return { ...found, name, loan, programs, access: this, mapped: found.volume.active };
  }

  #lendItself(scope: Scope, found: Located, id: string): Lending {
    return this.#lend(scope, found, { id, uuid: found.volume.uuid }, async () => {});
  }

  async #removeSnapshot(programs: Programs, snapshot: Located): Promise<void> {
    await unmountAll(programs, snapshot);
    // The command selects it by its UUID, so no read need come first.
    await this.withLock((lvm) => lvm.write(remove(snapshot.group, snapshot.volume)));
  }

  async #unmountIfIncomplete(programs: Programs, target: Located): Promise<void> {
    // Listed first: while the tag is there, no mount that was made before can be a pod's.
    if ((await mountPointsOf(target)).length === 0) return;
    const found = findByUuid(await this.withLock((lvm) => lvm.read()), target.volume.uuid);
    if (found && tagOf(found.volume, "incomplete")) await unmountAll(programs, target);
  }

  /** A program that a killed agent started may still be writing. */
  async #awaitLastFiller({ programs, group, volume, loan }: Lending): Promise<void> {
    await unmountAll(programs, { group, volume });
    for (let polls = 0; await isOpen(programs, volume); polls++) {
      if (polls === udevPolls)
        throw new VolumeError("Unusable", `something on the node has volume ${volume.name} open`);
      await delay(this.#parts.scope.clock, pollMs, loan.signal);
    }
  }
}

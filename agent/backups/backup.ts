// One backup item: cut its volumes, and send them one after another.

import { mkdir, open } from "node:fs/promises";
import { text } from "node:stream/consumers";
import { isLuks } from "../../api/encryption.ts";
import { limits } from "../../api/limits.ts";
import type { Scope } from "../../kube/scope.ts";
import { contentTag, deviceFile, filesFolder, snapshotHost, volumeBytesTag } from "../../proto/backup.ts";
import type { BackupSpec, BackupSpecVolume, BackupStatus, BackupStatusVolume } from "../../proto/generated/agent.ts";
import type { Desired } from "../../proto/stream.ts";
import type { Bandwidth } from "../bandwidth.ts";
import { isZero } from "../direct-io.ts";
import { type FsType, VolumeError } from "../node-volumes.ts";
import type { TemporarySnapshot } from "../volume-data.ts";
import { readDevice } from "./device.ts";
import { asJobError, causeOf, JobError, progressOf, Tracker } from "./job-error.ts";
import { describeErrors, eachMessage, type Message, type Outcome, restic, runConfined } from "./restic.ts";
import { type Access, type JobNode, openSession, openStore, type Session, within } from "./session.ts";

type Content = FsType | "block" | "luks" | "blank";

/** What restic has of a snapshot in the store. */
interface Stored {
  id: string;
  time: string;
  tags?: string[];
  summary?: Message;
}

interface Findings extends Pick<TemporarySnapshot, "content" | "history"> {
  signatures: readonly string[];
  head: Buffer;
}

export interface BackupJob {
  item: Pick<Desired, "kind" | "name">;
  spec: BackupSpec;
  bandwidth: Bandwidth;
  report(status: BackupStatus): void;
}

/** A prune may hold a repository for this many times as long as a store may be silent. */
const lockPatience = 6;
const headBytes = 4096;

/**
 * What a Filesystem volume holds that has no filesystem on record, as when no pod has used it yet. Whatever is neither
 * a filesystem of ours nor seen to be blank is sent byte for byte.
 */
export function planContent({ content, history, signatures, head }: Findings): Content {
  if (content === "formatting") return "blank";
  if (content !== undefined) return isLuks(content) ? "luks" : "block";
  const found = [...new Set(signatures)].join();
  if (found === "crypto_LUKS") return "luks";
  if (found === "ext4" || found === "xfs") return found;
  return found === "" && isUntouched({ history, head }) ? "blank" : "block";
}

function isUntouched({ history, head }: Pick<Findings, "history" | "head">): boolean {
  return history !== "written" && head.length === headBytes && isZero(head);
}

async function contentOf({ runner }: JobNode, snapshot: TemporarySnapshot): Promise<Content> {
  const { content, history, devicePath, extents } = snapshot;
  if (content === "ext4" || content === "xfs") return content;
  const probe = ["--no-act", "--noheadings", "--output=TYPE", "--", devicePath];
  const signatures = extents ? [] : (await runner.run("wipefs", probe)).split(/\s+/).filter(Boolean);
  const reader = readDevice(snapshot);
  const { value: start = Buffer.alloc(0) } = await reader.next();
  await reader.return(undefined);
  return planContent({ content, history, signatures, head: start.subarray(0, headBytes) });
}

function timeOf(date: Date): string {
  return date.toISOString().replace(/\.\d+Z$/, "Z");
}

function succeeded({ id, tags = [], summary = {} }: Omit<Stored, "time">): Partial<BackupStatusVolume> {
  const tag = (key: string): string | undefined => tags.find((each) => each.startsWith(`${key}=`))?.split("=")[1];
  const sizeBytes = summary.total_bytes_processed ?? 0;
  return {
    progress: progressOf("Succeeded", undefined, sizeBytes, sizeBytes),
    snapshotId: id,
    content: tag(contentTag) as Content,
    volumeBytes: tag(volumeBytesTag) ?? "0",
    addedBytes: String(summary.data_added_packed ?? 0),
  };
}

/** Exit code 3 says that a snapshot was made although some files could not be read. */
export function assertSent(outcome: Outcome, summary: Message, deviceBytes: number | undefined): string {
  if (outcome.errorCount > 0) throw new JobError("Unreadable", `cannot read ${describeErrors(outcome)}`);
  if (outcome.code === 3) throw new JobError("Unreadable", `restic: ${outcome.complaint}`);
  if (outcome.code !== 0 || !summary.snapshot_id) throw new JobError("ResticFailed", `restic: ${outcome.complaint}`);
  const readBytes = summary.total_bytes_processed ?? 0;
  if (deviceBytes !== undefined && readBytes !== deviceBytes)
    throw new JobError("Unreadable", `the device ended after ${readBytes} of its ${deviceBytes} bytes`);
  return summary.snapshot_id;
}

export class Backup {
  readonly #node: JobNode;
  readonly #job: BackupJob;
  readonly #status: BackupStatus;
  #mayHaveLocks: boolean;
  readonly #wasInherited: boolean;

  /** An item is inherited if an earlier agent may have begun it. */
  constructor(node: JobNode, job: BackupJob, wasInherited: boolean) {
    this.#node = node;
    this.#job = job;
    this.#wasInherited = wasInherited;
    this.#mayHaveLocks = wasInherited;
    const nothing = { snapshotId: "", content: "", volumeBytes: "0", addedBytes: "0" } as const;
    const volumes = job.spec.volumes.map(({ name }) => ({ name, progress: progressOf("Running"), ...nothing }));
    this.#status = { volumes, cutAt: "" };
  }

  /** Returns once each volume has Succeeded or Failed, and throws only when the scope ends. */
  async run(scope: Scope): Promise<void> {
    const onQueued = (why: string): void => this.#noteAll("Waiting", new JobError("Queued", why));
    await this.#node.slots.run(scope, { kind: "backup", repositories: this.#repositories }, onQueued, async () => {
      this.#noteAll("Running");
      try {
        await within(scope, (inner) => this.#cutAndSend(inner));
      } catch (error) {
        scope.signal.throwIfAborted();
        this.#noteAll("Failed", asJobError(error));
      }
      await this.#tryToUnlock(scope);
    });
  }

  /** For after the run has ended or been stopped. */
  async cleanUp(scope: Scope): Promise<void> {
    if (!this.#mayHaveLocks) return;
    const ticket = { repositories: this.#repositories };
    await this.#node.slots.run(scope, ticket, ignore, () => this.#tryToUnlock(scope));
  }

  get #repositories(): string[] {
    return this.#job.spec.volumes.map(({ repository }) => repository?.id ?? "");
  }

  #note(at: number, change: Partial<BackupStatusVolume>): void {
    Object.assign(this.#status.volumes[at] ?? {}, change);
    this.#job.report(structuredClone(this.#status));
  }

  #noteAll(phase: "Waiting" | "Running" | "Failed", why?: JobError): void {
    for (const volume of this.#status.volumes) volume.progress = progressOf(phase, why);
    this.#job.report(structuredClone(this.#status));
  }

  #accessTo({ repository }: BackupSpecVolume, onTrouble: Access["onTrouble"]): Access {
    return { item: this.#job.item, repository, onTrouble };
  }

  async #unlock(scope: Scope, node: JobNode, onTrouble: Access["onTrouble"]): Promise<void> {
    for (const volume of this.#job.spec.volumes) {
      const access = this.#accessTo(volume, onTrouble);
      await within(scope, (inner) => openStore(inner, node, access).removeLocksOf(node.lockOwner()));
    }
    this.#mayHaveLocks = false;
  }

  /** It does not wait long for a store that is away, since the next backup begins with the same. */
  async #tryToUnlock(scope: Scope): Promise<void> {
    if (!this.#mayHaveLocks) return;
    await this.#unlock(scope, { ...this.#node, patienceMs: this.#node.patienceMs / 5 }, ignore).catch((err) => {
      scope.signal.throwIfAborted();
      scope.log.warn({ err }, "cannot remove the backup's locks");
    });
  }

  async #cutAndSend(scope: Scope): Promise<void> {
    const onTrouble = (trouble?: JobError): void => this.#noteAll("Running", trouble);
    // First, which also spares the volumes a cut while the store cannot be reached.
    await this.#unlock(scope, this.#node, onTrouble);
    if (this.#wasInherited && (await this.#takeFinished(scope, onTrouble))) return;
    const snapshots = await this.#cut(scope);
    this.#status.cutAt = timeOf(snapshots[0]?.cutAt ?? new Date(scope.clock.now()));
    this.#noteAll("Waiting", new JobError("Queued", "it is cut, and waits for the volumes before it to be sent"));
    for (const [at, snapshot] of snapshots.entries()) {
      const tracker = new Tracker((progress) => this.#note(at, { progress }));
      const volume = this.#job.spec.volumes[at] as BackupSpecVolume;
      try {
        this.#note(at, await within(scope, (inner) => this.#send(inner, volume, snapshot, tracker)));
      } catch (error) {
        scope.signal.throwIfAborted();
        this.#note(at, { progress: tracker.progress("Failed", asJobError(error)) });
      }
    }
  }

  /** LVM may have no answer yet, as after a boot. */
  async #cut(scope: Scope): Promise<TemporarySnapshot[]> {
    const names = this.#job.spec.volumes.map(({ name, uuid }) => ({ id: name, uuid: uuid || undefined }));
    for (const until = scope.clock.elapsed() + this.#node.patienceMs; ; await scope.sleep(3000)) {
      try {
        return await this.#node.volumes.cut(scope, names);
      } catch (error) {
        if (!(error instanceof VolumeError) || error.reason !== "Unknown" || scope.clock.elapsed() > until) throw error;
        this.#noteAll("Waiting", asJobError(error));
      }
    }
  }

  /** An agent may have been killed between its last snapshot and its report. */
  async #takeFinished(scope: Scope, onTrouble: Access["onTrouble"]): Promise<boolean> {
    const found: Stored[][] = [];
    for (const volume of this.#job.spec.volumes) {
      if (volume.tags.length === 0) return false;
      const access = this.#accessTo(volume, onTrouble);
      const stored = await within(scope, async (inner) =>
        listTagged(await openSession(inner, this.#node, access, this.#job.bandwidth), volume.tags),
      );
      if (stored.length === 0) return false;
      found.push(stored);
    }
    const time = found[0]?.at(-1)?.time ?? "";
    const taken = found.flatMap((stored) => stored.findLast((each) => each.time === time) ?? []);
    if (taken.length === 0 || taken.length < found.length) return false;
    this.#status.cutAt = timeOf(new Date(time));
    for (const [at, stored] of taken.entries()) this.#note(at, succeeded(stored));
    return true;
  }

  async #send(
    scope: Scope,
    volume: BackupSpecVolume,
    snapshot: TemporarySnapshot,
    tracker: Tracker,
  ): Promise<Partial<BackupStatusVolume>> {
    try {
      tracker.count(0, 0);
      if (snapshot.sizeBytes > limits.copiedVolumeBytes)
        throw new JobError("TooLarge", `volume ${volume.name} is larger than 64 TiB, the limit of a backup`);
      const access = this.#accessTo(volume, (trouble) => tracker.trouble(trouble));
      const session = await openSession(scope, this.#node, access, this.#job.bandwidth);
      session.setting.signals.push(snapshot.signal);
      const content = volume.block ? "block" : await contentOf(this.#node, snapshot);
      const isDevice = content === "block" || content === "luks";
      if (content === "blank") await mkdir(session.mountPoint);
      else if (!isDevice) await snapshot.mount(session.mountPoint, content);
      const tags = [...volume.tags, `${contentTag}=${content}`, `${volumeBytesTag}=${snapshot.sizeBytes}`];
      const sending = {
        session,
        tags,
        tracker,
        reread: volume.reread,
        device: isDevice ? snapshot : undefined,
      };
      this.#mayHaveLocks = true;
      const { id, summary } = await this.#whenUnlocked(scope, tracker, () => sendOnce(sending, this.#status.cutAt));
      await snapshot.assertWhole();
      await session.server.commit(id);
      // The next volume may take hours, and this repository's lock would go stale meanwhile.
      await session.store.removeLocksOf(this.#node.lockOwner()).catch(ignore);
      return succeeded({ id, tags, summary });
    } catch (error) {
      throw scope.signal.aborted ? error : await causeOf(error, snapshot);
    } finally {
      await snapshot.release();
    }
  }

  async #whenUnlocked<T>(scope: Scope, tracker: Tracker, attempt: () => Promise<T>): Promise<T> {
    const { patienceMs } = this.#node;
    for (const until = scope.clock.elapsed() + lockPatience * patienceMs; ; await scope.sleep(patienceMs / 30)) {
      try {
        return await attempt();
      } catch (error) {
        const isLocked = error instanceof JobError && error.reason === "RepositoryLocked";
        if (!isLocked || scope.clock.elapsed() > until) throw error;
        tracker.trouble(error);
      }
    }
  }
}

function ignore(): void {}

/** Oldest first. */
async function listTagged({ setting }: Session, tags: readonly string[]): Promise<Stored[]> {
  let listing = "";
  const command = restic("snapshots", "--no-lock", `--tag=${tags.join(",")}`);
  const { code, complaint } = await runConfined(setting, command, async (output) => {
    listing = await text(output);
  });
  if (code !== 0) throw new JobError("ResticFailed", `restic: ${complaint}`);
  return JSON.parse(listing) ?? [];
}

interface Sending {
  session: Session;
  tags: readonly string[];
  tracker: Tracker;
  reread: boolean;
  /** Without it, the files at the session's mount point are sent. */
  device: TemporarySnapshot | undefined;
}

/** restic reads a device itself, as its standard input, so none of it passes through the agent before it is packed. */
async function sendOnce(sending: Sending, cutAt: string): Promise<Omit<Stored, "time">> {
  const { session, tags, tracker, reread, device } = sending;
  const command = restic(
    "backup",
    `--host=${snapshotHost}`,
    `--time=${cutAt.replace("T", " ").replace("Z", "")}`,
    ...tags.map((tag) => `--tag=${tag}`),
    ...(reread ? ["--force"] : []),
    ...(device ? ["--stdin", `--stdin-filename=${deviceFile}`] : [filesFolder]),
  );
  const deviceBytes = device && Number(device.sizeBytes);
  let summary: Message = {};
  const take = (message: Message): void => {
    if (message.message_type === "summary") summary = message;
    if (message.message_type === "status")
      tracker.count(message.bytes_done ?? 0, deviceBytes ?? message.total_bytes ?? 0);
  };
  const input = device && !device.extents ? await open(device.devicePath) : undefined;
  try {
    const stdin = input?.fd ?? (device && readDevice(device));
    const outcome = await runConfined(session.setting, command, (output) => eachMessage(output, take), stdin);
    return { id: assertSent(outcome, summary, deviceBytes), summary };
  } finally {
    await input?.close();
  }
}

// One restore item: fill an incomplete volume from a snapshot, and finish it only once all is there.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { isContent } from "../../api/backup-names.ts";
import { limits } from "../../api/limits.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { type Backoff, backoffMs } from "../../kube/clock.ts";
import type { Scope } from "../../kube/scope.ts";
import { deviceFile, type JobReason } from "../../proto/backup.ts";
import type { RestoreSpec, RestoreStatus } from "../../proto/generated/agent.ts";
import type { Desired } from "../../proto/stream.ts";
import type { Bandwidth } from "../bandwidth.ts";
import { Device } from "../direct-io.ts";
import { type FsType, VolumeError } from "../node-volumes.ts";
import type { FillTarget } from "../volume-data.ts";
import { writeDevice } from "./device.ts";
import { asJobError, causeOf, type Damage, JobError, progressOf, Tracker } from "./job-error.ts";
import { describeErrors, eachMessage, type Message, maxErrors, type Outcome, restic, runConfined } from "./restic.ts";
import { type JobNode, openSession, type Session, within } from "./session.ts";

export interface RestoreJob {
  /** It is named as the volume. */
  item: Pick<Desired, "kind" | "name">;
  spec: RestoreSpec;
  bandwidth: Bandwidth;
  report(status: RestoreStatus): void;
}

interface Filling {
  scope: Scope;
  runner: JobNode["runner"];
  spec: RestoreSpec;
  session: Session;
  target: FillTarget;
  tracker: Tracker;
}

const noDamage: Damage = { errors: [], errorCount: 0 };
/** Trying again would end the same way. A claim waits out anything else, as a person may mend it. */
const finalReasons: JobReason[] = ["Damaged", "NoSpace", "TooLarge"];
/** How restic words a fatal error that lies in the stored data. */
const storedDataIsBad =
  /does not exist|not found in|no matching ID|verification failed|decrypting|invalid data returned|wrong data returned|hash does not match|decompressing|too short|circuit breaker open|\(416\)|unknown blob/i;
const countEveryMs = 2000;
/** They must fit on a command line. */
const maxLeftOut = 5000;
/** Of a salvage that was complete when the agent started. */
const forgottenDamage: Damage = { errors: ["unknown: the agent restarted before it had reported"], errorCount: 1 };

function assertRestorable({ snapshotId, content, volumeBytes }: RestoreSpec, sizeBytes: bigint): void {
  if (!/^[0-9a-f]{64}$/.test(snapshotId) || !isContent(content))
    throw new JobError("Damaged", "the backup names no snapshot, or a content that this agent does not know");
  if (BigInt(volumeBytes) > limits.copiedVolumeBytes)
    throw new JobError("TooLarge", "the backup is past the limit of 64 TiB");
  if ((content !== "block" && content !== "luks") || BigInt(volumeBytes) <= sizeBytes) return;
  const [needed, given] = [BigInt(volumeBytes), sizeBytes].map(formatQuantity);
  throw new JobError("NoSpace", `the backup is of a device of ${needed}, and the volume has only ${given}`);
}

/** Gives what could not be read, which is nothing unless a salvage ran to its end. */
function damageOf(outcome: Outcome, isSalvaged: boolean, where: string = ""): Damage {
  const { code, complaint, errorCount, volumeError } = outcome;
  if (volumeError?.endsWith("no space left on device"))
    throw new JobError("NoSpace", `the files do not fit into the volume: ${volumeError}`);
  if (volumeError) throw new JobError("VolumeUnavailable", `cannot write ${volumeError}`);
  if (isSalvaged) return outcome;
  if (errorCount > 0) throw new JobError("Damaged", `the backup is damaged in ${describeErrors(outcome)}`, outcome);
  if (code === 0) return noDamage;
  if (storedDataIsBad.test(complaint)) throw new JobError("Damaged", `the backup is damaged${where}: ${complaint}`);
  throw new JobError("ResticFailed", `restic: ${complaint}`);
}

/** The snapshot's one folder lands on the mount point, and so the root gets its owner and mode too. */
async function unpack(
  { spec, session, tracker }: Filling,
  leftOut: string[],
): Promise<Outcome & { hasEnded: boolean }> {
  let hasEnded = false;
  const take = ({ message_type: type, bytes_restored = 0, total_bytes = 0 }: Message): void => {
    hasEnded ||= type === "summary";
    if (type === "status" || type === "summary") tracker.count(bytes_restored, total_bytes);
  };
  const command = restic(
    "restore",
    "--no-lock",
    "--sparse",
    `--target=${session.setting.directory}`,
    ...leftOut.map((path) => `--exclude=${path.replace(/[*?[\\]/g, "\\$&")}`),
    spec.snapshotId,
  );
  const outcome = await runConfined(session.setting, command, (output) => eachMessage(output, take));
  return { ...outcome, hasEnded };
}

/** The files with a blob that a repair has struck from the index. At one of those restic restores nothing at all. */
async function filesWithLostBlobs({ spec, session }: Filling): Promise<string[]> {
  const paths: string[] = [];
  const command = ["restic", "repair", "snapshots", "--dry-run", "--no-lock", spec.snapshotId];
  await runConfined(session.setting, command, async (output) => {
    for await (const line of createInterface({ input: output })) {
      // Go's quoting is JSON's, but for a few escapes of bytes that are not text.
      const quoted = /^\s*file ("(?:[^"\\]|\\["\\bfnrtu])*"): removed missing content$/.exec(line)?.[1];
      if (quoted && paths.length < maxLeftOut) paths.push(JSON.parse(quoted));
    }
  });
  return paths;
}

async function restoreFiles(filling: Filling, fsType: FsType): Promise<Damage> {
  const { runner, spec, session, target } = filling;
  await target.makeFilesystem(session.mountPoint, fsType);
  let outcome = await unpack(filling, []);
  if (/unknown blob/i.test(outcome.complaint)) {
    const lost = await filesWithLostBlobs(filling);
    if (spec.salvage) outcome = await unpack(filling, lost);
    const errors = [...lost.map((path) => `${path}: left out, as the store has lost a part of it`), ...outcome.errors];
    outcome = { ...outcome, errors: errors.slice(0, maxErrors), errorCount: lost.length + outcome.errorCount };
  }
  const damage = damageOf(outcome, spec.salvage && outcome.hasEnded && outcome.errorCount > 0);
  // An unmount would not tell of a write that failed on its way to the disk.
  await runner.run("sync", ["--file-system", "--", session.mountPoint], { slow: true });
  await target.finish({ content: fsType });
  return damage;
}

/** The bundle has salvage.js beside this code. */
function salvageCommand(snapshotId: string): string[] {
  const fromSource = import.meta.url.endsWith(".ts");
  const loader = fromSource ? ["--import", createRequire(import.meta.url).resolve("tsx")] : [];
  const entry = fileURLToPath(new URL(fromSource ? "./salvage.ts" : "./salvage.js", import.meta.url));
  return [process.execPath, ...loader, entry, snapshotId];
}

async function restoreDevice(
  { scope, spec, session, target, tracker }: Filling,
  content: "block" | "luks",
): Promise<Damage> {
  await target.blank();
  const { snapshotId, salvage } = spec;
  const command = salvage ? salvageCommand(snapshotId) : restic("dump", "--no-lock", snapshotId, `/${deviceFile}`);
  const totalBytes = Number(spec.volumeBytes);
  let [writtenBytes, countedAt] = [0, scope.clock.elapsed()];
  const onWritten = (bytes: number): void => {
    writtenBytes = bytes;
    if (bytes < totalBytes && scope.clock.elapsed() - countedAt < countEveryMs) return;
    countedAt = scope.clock.elapsed();
    tracker.count(bytes, totalBytes);
  };
  const outcome = await within(scope, async (writing) => {
    const device = await Device.open(writing, target, "write");
    const write = (output: Readable): Promise<void> => writeDevice({ device, thin: target.thin }, output, onWritten);
    return runConfined(session.setting, command, write);
  });
  const damage = damageOf(outcome, salvage && outcome.code === 0, `, and can be read up to byte ${writtenBytes}`);
  if (writtenBytes !== totalBytes)
    throw new JobError("Damaged", `the backup has ${writtenBytes} bytes, and was made of ${totalBytes}`);
  await target.finish({ content, writtenBytes: BigInt(writtenBytes) });
  return damage;
}

async function fillOnce(scope: Scope, node: JobNode, job: RestoreJob, tracker: Tracker): Promise<Damage> {
  const { item, spec, bandwidth } = job;
  const target = await node.volumes.fill(scope, { id: item.name, uuid: spec.uuid || undefined });
  try {
    assertRestorable(spec, target.sizeBytes);
    tracker.count(0, 0);
    const access = { item, repository: spec.repository, onTrouble: (why?: JobError) => tracker.trouble(why) };
    const session = await openSession(scope, node, access, bandwidth);
    session.setting.signals.push(target.signal);
    const filling = { scope, runner: node.runner, spec, session, target, tracker };
    if (spec.content === "block" || spec.content === "luks") return await restoreDevice(filling, spec.content);
    if (spec.content !== "blank") return await restoreFiles(filling, spec.content);
    await target.blank();
    await target.finish({ content: "none" });
    return noDamage;
  } catch (error) {
    throw scope.signal.aborted ? error : await causeOf(error, target);
  } finally {
    await target.release();
  }
}

/** A volume that is being made is there in a moment, and asking for it costs little. */
function backoffAfter(error: unknown): Backoff {
  const isAwaited = error instanceof VolumeError && error.reason === "NotFound";
  return isAwaited ? { baseMs: 100, maxMs: 5000 } : { baseMs: 1000, maxMs: 300_000 };
}

/** Returns once it has Succeeded or Failed, and throws only when the scope ends. */
export async function restore(scope: Scope, node: JobNode, job: RestoreJob): Promise<void> {
  const report = (progress: RestoreStatus["progress"], { errors, errorCount }: Damage = noDamage): void =>
    job.report({ progress, damage: errors, damageCount: errorCount });
  const onQueued = (why: string): void => report(progressOf("Waiting", new JobError("Queued", why)));
  const earlierDamage = job.spec.salvage ? forgottenDamage : noDamage;
  for (let failures = 1; ; failures++) {
    const tracker = new Tracker(report);
    try {
      const attempt = (): Promise<Damage> => within(scope, (inner) => fillOnce(inner, node, job, tracker));
      const damage = await node.slots.run(scope, { kind: "restore", repositories: [] }, onQueued, attempt);
      return report(tracker.progress("Succeeded"), damage);
    } catch (error) {
      scope.signal.throwIfAborted();
      if (error instanceof VolumeError && error.reason === "Complete")
        return report(progressOf("Succeeded"), earlierDamage);
      const why = error instanceof VolumeError ? new JobError("VolumeUnavailable", error.message) : asJobError(error);
      if (finalReasons.includes(why.reason)) return report(tracker.progress("Failed", why), why.damage);
      report(progressOf("Waiting", why));
      await scope.sleep(backoffMs(backoffAfter(error), failures));
    }
  }
}

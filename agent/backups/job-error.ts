import { messageOf } from "../../kube/log.ts";
import type { JobReason } from "../../proto/backup.ts";
import type { JobProgress } from "../../proto/generated/agent.ts";
import { VolumeError } from "../node-volumes.ts";
import type { LentDevice } from "../volume-data.ts";

/** What restic could not read or write: the first of the files, each with the cause, and their number. */
export interface Damage {
  errors: string[];
  errorCount: number;
}

/** Its message goes to the status, so it never holds a password or a signed URL. */
export class JobError extends Error {
  override readonly name = "JobError";
  readonly reason: JobReason;
  readonly damage: Damage | undefined;

  constructor(reason: JobReason, message: string, damage?: Damage) {
    super(message.slice(0, 1000));
    this.reason = reason;
    this.damage = damage;
  }
}

/** The rest of what a job does, beside restic and the store, is done to a volume. */
export function asJobError(error: unknown): JobError {
  if (error instanceof JobError) return error;
  const isFull = error instanceof VolumeError && ["Overflowed", "PoolFull", "NoRoom"].includes(error.reason);
  return new JobError(isFull ? "SnapshotFull" : "VolumeUnavailable", messageOf(error));
}

/** For a failure while a device was in use. If storage has lost the device, that is the cause. */
export async function causeOf(error: unknown, device: LentDevice): Promise<unknown> {
  if (device.signal.reason instanceof VolumeError) return device.signal.reason;
  return device.assertWhole().then(
    () => error,
    (lost: unknown) => (lost instanceof VolumeError && lost.reason !== "Unknown" ? lost : error),
  );
}

export function progressOf(phase: JobProgress["phase"], why?: JobError, doneBytes = 0, totalBytes = 0): JobProgress {
  const [reason, message] = [why?.reason ?? "", why?.message ?? ""];
  return { phase, reason, message, doneBytes: String(doneBytes), totalBytes: String(totalBytes) };
}

/** The progress of a running job, whose counts and whose trouble come from different places. */
export class Tracker {
  readonly #report: (progress: JobProgress) => void;
  #counts: [doneBytes: number, totalBytes: number] = [0, 0];
  #trouble: JobError | undefined;

  constructor(report: (progress: JobProgress) => void) {
    this.#report = report;
  }

  count(doneBytes: number, totalBytes: number): void {
    this.#counts = [doneBytes, totalBytes];
    // restic counts only once it has its lock.
    if (this.#trouble?.reason === "RepositoryLocked") this.#trouble = undefined;
    this.#report(this.progress("Running", this.#trouble));
  }

  /** Undefined says that it has passed. */
  trouble(trouble: JobError | undefined): void {
    this.#trouble = trouble;
    this.#report(this.progress("Running", trouble));
  }

  progress(phase: JobProgress["phase"], why?: JobError): JobProgress {
    return progressOf(phase, why, ...this.#counts);
  }
}

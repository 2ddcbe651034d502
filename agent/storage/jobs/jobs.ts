/**
 * Long work, which runs beside the reconcile loop. A planner names a job in each pass for as long as it is wanted, and
 * JobRunner makes the running jobs match. The planner also copies the job's progress into an LVM tag, and names it with
 * that percent, which is how it resumes after a kill. A kind of job is a type that extends Job and a Worker for it, as
 * in wipe.ts.
 */
import { backoffMs } from "../../../kube/clock.ts";
import { messageOf } from "../../../kube/log.ts";
import type { Scope } from "../../../kube/scope.ts";

/** Each checkpoint is a write to LVM's metadata and to the status. */
export const checkpointEveryMs = 1000;

export interface Job {
  /** Jobs with one ID do the same work. */
  id: string;
  /** What an earlier run is recorded to have done. */
  fromPercent: number;
  /** Once it is cancelled, nothing else may happen until it has stopped. */
  awaitsStop?: boolean;
}

export interface JobProgress {
  /** What has reached the disk. It is 100 only once the worker has returned. */
  percent: number;
  /** Of the last attempt, while it is tried again. */
  error?: string;
}

export interface JobContext {
  /** Ends when the job is cancelled. */
  scope: Scope;
  /** Says that the work up to this percent need never be done again. */
  checkpoint(percent: number): void;
}

/** Does the job from its `fromPercent` to its end. If it throws, it is called again from its last checkpoint. */
type Worker<J extends Job> = (job: J, context: JobContext) => Promise<void>;

interface Running<J> extends JobProgress {
  scope: Scope;
  job: J;
}

export class JobRunner<J extends Job> {
  readonly #scope: Scope;
  readonly #worker: Worker<J>;
  readonly #limit: number;
  readonly #onProgress: () => void;
  readonly #running = new Map<string, Running<J>>();

  /** At most `limit` jobs run, and the others wait for one of them to be no longer wanted. */
  constructor(scope: Scope, worker: Worker<J>, { limit, onProgress }: { limit: number; onProgress: () => void }) {
    this.#scope = scope;
    this.#worker = worker;
    this.#limit = limit;
    this.#onProgress = onProgress;
  }

  /** By ID, of the jobs that have started. One that has ended stays here while it is wanted. */
  get progress(): ReadonlyMap<string, JobProgress> {
    return this.#running;
  }

  /** Starts these jobs, and cancels all others. */
  async keepOnly(jobs: readonly J[]): Promise<void> {
    const wanted = new Map(jobs.map((job) => [job.id, job]));
    for (const [id, running] of this.#running) {
      running.job = wanted.get(id) ?? running.job;
      if (wanted.has(id)) continue;
      this.#running.delete(id);
      const stopped = running.scope.close();
      if (running.job.awaitsStop) await stopped;
    }
    for (const job of wanted.values()) {
      if (!this.#running.has(job.id) && this.#running.size < this.#limit) this.#start(job);
    }
  }

  #start(job: J): void {
    const scope = this.#scope.child({ job: job.id });
    const running: Running<J> = { scope, job, percent: job.fromPercent };
    const note = (percent: number, error?: string): void => {
      Object.assign(running, { percent, error });
      this.#onProgress();
    };
    const checkpoint = (percent: number): void => note(Math.min(percent, 99));
    this.#running.set(job.id, running);
    scope.log.info({ percent: running.percent }, "job started");
    scope.spawn("job", async () => {
      for (let failures = 1; running.percent < 100; failures++) {
        try {
          await this.#worker({ ...running.job, fromPercent: running.percent }, { scope, checkpoint });
          note(100);
        } catch (err) {
          scope.signal.throwIfAborted();
          scope.log.warn({ err }, "job failed");
          note(running.percent, messageOf(err));
          await scope.sleep(backoffMs({ baseMs: 1000, maxMs: 60_000 }, failures));
        }
      }
    });
  }
}

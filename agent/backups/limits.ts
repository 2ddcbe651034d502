// What keeps jobs from crowding out the node's workloads and the agent: slots, bandwidth and memory.

import type { Scope } from "../../kube/scope.ts";

export interface LimitOptions {
  /** How many backups run at once, and how many restores beside them. */
  backupJobs: number;
  /** For all of the node's backups together, and all of its restores. Infinity is no limit. */
  backupBytesPerSecond: number;
  restoreBytesPerSecond: number;
  /** Of each restic. */
  backupMemoryBytes: number;
}

const mebibyte = 2 ** 20;

export const defaultLimits: LimitOptions = {
  backupJobs: 2,
  backupBytesPerSecond: 50 * mebibyte,
  restoreBytesPerSecond: 100 * mebibyte,
  backupMemoryBytes: 2048 * mebibyte,
};

/** What the agent and its LVM commands keep of the container's memory. */
const reservedBytes = 256 * mebibyte;
const comfortableBytes = 512 * mebibyte;

export interface Shares {
  jobsOfAKind: number;
  jobsInAll: number;
  memoryBytes: number;
}

/**
 * When a container reaches its limit, the kernel kills all of its processes. So the restics together get only what the
 * agent leaves, and fewer of them run where that is little.
 */
export function planShares({ backupJobs, backupMemoryBytes }: LimitOptions, containerBytes: number): Shares {
  const spareBytes = Math.max(0, containerBytes - reservedBytes);
  const fitting = Math.floor(spareBytes / Math.min(comfortableBytes, backupMemoryBytes));
  const jobsInAll = Math.max(1, Math.min(2 * backupJobs, fitting));
  const memoryBytes = Math.min(backupMemoryBytes, Math.floor(spareBytes / jobsInAll));
  return { jobsOfAKind: backupJobs, jobsInAll, memoryBytes };
}

export interface Ticket {
  /** Without one it runs no restic, and takes no slot. */
  kind?: "backup" | "restore";
  /** The repositories in which it writes or removes locks. A node's own locks look alike, so it must be alone there. */
  repositories: readonly string[];
}

/** Admits jobs in the order in which they came. One that cannot start holds up no other. */
export class Slots {
  readonly #shares: Shares;
  readonly #running = new Set<Ticket>();
  readonly #waiting = new Map<Ticket, () => void>();

  constructor(shares: Shares) {
    this.#shares = shares;
  }

  async run<T>(scope: Scope, ticket: Ticket, onQueued: (why: string) => void, task: () => Promise<T>): Promise<T> {
    try {
      const admitted = new Promise<void>((go) => this.#waiting.set(ticket, go));
      const why = this.#obstacleTo(ticket);
      if (why) onQueued(why);
      this.#admit();
      await scope.until(admitted);
      return await task();
    } finally {
      this.#waiting.delete(ticket);
      this.#running.delete(ticket);
      this.#admit();
    }
  }

  #obstacleTo({ kind, repositories }: Ticket): string | undefined {
    const running = [...this.#running];
    if (running.some((other) => other.repositories.some((id) => repositories.includes(id))))
      return "waiting for another backup of the same claim to end";
    if (!kind) return undefined;
    const { jobsOfAKind, jobsInAll } = this.#shares;
    if (running.filter((other) => other.kind === kind).length >= jobsOfAKind)
      return `waiting for another ${kind} to end, as the node runs ${jobsOfAKind} at once (--backup-jobs)`;
    if (running.filter((other) => other.kind).length >= jobsInAll)
      return `waiting for another job to end, as the agent's memory limit leaves room for ${jobsInAll}`;
    return undefined;
  }

  #admit(): void {
    for (const [ticket, go] of this.#waiting) {
      if (this.#obstacleTo(ticket)) continue;
      this.#waiting.delete(ticket);
      this.#running.add(ticket);
      go();
    }
  }
}

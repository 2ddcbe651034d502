import type { Programs } from "../../programs.ts";
import { type Group, poolsOf, type Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { poolMapperNameOf } from "./mapper.ts";

/** The kernel has room for one snapshot of a pool's metadata. By the pool's UUID, the last of the tasks that take turns at it. */
const turns = new Map<string, Promise<unknown>>();

function inTurn<T>({ uuid }: Volume, task: () => Promise<T>): Promise<T> {
  const result = (turns.get(uuid) ?? Promise.resolve()).then(task);
  const over: Promise<unknown> = Promise.allSettled([result]).then(
    () => turns.get(uuid) === over && turns.delete(uuid),
  );
  turns.set(uuid, over);
  return result;
}

function tell(programs: Programs, pool: Volume, message: string): Promise<string> {
  return programs.run("dmsetup", ["message", "--", poolMapperNameOf(pool), "0", message], { writes: true });
}

/** Gives the task the device on which the thin tools, with `-m`, find the pool's metadata as it is now. */
export function withPoolMetadata<T>(programs: Programs, pool: Volume, task: (path: string) => Promise<T>): Promise<T> {
  return inTurn(pool, async () => {
    // One that a crash left behind is out of date.
    await tell(programs, pool, "reserve_metadata_snap").catch(async () => {
      await tell(programs, pool, "release_metadata_snap");
      await tell(programs, pool, "reserve_metadata_snap");
    });
    try {
      return await task(`${pool.devicePath}_tmeta`);
    } finally {
      await tell(programs, pool, "release_metadata_snap");
    }
  });
}

/** A snapshot of the metadata outlives a kill and a boot, and keeps every block that it lists from being freed. */
export async function releaseStaleMetadata(programs: Programs, pool: Volume): Promise<void> {
  if (turns.has(pool.uuid)) return;
  // The kernel refuses this if there is none.
  await inTurn(pool, () => tell(programs, pool, "release_metadata_snap")).catch(() => {});
}

/** A move reserves the metadata for its target and its fenced source too, and leaves no snapshot there to be swept. */
export class MoveReservations {
  /** By the UUID of each pool that was seen, whether a killed agent may still have its metadata reserved. */
  readonly #mayBeStale = new Map<string, boolean>();

  /** Goes by how each pool was first seen, and releases it once it is active. */
  async release(programs: Programs, group: Group): Promise<void> {
    for (const pool of poolsOf(group)) {
      const isMoved = (volume: Volume): boolean =>
        volume.pool === pool.name && (tagOf(volume, "incomplete") ?? tagOf(volume, "fence")) !== undefined;
      const mayBeStale = this.#mayBeStale.get(pool.uuid) ?? group.volumes.some(isMoved);
      this.#mayBeStale.set(pool.uuid, mayBeStale && !pool.active);
      if (mayBeStale && pool.active) await releaseStaleMetadata(programs, pool);
    }
  }
}

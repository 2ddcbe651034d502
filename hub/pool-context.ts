import type { Scope } from "../kube/scope.ts";

/** What the controllers of one pool are given. They read the shared informers through it, and open no watch. */
export interface PoolContext {
  /** Ends when the pool is restarted or deleted, or leadership is lost. Ending it must delete nothing. */
  scope: Scope;
  /** The NodePool's name, or undefined for the built-in default. */
  name: string | undefined;
  /** A paused pool's controllers report, and change nothing. */
  paused: boolean;
  /** The pool's nodes. Complete from the start, and kept current. */
  members: ReadonlySet<string>;
  /** Called when a node joins or leaves, until the scope ends. */
  onMember(listener: (node: string) => void): void;
}

/** All pools at once, for what spans them. */
export interface PoolDirectory {
  whenSynced: Promise<unknown>;
  /** Undefined for a node in the default pool. */
  poolOf(node: string): string | undefined;
  exists(pool: string): boolean;
  isPaused(pool: string): boolean;
  /** Called when any of these answers may have changed. Returns the function that removes the listener. */
  onChange(listener: () => void): () => void;
}

/** A feature that runs once per pool. The pool manager starts and stops it. */
export interface PoolFeature {
  name: string;
  /** Rejects if the controllers cannot start. */
  start(pool: PoolContext, directory: PoolDirectory): void | Promise<void>;
  /** Whether anything exists that only the pool's deletion would clean up. */
  owns?(pool: string): boolean;
  /**
   * Called, again and again, while the NodePool is being deleted. Gives what is still awaited, in words for its
   * status, or undefined once everything is withdrawn.
   */
  withdraw?(pool: string): Promise<string | undefined>;
}

/** How long to let the news of so many nodes gather between two passes: a second for 5,000. */
export function gatheringMs(nodes: number): number {
  return Math.floor(nodes / 5);
}

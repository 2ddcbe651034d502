/** It is the one that retires. Beside those of rollouts it has one work, which the user's steps leave alone. */
export const spareNode = "node-3";
export const resident = "resident";
/** Each is a pool that rollouts name, and the value of `sideLabel` that it should select. */
export const sides = ["left", "right"];
export const sideLabel = "faults.example.com/side";
export const heldClaimMiB = 32;

export interface Work {
  node: string;
  /** Its ConfigMaps, which all hold `value`. */
  objects: string[];
  value: string;
  claim?: string;
  recordDeleted?: boolean;
}

export interface Volume {
  group: string;
  sizeMiB: number;
  restored?: boolean;
}

/** What the run's user has asked for. The laws are checked against this, and never against what the product says. */
export class Model {
  readonly works = new Map<string, Work>();
  /** Works that no step touches until they are all lost at once. */
  readonly crowd = new Map<string, Work>();
  /** Their ConfigMaps. */
  lostCrowd: string[] = [];
  readonly lostWorks = new Map<string, Work>();
  resident: Work | undefined;
  /** By node. */
  readonly sides = new Map<string, string | undefined>();
  readonly sidePools = new Set<string>();
  readonly volumes = new Map<string, Volume>();
  /** Volumes whose object vanished. */
  readonly orphans = new Map<string, Volume>();
  readonly claims = new Map<string, { volume: string; sizeMiB: number }>();
  readonly rollouts = new Map<string, { value: string; pool?: string }>();
  /** By plural: objects that bring no data of their own. */
  readonly others = {
    nodemaintenances: new Set<string>(),
    nodepools: new Set<string>(),
    lvmlogicalvolumesnapshots: new Set<string>(),
    lvmvolumegroups: new Set<string>(),
  };
  retiring = false;
  /** Since everything last converged, as is the next. */
  hasRetired = false;
  hasRegrouped = false;
  creationMayFail = false;
  /** The claims of works that may outlive them, as kept. */
  readonly mayStay = new Set<string>();
  /** By the name of its volume, the claim of a work. */
  readonly claimOfVolume = new Map<string, string>();
  /** From when each ConfigMap, claim or volume may go. */
  readonly #doomedAt = new Map<string, number>();
  #names = 0;

  /** No name is used twice, so a name stands for one object's whole life. */
  newName(prefix: string): string {
    return `${prefix}-${++this.#names}`;
  }

  doom(names: Iterable<string>, afterMs = 0): void {
    for (const name of names) {
      this.#doomedAt.set(name, Math.min(Date.now() + afterMs, this.#doomedAt.get(name) ?? Infinity));
    }
  }

  /** Only a delete that names it lets a claim or a volume go. A rollout's ConfigMap also goes when its node leaves. */
  mayGo(name: string): boolean {
    const [, rollout, node] = /^(rollout-\d+)-(node-\d)$/.exec(name) ?? [];
    if (this.hasRetired && node === spareNode) return true;
    if (this.hasRegrouped && this.rollouts.get(rollout)?.pool) return true;
    return Date.now() >= (this.#doomedAt.get(this.claimOfVolume.get(name) ?? name) ?? Infinity);
  }

  nodesOf({ pool }: { pool?: string }, nodes: string[]): string[] {
    return nodes.filter((node) => pool === undefined || this.sides.get(node) === pool);
  }

  isRolloutClaim(name: string): boolean {
    return [...this.rollouts.keys()].some((rollout) => name.startsWith(`${rollout}-`));
  }

  /** Each ConfigMap that should exist, with its value. */
  objects(nodes: string[]): Map<string, string> {
    const works = [...this.works.values(), ...this.crowd.values()];
    const ofWorks = works.flatMap(({ objects, value }) => objects.map((name) => [name, value]));
    const ofRollouts = [...this.rollouts].flatMap(([name, rollout]) =>
      this.nodesOf(rollout, nodes).map((node) => [`${name}-${node}`, rollout.value]),
    );
    return new Map([...ofWorks, ...ofRollouts]);
  }

  /** Each claim that a work should hold. */
  heldClaims(nodes: string[]): string[] {
    return [
      ...[...this.works.values(), ...this.crowd.values(), this.resident].flatMap((work) => work?.claim ?? []),
      ...[...this.rollouts].flatMap(([name, rollout]) =>
        this.nodesOf(rollout, nodes).map((node) => `${name}-${node}-data`),
      ),
    ];
  }

  /** Each volume that should exist, with its size, but for those of works' claims. */
  volumeSizes(): Map<string, number> {
    const ofClaims = [...this.claims.values()].map((claim) => [claim.volume, claim]);
    const all = [...this.volumes, ...this.orphans, ...ofClaims, ...(this.resident ? [[resident, { sizeMiB: 4 }]] : [])];
    return new Map(all.map(([name, { sizeMiB }]) => [name, sizeMiB]));
  }
}

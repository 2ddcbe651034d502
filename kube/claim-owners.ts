import { type GroupResource, isDataKind, isDisposable } from "../api/holds-data.ts";
import type { KubeObject, ObjectName, OwnerReference, Resource } from "../api/object.ts";
import { lvmLogicalVolumes } from "../api/resources.ts";
import { hasCode, ignoring } from "./api-error.ts";
import { namespaces } from "./built-in.ts";
import type { KubeClient } from "./client.ts";
import type { Clock } from "./clock.ts";
import type { Discovery } from "./discovery.ts";
import { eachAtOnce } from "./each-at-once.ts";
import { claims, persistentVolumes } from "./volume-kinds.ts";

export interface Candidate extends GroupResource {
  /** Empty or absent for a cluster-scoped kind. */
  namespace?: string;
  uid?: string;
}

interface Owners {
  /** Of the objects whose deletion would reach a claim through owner references. */
  uids: Set<string | undefined>;
  /** False if we may not read the claims, or one of the owners on the way up. */
  isComplete: boolean;
}

interface Dependency {
  namespace: string | undefined;
  owner: OwnerReference;
}

/** An answer serves for this many times as long as it took, so that a burst of removals costs few listings. */
const reuseFactor = 4;

/** Of Kubernetes' own kinds, only workloads are made the owners of claims. Anything may be true of another's. */
function mayOwnClaims({ group = "" }: GroupResource): boolean {
  return ["apps", "batch"].includes(group) || (group.includes(".") && !group.endsWith(".k8s.io"));
}

function dependenciesOf({ metadata: { namespace, ownerReferences = [] } }: KubeObject): Dependency[] {
  return ownerReferences.map((owner) => ({ namespace, owner }));
}

/** Says which objects hold data, from live reads. */
export class ClaimOwners {
  readonly #client: KubeClient;
  readonly #discovery: Discovery;
  readonly #clock: Clock;
  readonly #answers = new Map<string | undefined, { owners: Promise<Owners>; goodUntilMs: number }>();

  constructor(client: KubeClient, discovery: Discovery, clock: Clock) {
    this.#client = client;
    this.#discovery = discovery;
    this.#clock = clock;
  }

  async holdsData(object: Candidate): Promise<boolean> {
    return isDataKind(object) || this.ownsClaim(object);
  }

  /** What cannot be ruled out counts. A Pod never does: its ephemeral volumes are meant to go with it. */
  async ownsClaim(object: Candidate): Promise<boolean> {
    if (!object.group && object.resource === "pods") return false;
    const { uids, isComplete } = await this.#ownersIn(object.namespace);
    return uids.has(object.uid) || (!isComplete && mayOwnClaims(object));
  }

  /** The UIDs of the objects, Pods among them, whose deletion would reach one claim. */
  async ownersOf(name: ObjectName): Promise<Owners["uids"]> {
    const direct = this.#client.get(claims, name).then((claim) => (claim ? dependenciesOf(claim) : []));
    return (await this.#walk([direct])).uids;
  }

  #ownersIn(namespace: string | undefined): Promise<Owners> {
    const startMs = this.#clock.elapsed();
    for (const [key, { goodUntilMs }] of this.#answers) if (goodUntilMs < startMs) this.#answers.delete(key);
    const known = this.#answers.get(namespace);
    if (known) return known.owners;
    const owners = this.#walk(this.#dataIn(namespace)).finally(() => {
      const endMs = this.#clock.elapsed();
      answer.goodUntilMs = endMs + Math.min(reuseFactor * (endMs - startMs), 10_000);
    });
    const answer = { owners, goodUntilMs: Number.POSITIVE_INFINITY };
    this.#answers.set(namespace, answer);
    return owners;
  }

  async #walk(direct: Promise<Dependency[]>[]): Promise<Owners> {
    const owners: Owners = { uids: new Set(), isComplete: true };
    const unlessForbidden = (error: unknown): Dependency[] => {
      if (!hasCode(error, 403)) throw error;
      owners.isComplete = false;
      return [];
    };
    let level = (await Promise.all(direct.map((each) => each.catch(unlessForbidden)))).flat();
    while (level.length > 0) {
      const unseen = new Map(level.map((each) => [each.owner.uid, each]));
      level = [];
      await eachAtOnce([...unseen.values()], async (each) => {
        if (owners.uids.has(each.owner.uid)) return;
        owners.uids.add(each.owner.uid);
        const above = await this.#above(each).catch(unlessForbidden);
        level.push(...above);
      });
    }
    return owners;
  }

  /** Only a cluster-scoped object can own a Namespace or a volume, which takes claims along just the same. */
  #dataIn(namespace: string | undefined): Promise<Dependency[]>[] {
    const resources: Resource<KubeObject>[] = namespace
      ? [claims]
      : [claims, namespaces, persistentVolumes, lvmLogicalVolumes];
    const owners = (object: KubeObject): Dependency[] => (isDisposable(object) ? [] : dependenciesOf(object));
    return resources.map(async (resource) => {
      const list = await ignoring([404], this.#client.list(resource, { namespace }, owners));
      return list?.items.flat() ?? [];
    });
  }

  async #above({ namespace, owner }: Dependency): Promise<Dependency[]> {
    const [version = "", group = ""] = owner.apiVersion.split("/").reverse();
    const resource = await this.#discovery.findInGroup(group, ({ kind }) => kind === owner.kind, version);
    const live = resource && (await this.#client.get(resource, { name: owner.name, namespace }));
    return live?.metadata.uid === owner.uid ? dependenciesOf(live) : [];
  }
}

import type { Finding } from "../../api/conditions.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { annotations } from "../../api/names.ts";
import { isDeleting, type KubeObject, objectKey } from "../../api/object.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { lvmLogicalVolumes, lvmVolumeGroups, manifestWorks } from "../../api/resources.ts";
import type { HubContext } from "../context.ts";
import { type Dependency, dependenciesOf, findCycle, hasBeenApplied, whyUnhealthy } from "./dependency-plan.ts";
import { undelivered } from "./hold.ts";

/** Keeps a work from its node until the works and volumes that its `depends-on` annotation names are healthy. */
export class Dependencies {
  readonly #context: HubContext;
  readonly #nodeOf: (work: ManifestWork) => string | undefined;

  constructor(context: HubContext, nodeOf: (work: ManifestWork) => string | undefined) {
    this.#context = context;
    this.#nodeOf = nodeOf;
  }

  /** Calls the listener with the key of each work whose obstacle may have changed. */
  onChange(listener: (key: string) => void): void {
    const { scope, informers } = this.#context;
    const works = informers.of(manifestWorks);
    const waitingOn = works.index((work) =>
      dependenciesOf(work).flatMap(({ kind, name }) => {
        const { namespace } = work.metadata;
        return kind === "work" ? [`work ${namespace}/${name}`, `any in ${namespace}`] : [`llv ${name}`, "any volume"];
      }),
    );
    const wake = (topic: string): void => {
      for (const work of waitingOn(topic)) if (!hasBeenApplied(work)) listener(objectKey(work.metadata));
    };
    const listOf = (work: KubeObject | undefined): string | undefined =>
      work?.metadata.annotations?.[annotations.dependsOn];
    scope.defer(
      works.onChange((key, after, before) => {
        // A changed list can close or open a cycle anywhere in the namespace.
        wake(listOf(after) === listOf(before) ? `work ${key}` : `any in ${(after ?? before)?.metadata.namespace}`);
      }),
    );
    scope.defer(informers.of(lvmLogicalVolumes).onChange((name) => wake(`llv ${name}`)));
    scope.defer(informers.of(lvmVolumeGroups).onChange((_, after, before) => (after && before) || wake("any volume")));
  }

  obstacle(work: ManifestWork): Finding | undefined {
    const dependencies = dependenciesOf(work);
    if (dependencies.length === 0 || isDeleting(work) || hasBeenApplied(work)) return undefined;
    const { name, namespace } = work.metadata;
    const cycle = findCycle(name, (each) => {
      const other = this.#work(namespace, each);
      return (other ? dependenciesOf(other) : []).filter(({ kind }) => kind === "work").map((needed) => needed.name);
    });
    if (cycle) {
      const message = `${annotations.dependsOn} forms a cycle: ${cycle.join(" -> ")}; remove one of its links`;
      return undelivered("DependencyCycle", message);
    }
    const message = dependencies.map((dependency) => this.#whyWaiting(work, dependency)).find(Boolean);
    return message === undefined ? undefined : undelivered("WaitingForDependency", message);
  }

  #work(namespace: string | undefined, name: string): ManifestWork | undefined {
    return this.#context.informers.of(manifestWorks).get(objectKey({ namespace, name }));
  }

  #whyWaiting(work: ManifestWork, { kind, name }: Dependency): string | undefined {
    if (kind === "unknown")
      return `${annotations.dependsOn} has ${JSON.stringify(name)}: write NAME, work/NAME or llv/NAME`;
    const why =
      kind === "work"
        ? whyUnhealthy(this.#work(work.metadata.namespace, name), workConditions.healthy)
        : this.#whyVolumeUnready(name, this.#nodeOf(work));
    return why && `waiting for ${kind}/${name}, which ${why}`;
  }

  #whyVolumeUnready(name: string, node: string | undefined): string | undefined {
    const { inventory, switches } = this.#context;
    if (!switches.storage) return "the hub cannot see, as it runs with --storage off";
    const volume = inventory.volumes.get(name);
    return (
      whyUnhealthy(volume, volumeConditions.ready) ??
      (inventory.nodeOf(volume) === node ? undefined : `is not on node ${node}`)
    );
  }
}

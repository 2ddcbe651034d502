import { objectKey } from "../../api/object.ts";
import { Informer } from "../../kube/informer.ts";
import { messageOf } from "../../kube/log.ts";
import type { HubContext } from "../context.ts";
import { daemonSetOf, type Surroundings } from "./pod-verdicts.ts";
import type { Surveyor } from "./surveyor.ts";
import { type Pod, pods, podsOn } from "./workload-kinds.ts";

export interface PodView {
  pods: Pod[];
  around: Surroundings;
}

/** The pods of one node, watched only while a request prepares it. */
export class NodePods {
  readonly #node: string;
  readonly #surveyor: Surveyor;
  readonly #informer: Informer<Pod>;
  #goneDaemonSets = { of: "", names: new Set<string>() };
  #failure: string | undefined;

  constructor({ scope, client }: HubContext, surveyor: Surveyor, node: string, onChange: () => void) {
    this.#node = node;
    this.#surveyor = surveyor;
    this.#informer = new Informer(scope, client, pods, {
      selection: podsOn(node),
      onError: (err) => {
        scope.log.warn({ err, node }, "watch of a node's pods interrupted");
        this.#failure = messageOf(err);
        onChange();
      },
    });
    this.#informer.onChange(onChange);
    scope.spawn("node pods", () => scope.until(this.#informer.whenSynced).then(onChange));
  }

  get synced(): boolean {
    return this.#informer.synced;
  }

  /** Why they could not be listed, the last time that happened. */
  get failure(): string | undefined {
    return this.#failure;
  }

  cached(): Promise<PodView> {
    return this.#viewOf([...this.#informer.values()]);
  }

  /** For a decision that cannot be taken back. The watch will tell of whatever this shows first. */
  async listed(): Promise<PodView> {
    this.#goneDaemonSets = { of: "", names: new Set() };
    return this.#viewOf(await this.#surveyor.podsOn(this.#node));
  }

  async #viewOf(found: Pod[]): Promise<PodView> {
    found.sort((left, right) => (objectKey(left.metadata) < objectKey(right.metadata) ? -1 : 1));
    const of = found.flatMap((pod) => (daemonSetOf(pod) ? [pod.metadata.uid] : [])).join();
    if (of !== this.#goneDaemonSets.of)
      this.#goneDaemonSets = { of, names: await this.#surveyor.goneDaemonSets(found) };
    return { pods: found, around: this.#surveyor.surroundings(this.#node, this.#goneDaemonSets.names) };
  }
}

import { objectKey } from "../../api/object.ts";
import { Informer } from "../../kube/informer.ts";
import { daemonSetOf, type Pod, pods, podsOn } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import type { Surroundings } from "./pod-verdicts.ts";
import type { Surveyor } from "./surveyor.ts";

export interface PodView {
  pods: Pod[];
  around: Surroundings;
}

/** The pods of one node, watched only once a request has had to wait for some of them. */
export class NodePods {
  readonly #context: HubContext;
  readonly #surveyor: Surveyor;
  readonly #node: string;
  readonly #onChange: () => void;
  #informer: Informer<Pod> | undefined;
  #goneDaemonSets = { of: "", names: new Set<string>() };

  constructor(context: HubContext, surveyor: Surveyor, node: string, onChange: () => void) {
    this.#context = context;
    this.#surveyor = surveyor;
    this.#node = node;
    this.#onChange = onChange;
  }

  /** A view that `isClear` accepts ends a wait for good, so it always comes from a live list, never from the cache. */
  async view(isClear: (view: PodView) => boolean): Promise<PodView> {
    const cached = this.#informer?.synced && (await this.#viewOf([...this.#informer.values()]));
    if (cached && !isClear(cached)) return cached;
    this.#goneDaemonSets = { of: "", names: new Set() };
    const listed = await this.#viewOf(await this.#surveyor.podsOn(this.#node));
    if (!isClear(listed)) this.#informer ??= this.#watch();
    return listed;
  }

  #watch(): Informer<Pod> {
    const { scope, client } = this.#context;
    const informer = new Informer(scope, client, pods, {
      selection: podsOn(this.#node),
      onError: (err) => {
        scope.log.warn({ err, node: this.#node }, "watch of a node's pods interrupted");
        this.#onChange();
      },
    });
    informer.onChange(this.#onChange);
    scope.spawn("node pods", () => scope.until(informer.whenSynced).then(this.#onChange));
    return informer;
  }

  async #viewOf(found: Pod[]): Promise<PodView> {
    found.sort((left, right) => (objectKey(left.metadata) < objectKey(right.metadata) ? -1 : 1));
    const of = found.flatMap((pod) => (daemonSetOf(pod) ? [pod.metadata.uid] : [])).join();
    if (of !== this.#goneDaemonSets.of)
      this.#goneDaemonSets = { of, names: await this.#surveyor.goneDaemonSets(found) };
    return { pods: found, around: this.#surveyor.surroundings(this.#node, this.#goneDaemonSets.names) };
  }
}

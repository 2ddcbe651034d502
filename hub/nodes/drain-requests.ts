import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { isDeleting, type ObjectName } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { defaultRetirementDrain, drainRequestNameFor, retirementRequestor } from "../../api/retirement.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { amendRequest, holdCordon, keepCordon, releaseCordon, requestMaintenance } from "../maintenance-requests.ts";

/** Each retirement's NodeMaintenance, and the cordon that outlasts it. It works with any operator of that kind. */
export class DrainRequests {
  readonly #context: HubContext;
  readonly #changed: (node: string) => void;
  #isWatching = false;

  constructor(context: HubContext, changed: (node: string) => void) {
    this.#context = context;
    this.#changed = changed;
  }

  /** A live read. The kind is watched only once there is a request, as its CRD may be absent. */
  async read(node: string): Promise<NodeMaintenance | undefined> {
    const request = await this.#context.client.get(nodeMaintenances, this.#nameOf(node));
    if (request) this.#watch();
    return request;
  }

  async ask({ metadata: { name: node }, spec }: NodeAgent, request: NodeMaintenance | undefined): Promise<void> {
    const drainSpec = spec?.drainSpec ?? defaultRetirementDrain;
    if (request) {
      if (isDeleting(request) || jsonEqual(request.spec.drainSpec, drainSpec)) return;
      return amendRequest(this.#context, request, { drain: { drainSpec } });
    }
    try {
      const wanted = { nodeName: node, requestorID: retirementRequestor, drainSpec };
      await requestMaintenance(this.#context, this.#nameOf(node), wanted);
    } catch (cause) {
      if (!hasCode(cause, 404)) throw cause;
      throw new Error("the cluster serves no NodeMaintenances; install that kind, or set skipDrain: true", { cause });
    }
    this.#watch();
  }

  /** For a retirement that does not go on. The node is given back as after any maintenance. */
  async withdraw(node: string): Promise<void> {
    const { client } = this.#context;
    await client.delete(nodeMaintenances, this.#nameOf(node));
    const live = await client.get(nodes, { name: node });
    if (live) await releaseCordon(this.#context, live, retirementRequestor);
  }

  /** Frees the request's slot in the budget, and keeps pods from coming back to the Node with this UID. */
  async finish(node: string, nodeUid: string | undefined): Promise<void> {
    const { client } = this.#context;
    const [request, live] = await Promise.all([this.read(node), client.get(nodes, { name: node })]);
    if (live && live.metadata.uid === nodeUid) await holdCordon(this.#context, live, request, retirementRequestor);
    if (!request) return;
    await ignoring([404], keepCordon(this.#context, request));
    await client.delete(nodeMaintenances, this.#nameOf(node));
  }

  #nameOf(node: string): ObjectName {
    return { namespace: this.#context.namespace, name: drainRequestNameFor(node) };
  }

  #watch(): void {
    if (this.#isWatching) return;
    this.#isWatching = true;
    const { scope, informers } = this.#context;
    scope.defer(
      informers.of(nodeMaintenances).onChange((_, now, before) => {
        const spec = (now ?? before)?.spec;
        if (spec?.requestorID === retirementRequestor) this.#changed(spec.nodeName);
      }),
    );
  }
}

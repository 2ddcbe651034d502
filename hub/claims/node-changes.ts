import { jsonEqual } from "../../api/json.ts";
import { Listeners } from "../../kube/listeners.ts";
import { isReady, type Node } from "../../kube/nodes.ts";
import { groupKind, orphanKind, storageHealthKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";

/** Changes within this time are told together, so that a burst of volumes is not a burst of capacity writes. */
const gatherMs = 200;

function viewOf(node: Node | undefined): unknown {
  return node && [node.metadata.labels, node.spec, node.status?.nodeInfo, isReady(node)];
}

/** Says which nodes may have other room, or other orphans, than they had. */
export class NodeChanges {
  readonly #context: HubContext;
  readonly atOnce: Listeners<[node: string]>;
  readonly gathered: Listeners<[nodes: ReadonlySet<string>]>;
  #nodes = new Set<string>();

  constructor(context: HubContext) {
    const { scope, fleet, inventory } = context;
    this.#context = context;
    this.atOnce = new Listeners(scope.log);
    this.gathered = new Listeners(scope.log);
    const changed = (node: string | undefined): void => this.add(node);
    for (const kind of [groupKind, volumeKind, orphanKind, storageHealthKind]) {
      scope.defer(fleet.reports(kind).onChange(changed));
      scope.defer(fleet.reports(kind).onComplete(changed));
    }
    scope.defer(fleet.onSession(changed));
    scope.defer(inventory.agents.onChange(changed));
    scope.defer(
      inventory.nodes.onChange((name, now, before) => jsonEqual(viewOf(now), viewOf(before)) || changed(name)),
    );
    scope.defer(inventory.groups.onChange((_, now, before) => changed((now ?? before)?.spec.local.nodeName)));
    scope.defer(inventory.volumes.onChange((_, now, before) => changed(inventory.nodeOf(now ?? before))));
  }

  add(node: string | undefined): void {
    if (node === undefined) return;
    const { scope } = this.#context;
    this.atOnce.emit(node);
    if (this.#nodes.size === 0) {
      scope.spawn("node changes", async () => {
        await scope.sleep(gatherMs);
        const nodes = this.#nodes;
        this.#nodes = new Set();
        this.gathered.emit(nodes);
      });
    }
    this.#nodes.add(node);
  }
}

import { selectedNodeOf } from "../../api/claim-names.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { claimNotFound, waitingSince } from "../../diagnosis/pending-pods.ts";
import type { WholePod } from "../../diagnosis/pods.ts";
import { type Claim, claims } from "../../kube/volume-kinds.ts";
import type { Claim as ServedClaim } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { nodeLabelOf } from "../inventory/node-claims.ts";
import { Catalog, namedBy, noNode, servedObject } from "./catalog.ts";

const {
  waiting,
  restoring,
  podBlocked,
  volumeHealthy,
  resizing,
  controllerResizeError,
  nodeResizeError,
  limited,
  modifyingVolume,
} = claimConditions;

function lacksLimits({ status }: Claim): boolean {
  return (limited.find(status?.conditions)?.status ?? "True") !== "True";
}

/** Undefined for a claim that is not served. */
function nodeOf(inventory: Inventory, claim: Claim): string | undefined {
  const has = (...types: { type: string }[]): boolean =>
    types.some((wanted) => claim.status?.conditions?.some(({ type }) => type === wanted.type));
  const pv = inventory.pvBoundTo(claim);
  // Other drivers' claims have these conditions too.
  const isChanging = volumeNameIn(pv) && has(resizing, controllerResizeError, nodeResizeError, modifyingVolume);
  if (!isChanging && !lacksLimits(claim) && !has(waiting, restoring, podBlocked, volumeHealthy)) return undefined;
  return inventory.nodeOf(inventory.volumeOf(pv)) ?? (pv && nodeLabelOf(pv)) ?? selectedNodeOf(claim) ?? noNode;
}

/** It has no object to bear a condition. */
function servedAbsence(key: string, pod: WholePod, node: string): ServedClaim {
  const { namespace = "", name = "" } = namedBy(key);
  const conditions = [{ ...claimNotFound(pod, name), lastTransitionTime: waitingSince(pod), outdated: false }];
  return { name, namespace, node, uid: "", createdAt: "", deleting: false, conditions, pod: pod.metadata.name };
}

/** Only the claims that wait for something or need a person. Any other shows as its volume. */
export function claimCatalog({ scope, inventory }: HubContext): Catalog {
  const { pvs, volumes, groups, pendingPods } = inventory;
  const synced = Promise.all([inventory.claims, pvs, volumes, groups, pendingPods].map(({ whenSynced }) => whenSynced));
  const place = (key: string | undefined): void => {
    if (key === undefined) return;
    const claim = inventory.claims.get(key);
    const [pod] = claim ? [] : pendingPods.needing(key);
    catalog.place(key, claim ? nodeOf(inventory, claim) : pod && (pod.spec.nodeName ?? noNode));
  };
  // Until all are listed, a claim's absence means nothing, and its node is not known.
  const whenSynced = synced.then(() => {
    scope.defer(inventory.claims.onChange(place));
    scope.defer(pvs.onChange((_, now, before) => place(boundKeyOf(now ?? before))));
    pendingPods.onChange(place);
  });
  const catalog: Catalog<ServedClaim> = new Catalog(scope.log, {
    kind: "Claim",
    resource: claims,
    confine: (_, name) => namedBy(name),
    whenSynced,
    keyOf: ({ name }) => name,
    read(key, node) {
      const claim = inventory.claims.get(key);
      if (claim) return { ...servedObject(claim, node), namespace: claim.metadata.namespace ?? "", pod: "" };
      const [pod] = pendingPods.needing(key);
      return pod && servedAbsence(key, pod, node);
    },
  });
  return catalog;
}

import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { labelValueFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { volumeBackups } from "../../api/resources.ts";
import {
  type RequestedClaim,
  type RestoreRequest,
  restoredVolumeName,
  restoreRequestOf,
} from "../../api/restore-request.ts";
import { isRetiring } from "../../api/retirement.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import { orphanKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { uuidOfPv, volumeNameIn } from "../inventory/inventory.ts";
import { nodeLabelOf } from "../inventory/node-claims.ts";
import { countsAsConnected } from "../streams/delivery.ts";
import { classNameOf, optionsLike } from "./class-options.ts";
import { keptBy, type Member } from "./in-place-plan.ts";

/** How far the claims of one request have come. */
interface Progress {
  /** Their swaps are committed, and they still have the request. */
  switched: Claim[];
  /** The others that have the request. */
  waiting: Claim[];
  members: Member[];
  /** Set if a claim of the request is neither switched nor a member. */
  whyUnready?: string;
}

function endingOf(agent: NodeAgent | undefined): Member["ending"] {
  return isRetiring(agent) ? agent?.status?.retirement?.ending : undefined;
}

/** Reads from the caches what a restore in place is planned from. */
export class MemberReader {
  readonly #context: HubContext;
  /** A retirement takes a volume's object away, so only the label in its PersistentVolume still names its node. */
  readonly #agentsLabelled: (label: string) => NodeAgent[];

  constructor(context: HubContext) {
    this.#context = context;
    this.#agentsLabelled = context.inventory.agents.index(({ metadata }) => [labelValueFor(metadata.name)]);
  }

  read(namespace: string, request: RestoreRequest): Progress {
    const progress: Progress = { switched: [], waiting: [], members: [] };
    for (const wanted of request.claims) {
      const claim = this.#context.inventory.claims.get(objectKey({ namespace, name: wanted.name }));
      const isSwitched = claim !== undefined && this.#isSwitched(request, wanted, claim);
      if (claim && jsonEqual(restoreRequestOf(claim), request))
        progress[isSwitched ? "switched" : "waiting"].push(claim);
      if (isSwitched) continue;
      const member = this.#memberOf(request, wanted, claim);
      if (typeof member === "string") progress.whyUnready ??= `claim ${wanted.name} cannot be restored: ${member}`;
      else progress.members.push(member);
    }
    return progress;
  }

  #isSwitched(request: RestoreRequest, wanted: RequestedClaim, claim: Claim): boolean {
    const { inventory } = this.#context;
    const coming = inventory.swapOfPv(claim.spec.volumeName)?.pv ?? inventory.pvBoundTo(claim);
    return volumeNameIn(coming) === restoredVolumeName(request, wanted, claim.metadata.uid);
  }

  #memberOf(request: RestoreRequest, wanted: RequestedClaim, claim: Claim | undefined): Member | string {
    const { inventory, informers } = this.#context;
    const pv = inventory.pvBoundTo(claim);
    if (!claim || isDeleting(claim) || !pv || inventory.swapOfPv(pv.metadata.name)) return "it is gone, or not bound";
    if (!jsonEqual(restoreRequestOf(claim), request)) return "it does not ask for this restore";
    const { namespace, uid } = claim.metadata;
    const options = optionsLike(inventory.classes.get(classNameOf(claim)), inventory.volumeOf(pv));
    if (typeof options === "string") return options;
    const targetName = restoredVolumeName(request, wanted, uid);
    const [old, target] = [this.#formerOf(pv), inventory.volumes.get(targetName)];
    const targetNode = inventory.nodeOf(target);
    return {
      wanted,
      claim,
      pv,
      options,
      backup: informers.of(volumeBackups).get(objectKey({ namespace, name: wanted.backup ?? "" })),
      ...old,
      away: [old.formerNode ?? [], targetNode ?? []].flat().filter((node) => !countsAsConnected(this.#context, node)),
      targetNode,
      target,
      targetName,
      replaced: keptBy(inventory.replacedVolumesFor(objectKey(claim.metadata))).map(({ metadata }) => metadata.name),
    };
  }

  #formerOf(pv: PersistentVolume): Pick<Member, "former" | "formerNode" | "ending" | "isGone"> {
    const { inventory } = this.#context;
    const [former, label = ""] = [inventory.volumeOf(pv), nodeLabelOf(pv)];
    const formerNode = inventory.nodeOf(former) ?? this.#agentsLabelled(label)[0]?.metadata.name ?? label;
    const ending = endingOf(inventory.agents.get(formerNode));
    return { former, formerNode, ending, isGone: !former && this.#lacks(formerNode, pv) };
  }

  #lacks(node: string, pv: PersistentVolume): boolean {
    const { fleet } = this.#context;
    const [volumes, orphans, uuid] = [fleet.reports(volumeKind), fleet.reports(orphanKind), uuidOfPv(pv)];
    if (uuid === undefined || !volumes.isComplete(node) || !orphans.isComplete(node)) return false;
    return !volumes.of(node).has(volumeNameIn(pv) ?? "") && !orphans.of(node).has(uuid);
  }
}

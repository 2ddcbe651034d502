import { tokenAudience } from "../../../api/names.ts";
import { parseQuantity } from "../../../api/quantity.ts";
import { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { externalSource, storageAnnotations } from "../../../api/storage-names.ts";
import { groupKind, orphanKind, snapshotKind, storageHealthKind, volumeKind } from "../../../proto/stream.ts";
import { openStream, scriptedAgent } from "../../support/scripted-agent.ts";
import { groupSpec } from "../../support/storage-rig.ts";

const gibibyte = String(2 ** 30);

/**
 * A node with the thin pool `pool`, for the hub's side alone: without device-mapper no agent has one. It reports each
 * volume and snapshot as made, unless `held` gives another reason, message and perhaps phase for it. A volume that is
 * filled from outside is made once its UID is in `filled`. `answers` has what it says to further kinds.
 */
export async function thinNode(plane, hub, rig) {
  let stream = await scriptedAgent(plane, hub);
  const name = stream.node;
  const cuts = new Map();
  const node = {
    name,
    refusal: "",
    availableBytes: gibibyte,
    /** Laid over what it reports of its group. */
    figures: {},
    conditions: [],
    /** What it says that each volume holds. An agent of an earlier release says nothing. */
    content: "" as string | undefined,
    /** The volumes that it does not answer for. */
    silentOn: (_item) => false,
    held: (_item): string[] | undefined => undefined,
    filled: new Set<string>(),
    /** By the volume's name. */
    fences: new Map<string, string>(),
    open: new Set<string>(),
    answers: {},
    /** The last that the hub said of each item of the kind, by name. */
    items: (kind: string) => new Map(stream.items(kind).map((item) => [item.name, item])),
    report,
    stop: () => stream.stop(),
    /** After the hub has restarted. */
    async reconnect() {
      await stream.stop();
      stream = await reconnected(plane, hub, name);
      stream.call.on("data", report);
      stream.hello(name);
    },
  };

  function group() {
    const { availableBytes } = node;
    const pool = { name: "pool", sizeBytes: gibibyte, availableBytes, usedBytes: "0", allocatedBytes: "0" };
    const thinPools = [{ ...pool, allocationLimit: "150%", ready: !node.refusal, message: node.refusal }];
    const sizes = { sizeBytes: gibibyte, freeBytes: availableBytes, extentBytes: String(2 ** 22) };
    const conditions = [groupConditions.vgReady.make(true, "Updated", "read"), ...node.conditions];
    return { conditions, group: { uuid: name, vgName: "vg", ...sizes, thinPools, ...node.figures } };
  }
  function made(item, facts, usual = ["Created", "made"]) {
    const [reason, message, phase = reason === "Created" ? reason : "Pending"] = node.held(item) ?? usual;
    const conditions = [volumeConditions.ready.make(reason === "Created", reason, message)];
    return { state: phase === "Created" ? phase : "Pending", conditions, volume: { phase, ...facts(reason) } };
  }
  function fenceOf({ name: volume, annotations }) {
    const { [storageAnnotations.fence]: fence, [storageAnnotations.unfence]: unfence } = annotations;
    if (node.fences.get(volume) === unfence) node.fences.delete(volume);
    if (fence && fence !== unfence && !node.fences.has(volume)) node.fences.set(volume, fence);
    const reason = node.open.has(volume) ? "Fencing" : "Fenced";
    return node.fences.has(volume) ? [volumeConditions.stageable.make(false, reason, node.fences.get(volume))] : [];
  }
  function volume(item) {
    const isFilling = item.volume.source?.kind === externalSource && !node.filled.has(item.uid);
    const facts = { uuid: item.uid, sizeBytes: String(parseQuantity(item.volume.size)), incomplete: isFilling };
    const answer = made(
      item,
      () => ({ ...facts, content: node.content }),
      isFilling ? ["Filling", "it is incomplete"] : undefined,
    );
    return { ...answer, conditions: [...answer.conditions, ...fenceOf(item)] };
  }
  function snapshot(item) {
    return made(item, (reason) => {
      if (reason !== "Created" && reason !== "Copying") return { sizeBytes: "0" };
      const { size, thinPool } = node.items(volumeKind).get(item.volume.source.name)?.volume ?? {};
      const cutAt = String(Math.floor(Date.now() / 1000));
      if (!cuts.has(item.uid))
        cuts.set(item.uid, { uuid: item.uid, sizeBytes: String(parseQuantity(size)), thinPool, cutAt });
      return cuts.get(item.uid);
    });
  }
  function report() {
    const answers = { ...node.answers, [groupKind]: group, [volumeKind]: volume, [snapshotKind]: snapshot };
    const items = Object.entries(answers).flatMap(([kind, answer]) =>
      [...node.items(kind).values()].flatMap((item) => {
        if (kind === volumeKind && node.silentOn(item)) return [];
        const { name, uid, revision, gone, intent } = item;
        if (gone) return { kind, name, gone };
        return { kind, name, uid, revision, ...(intent === "Delete" ? { state: "Deleted" } : answer(item)) };
      }),
    );
    const kinds = Object.keys(answers).filter(stream.isComplete);
    stream.call.write({ items, completeKinds: [...kinds, orphanKind, storageHealthKind] });
  }

  stream.call.on("data", report);
  const thinPools = [{ name: "pool", size: "1Gi" }];
  await rig.groups.create(name, groupSpec(name, "vg", { blockDeviceSelector: {}, thinPools }));
  await rig.mark(name, name);
  return node;
}

async function reconnected(plane, hub, node: string) {
  return openStream(plane, hub, await plane.issueToken({ node, audience: tokenAudience }));
}

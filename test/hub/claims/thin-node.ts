import { parseQuantity } from "../../../api/quantity.ts";
import { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { groupKind, orphanKind, storageHealthKind, volumeKind } from "../../../proto/stream.ts";
import { scriptedAgent } from "../../support/scripted-agent.ts";
import { groupSpec } from "../../support/storage-rig.ts";

const gibibyte = String(2 ** 30);

/**
 * A node with the thin pool `pool`, for the hub's side alone: without device-mapper no agent has one. It reports each
 * volume as made, unless `held` gives another reason and message for it.
 */
export async function thinNode(plane, hub, rig) {
  const stream = await scriptedAgent(plane, hub);
  const name = stream.node;
  const node = { name, stop: stream.stop, refusal: "", held: (_item): string[] | undefined => undefined, report };

  function group() {
    const pool = { name: "pool", sizeBytes: gibibyte, availableBytes: gibibyte, usedBytes: "0", allocatedBytes: "0" };
    const thinPools = [{ ...pool, allocationLimit: "150%", ready: !node.refusal, message: node.refusal }];
    const sizes = { sizeBytes: gibibyte, freeBytes: gibibyte, extentBytes: String(2 ** 22) };
    const conditions = [groupConditions.vgReady.make(true, "Updated", "read")];
    return { conditions, group: { uuid: name, vgName: "vg", ...sizes, thinPools } };
  }
  function volume(item) {
    const [reason, message] = node.held(item) ?? ["Created", "made"];
    const isMade = reason === "Created";
    const sizeBytes = String(parseQuantity(item.volume.size));
    return {
      state: isMade ? "Created" : "Pending",
      conditions: [volumeConditions.ready.make(isMade, reason, message)],
      volume: { phase: isMade ? "Created" : "Pending", uuid: item.uid, sizeBytes },
    };
  }
  function report() {
    const items = Object.entries({ [groupKind]: group, [volumeKind]: volume }).flatMap(([kind, answer]) =>
      [...new Map(stream.items(kind).map((item) => [item.name, item])).values()].map((item) => ({
        kind,
        name: item.name,
        uid: item.uid,
        revision: item.revision,
        ...answer(item),
      })),
    );
    stream.call.write({ items, completeKinds: [groupKind, volumeKind, orphanKind, storageHealthKind] });
  }

  stream.call.on("data", report);
  const thinPools = [{ name: "pool", size: "1Gi" }];
  await rig.groups.create(name, groupSpec(name, "vg", { blockDeviceSelector: {}, thinPools }));
  await rig.mark(name, name);
  return node;
}

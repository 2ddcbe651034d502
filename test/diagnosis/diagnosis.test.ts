import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { maintenanceConditions, nodeConditions, rolloutConditions } from "../../api/reasons/nodes.ts";
import { claimConditions, groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { gradeOf, needsAttention, troublesOf } from "../../diagnosis/diagnosis.ts";
import { agentTroubles } from "../../diagnosis/nodes.ts";
import { gravestFirst } from "../../diagnosis/rule.ts";
import { judgedKinds, rulesOf } from "../../diagnosis/rules.ts";

describe("the judgement of conditions", () => {
  it("tells a thin pool that is nearly full from LVM's metadata area", () => {
    const conditions = [groupConditions.metadataSpace, groupConditions.poolsHealthy].map((type) =>
      type.make(false, "NearlyFull", ""),
    );
    const [pool, metadata] = troublesOf("group", conditions, { name: "fast" });
    assert.deepEqual([pool.type, metadata.type], ["nodeward.dev/ThinPoolsHealthy", "nodeward.dev/MetadataSpace"]);
    assert.match(pool.fix, /^add a disk .* spec\.thinPools$/);
    assert.match(metadata.fix, /^delete volumes or snapshots/);
    assert.doesNotMatch(metadata.fix, /add a disk|thinPools/);
  });

  it("grades a reason by its condition and its status", () => {
    for (const [kind, type, status, reason, grade] of [
      ["rollout", rolloutConditions.rolledOut, false, "NoNodes", "error"],
      ["rollout", rolloutConditions.rolledOut, true, "NoNodes", undefined],
      ["rollout", rolloutConditions.rolledOut, false, "Progressing", "intended"],
      ["work", workConditions.healthy, false, "Progressing", "wait"],
      ["work", workConditions.healthy, "Unknown", "NotObserved", "error"],
      ["volume", volumeConditions.ready, false, "Zeroing", "intended"],
      ["volume", volumeConditions.ready, false, "ZeroingFailed", "error"],
      ["volume", volumeConditions.ready, false, "Suspended", "error"],
      ["volume", volumeConditions.active, false, "Inactive", undefined],
      ["claim", claimConditions.waiting, true, "WaitingForPopulator", "intended"],
      ["claim", claimConditions.waiting, true, "ZeroingFailed", "error"],
      ["claim", claimConditions.volumeHealthy, false, "VolumeBeingDeleted", "error"],
      ["group", groupConditions.ready, false, "InvalidConditionStates", undefined],
      ["node", nodeConditions.storageReady, true, "PartlyRead", "warning"],
      ["node", nodeConditions.storageReady, true, "NoDeviceMapper", undefined],
      ["node", nodeConditions.dataKept, true, "OutlivedWork", "warning"],
      ["maintenance", maintenanceConditions.released, false, "AwaitingAgent", "wait"],
    ]) {
      const said = type.make(status, reason, "");
      assert.equal(gradeOf(kind, said), grade, JSON.stringify([kind, reason]));
      assert.equal(needsAttention(kind, said), ["error", "warning"].includes(grade));
    }
  });

  it("takes a reason that it does not know to be as grave as its condition gets", () => {
    for (const [kind, type, status, grade] of [
      ["volume", volumeConditions.ready, "False", "error"],
      ["maintenance", maintenanceConditions.requestorFailed, "True", "error"],
      ["claim", claimConditions.nodeResizeError, "True", "error"],
      ["claim", claimConditions.resizing, "True", "wait"],
    ]) {
      const troubles = troublesOf(kind, [{ type: type.type, status, reason: "constructor" }], { name: "a" });
      assert.deepEqual(
        troubles.map((each) => [each.grade, each.fix]),
        [[grade, undefined]],
      );
    }
  });

  it("gives no reason two grades", () => {
    for (const rule of judgedKinds.flatMap(rulesOf)) {
      const grades = [...gravestFirst, "well", "summary"].flatMap((grade) => [...new Set(rule[grade])]);
      assert.deepEqual(grades, [...new Set(grades)], rule.type);
    }
  });

  it("names the eviction that is due first, and none that is held or deletes nothing", () => {
    const eviction = (work, deadline, more) => ({ work, deadline, deletesObjects: true, message: "gone", ...more });
    const evictions = [
      eviction("held", "1", { held: true }),
      eviction("record", "2", { deletesObjects: false }),
      eviction("late", "4"),
      eviction("soon", "3"),
    ];
    assert.deepEqual(
      agentTroubles("a", { evictions }).map(({ message }) => message),
      ["the objects of work soon and 1 more are to be deleted from 3: gone"],
    );
  });
});

describe("diagnosis/", () => {
  it("loads no package and no module of Node.js, so that it can run in a browser", async () => {
    const files = new Set((await readdir("diagnosis")).map((name) => join("diagnosis", name)));
    for (const file of files) {
      for (const [, from] of (await readFile(file, "utf8")).matchAll(
        /^(?:import|export) (?!type )(?:[^;=]* from )?"([^"]+)";$/gm,
      )) {
        const loaded = join(dirname(file), from);
        assert.ok(from.startsWith("."), `${file} loads ${from}`);
        files.add(loaded);
      }
    }
    assert.ok(files.has("api/reasons/reasons.ts"));
  });
});

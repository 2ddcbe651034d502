import assert from "node:assert/strict";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { a, b, useRollouts } from "../hub/rollouts/rig.ts";

describe("nodeward rollout", () => {
  const rig = useRollouts();

  async function ends(code: number, args: string[], pattern: RegExp) {
    assert.match(await rig.nodeward(code, "rollout", ...args), pattern);
  }

  it("shows a halt, undoes the template, pauses and resumes", async () => {
    const { name } = rig.id;
    await rig.create([rig.configMap({ version: "1" })], { nodeSelector: await rig.select("db", a, b) });
    await ends(0, ["status", name, "--wait"], /Complete: 2 of 2/);
    await ends(1, ["undo", name], /has no earlier revision/);
    await rig.setManifests(rig.configMap({ version: "2", "not a key": "" }));
    await ends(1, ["status", name, "--wait"], /node-a Failed: .*\n[^]*is not rolled out: Halted/);
    await Promise.all([
      ends(0, ["status", name], /^Halted: [^]*\nnode-a +Failed[^]*\nREVISION.*\n1 .*\n2 /),
      ends(0, ["status"], new RegExp(`${name} +- +2 +0 +1 +2 +Halted`)),
      ends(1, ["undo", name, "--to-revision", "7"], /no revision 7; it has 1, 2/),
      ends(1, ["pause", "absent"], /there is no NodeRollout absent/),
      ends(0, ["pause", name, "--dry-run"], /Would pause/),
      ends(0, ["undo", name, "--dry-run"], /Would give .* revision 1 again/),
      ends(0, ["undo", name, "--dry-run", "-o", "json"], /^\{\n.*"action": "Undo",\s+"revision": 1,.*\}\n$/s),
    ]);

    await ends(0, ["pause", name], /Paused/);
    await ends(0, ["undo", name], /template of revision 1 again.\nIt is paused/);
    await rig.reaches("Paused", /1 of 2/);
    await ends(1, ["status", name, "--timeout", "1ms"], /gave up waiting/);
    await rig.annotate({ [rolloutAnnotations.restored]: "true" });
    await rig.edit({ paused: null });
    await rig.reaches("Restored", /1 of 2/);
    await rig.edit({ paused: true });
    await ends(0, ["resume", name], /Resumed/);
    const { status } = await rig.reaches("Complete");
    assert.deepEqual(
      status.revisions.map(({ revision }) => revision),
      [2, 3],
    );
    assert.deepEqual([await rig.dataOn(a), (await rig.work(b)).metadata.generation], [{ version: "1" }, 1]);
  });
});

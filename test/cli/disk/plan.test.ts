import assert from "node:assert/strict";
import fc from "fast-check";
import { parseQuantity } from "../../../api/quantity.ts";
import { answer, planFor } from "../../../cli/disk/plan.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const disk = fc.record({
  nodeName: mostly("a", "b"),
  tier: mostly("fast", "slow"),
  consumable: fc.boolean(),
  model: fc.constantFrom("", "QEMU HARDDISK", "x\ndev-9   take", "\u001b[2J"),
});
const previews = fc.array(disk, { maxLength: 4 }).map((disks) => {
  const devices = disks.map(({ tier, ...status }, at) => ({
    metadata: { name: `dev-${at}`, labels: { tier } },
    status: { ...status, path: `/dev/vd${at}`, size: "1Gi", conditions: [{ type: "Consumable", message: "in use" }] },
  }));
  const selected = devices.filter((_, at) => disks[at].nodeName === "a" && disks[at].tier === "fast");
  return { selected, text: answer(planFor({ node: "a", selector: { matchLabels: { tier: "fast" } } }, devices)) };
});
const selectsAny = ({ selected }) => selected.length > 0;

describe("any preview of the disks that a group would take", () => {
  it("offers and counts the free disks that are selected on the node, and no other", () => {
    holdsWhere(previews, selectsAny, ({ selected, text }) => {
      const free = selected.filter(({ status }) => status.consumable).map(({ metadata }) => metadata.name);
      assert.deepEqual(text.match(/dev-\d(?= +take$)/gm) ?? [], free);
      assert.equal(parseQuantity(/with (\S+) in all/.exec(text)[1]), BigInt(free.length) * 2n ** 30n);
    });
  });

  it("has one line for each disk and no terminal escape, whatever a disk calls itself", () => {
    holdsWhere(
      previews,
      selectsAny,
      ({ selected, text }) => text.split("\n").length === selected.length + 2 && !text.includes("\u001b"),
    );
  });
});

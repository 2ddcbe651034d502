import assert from "node:assert/strict";
import fc from "fast-check";
import { planFormat } from "../../../agent/csi/format-plan.ts";
import { xfsOptionsFor } from "../../../agent/mkfs.ts";

const headWith = (offset) => Buffer.alloc(4096).fill(1, offset, offset + 1);
const blank = { signatures: [], head: Buffer.alloc(4096), mayFormat: true, readOnly: false };
const plan = (changes) => planFormat({ ...blank, ...changes });

describe("deciding whether to format", () => {
  it("formats a blank volume, as ext4 unless told otherwise", () => {
    assert.deepEqual(plan({}), { action: "format", fsType: "ext4" });
    assert.deepEqual(plan({ fsType: "xfs" }), { action: "format", fsType: "xfs" });
  });

  for (const [changes, why] of [
    [{ mayFormat: false }, /does not say that it was made empty/],
    [{ history: "copied" }, /is a copy/],
    [{ history: "written" }, /has been written/],
    [{ content: "block" }, /raw block device/],
    [{ content: "ext4" }, /has held ext4/],
    [{ content: "btrfs" }, /has held btrfs/],
    [{ readOnly: true }, /read-only/],
    [{ signatures: ["crypto_LUKS"], mayFormat: false }, /holds crypto_LUKS, not ext4 or xfs/],
    [{ signatures: ["xfs"], content: "xfs", fsType: "ext4" }, /holds xfs, not ext4/],
    [{ signatures: ["ext4", "gpt"], mayFormat: false }, /holds ext4 and gpt/],
    [{ signatures: ["ext4"] }, /was made empty but holds ext4/],
  ]) {
    it(`refuses ${JSON.stringify(changes)}`, () => assert.match(plan(changes).why, why));
  }

  it("refuses a volume with one stray byte at its start", () => {
    assert.match(plan({ head: headWith(4095) }).why, /has been written/);
  });

  it("mounts what is there, and believes the tag over a former tenant's signature", () => {
    assert.deepEqual(plan({ signatures: ["xfs"], mayFormat: false }), { action: "mount", fsType: "xfs" });
    assert.deepEqual(plan({ signatures: ["ext4", "gpt"], content: "ext4" }), { action: "mount", fsType: "ext4" });
  });

  it("mounts a filesystem that LVM shows to have been copied or written to this very volume", () => {
    for (const history of ["copied", "written"]) assert.equal(plan({ signatures: ["ext4"], history }).action, "mount");
  });

  it("starts again only a format that was cut short", () => {
    const cut = { content: "formatting", history: "written", head: headWith(126) };
    assert.equal(plan(cut).action, "format");
    assert.equal(plan({ ...cut, signatures: ["xfs"] }).action, "format");
    assert.equal(plan({ ...cut, signatures: ["xfs"], head: headWith(0) }).action, "mount");
    assert.equal(plan({ ...cut, signatures: ["ext4"] }).action, "mount");
  });

  it("never formats a copy, or a volume that was handed out, whatever else is seen", () => {
    const anything = fc.record({
      signatures: fc.subarray(["ext4", "xfs", "gpt"]),
      head: fc.constantFrom(blank.head, headWith(126)),
      content: fc.constantFrom(undefined, "formatting"),
      fsType: fc.constantFrom(undefined, "ext4", "xfs"),
    });
    const used = ["ext4", "xfs", "block"].map((content) => ({ content }));
    const witness = fc.constantFrom({ history: "copied" }, { mayFormat: false }, ...used);
    const holds = (seen, against) => plan({ ...seen, ...against }).action !== "format";
    fc.assert(fc.property(anything, witness, holds), { numRuns: 500 });
  });
});

describe("the features of a new xfs", () => {
  it("leave out what the kernel cannot mount, in words that mkfs.xfs knows", () => {
    const off = (kernel, mkfs) =>
      xfsOptionsFor(kernel, `mkfs.xfs version ${mkfs}`)
        .join()
        .match(/\w+(?==0)/g) ?? [];
    assert.deepEqual(off("5.4.0-216-generic", "6.1.0"), ["bigtime", "inobtcount", "nrext64"]);
    assert.deepEqual(off("5.4.0", "5.9.0"), []);
    assert.deepEqual(off("5.10.0", "6.1.0"), ["nrext64"]);
    assert.deepEqual(off("6.8.0", "6.12.0"), ["exchange", "parent"]);
    assert.deepEqual(off("6.13.0", "6.13.0"), []);
  });
});

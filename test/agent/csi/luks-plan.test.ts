import assert from "node:assert/strict";
import { planContent } from "../../../agent/backups/backup.ts";
import { planLuks } from "../../../agent/csi/format-plan.ts";
import { damageAdvice } from "../../../agent/node-volumes.ts";

const blank = { signatures: [], head: Buffer.alloc(4096), hasKeyslots: false, mayFormat: true, readOnly: false };
const header = { signatures: ["crypto_LUKS"], head: Buffer.alloc(4096, 1), hasKeyslots: true };
const plan = (...changes) => planLuks(Object.assign({}, blank, ...changes));

describe("deciding whether to write a LUKS header", () => {
  it("writes one on a blank volume, and over one whose making was cut off before it had a passphrase", () => {
    assert.equal(plan().action, "format");
    assert.equal(plan(header, { content: "formatting", history: "written", hasKeyslots: false }).action, "format");
  });

  it("opens one that has a passphrase, even if nothing is inside yet", () => {
    for (const known of [
      { content: "formatting" },
      { content: "luks:xfs" },
      { history: "copied" },
      { mayFormat: false },
    ])
      assert.equal(plan(header, known).action, "open");
  });

  for (const [changes, why] of [
    [{ mayFormat: false }, /does not say that it was made empty/],
    [{ history: "copied" }, /is a copy/],
    [{ history: "written" }, /has been written/],
    [{ readOnly: true }, /read-only/],
    [{ content: "luks:ext4" }, /shows no LUKS header.*has held luks:ext4/],
    [{ content: "ext4", signatures: ["ext4"] }, /holds ext4 that is not encrypted/],
    [{ content: "block", signatures: ["crypto_LUKS"], hasKeyslots: true }, /raw device's data that is not encrypted/],
    [{ content: "formatting", signatures: ["ext4"] }, /holds ext4, not LUKS2/],
    [{ content: "luks", signatures: ["crypto_LUKS"] }, /holds crypto_LUKS, not LUKS2 with a passphrase/],
    [{ signatures: ["crypto_LUKS"], hasKeyslots: true }, /may be a former volume's/],
  ]) {
    it(`refuses ${JSON.stringify(changes)}`, () => assert.match(plan(changes).why, why));
  }
});

describe("an encrypted volume", () => {
  it("is backed up as ciphertext, unless there is nothing in it yet", () => {
    const contents = ["luks:ext4", "luks:block", "luks", undefined, "formatting"];
    assert.deepEqual(
      contents.map((content) => planContent({ ...header, content })),
      ["luks", "luks", "luks", "luks", "blank"],
    );
  });

  it("is to be repaired through a mapping", () => {
    assert.match(damageAdvice("luks:xfs", "/dev/a/b"), /open \/dev\/a\/b repair && xfs_repair \/dev\/mapper\/repair;/);
  });
});

import assert from "node:assert/strict";
import { assertSent, planContent } from "../../../agent/backups/backup.ts";
import { runsToWrite } from "../../../agent/backups/device.ts";
import { defaultLimits, planShares, Slots } from "../../../agent/backups/limits.ts";
import { pageQuery, parsePage } from "../../../proto/s3-xml.ts";
import { loggedScope } from "../../support/rig.ts";

const mebibyte = 2 ** 20;

describe("the decisions of a node's backups", () => {
  it("takes a volume for blank only if it is seen to be", () => {
    const [zeros, written] = [Buffer.alloc(4096), Buffer.alloc(4096).fill(1, 4095)];
    const plan = (changes) => planContent({ signatures: [], head: zeros, ...changes });
    assert.equal(plan({}), "blank");
    assert.equal(plan({ content: "formatting", signatures: ["xfs"], head: written }), "blank");
    assert.equal(plan({ signatures: ["xfs"], head: written }), "xfs");
    for (const found of [
      { head: written },
      { head: zeros.subarray(1) },
      { history: "written" },
      { signatures: ["btrfs"] },
      { signatures: ["ext4", "gpt"] },
      { content: "block", signatures: ["ext4"] },
      { content: "of a later release" },
    ])
      assert.equal(plan(found), "block");
  });

  it("takes neither exit code 3 nor a missing summary for success", () => {
    const outcome = { code: 0, complaint: "", errors: [], errorCount: 0 };
    assert.equal(assertSent(outcome, { snapshot_id: "id" }, undefined), "id");
    assert.throws(() => assertSent({ ...outcome, code: 3 }, { snapshot_id: "id" }, undefined), {
      reason: "Unreadable",
    });
    assert.throws(() => assertSent(outcome, {}, undefined), { reason: "ResticFailed" });
  });

  it("leaves the agent 256 MiB of any memory limit", () => {
    for (let limit = 256 * mebibyte; limit < 2 ** 34; limit += 97 * mebibyte) {
      const { jobsInAll, memoryBytes } = planShares(defaultLimits, limit);
      assert.ok(jobsInAll >= 1 && jobsInAll * memoryBytes <= limit - 256 * mebibyte);
    }
    const unlimited = planShares(defaultLimits, Number.POSITIVE_INFINITY);
    assert.deepEqual(unlimited, { jobsOfAKind: 2, jobsInAll: 4, memoryBytes: 2048 * mebibyte });
  });

  it("runs one job in a repository, and lets a restore pass the backups", async () => {
    const { scope, stop } = loggedScope("slots");
    const slots = new Slots({ jobsOfAKind: 2, jobsInAll: 3 });
    const [ends, queued] = [new Map(), []];
    const run = (name, kind, ...repositories) =>
      slots.run(
        scope,
        { kind, repositories },
        () => queued.push(name),
        () => new Promise((end) => ends.set(name, end)),
      );
    const first = run("first", "backup", "a");
    const others = [run("same", "backup", "a"), run("second", "backup", "b"), run("third", "backup", "c")];
    void Promise.allSettled([...others, run("restore", "restore"), run("too many", "restore")]);
    await new Promise(setImmediate);
    assert.deepEqual([...ends.keys()], ["first", "second", "restore"]);
    assert.deepEqual(queued, ["same", "third", "too many"]);
    ends.get("first")();
    await first;
    await new Promise(setImmediate);
    assert.deepEqual([...ends.keys()].slice(3), ["same"]);
    await stop();
  });

  it("reads a page of a listing, and never a part of one", () => {
    const pageOf = (inside) => `<ListBucketResult><IsTruncated>true</IsTruncated>${inside}</ListBucketResult>`;
    const token = "<NextContinuationToken>a&amp;&#x2B;&#34;=</NextContinuationToken>";
    const page = pageOf(
      `${token}<Contents><Key>r/a</Key><Size>7</Size></Contents><Contents><Key>r/b/</Key></Contents>`,
    );
    const { objects, next } = parsePage(page);
    assert.deepEqual(objects, [{ key: "r/a", sizeBytes: 7 }]);
    const first = { "list-type": "2", prefix: "r/" };
    assert.deepEqual(pageQuery("r/", next), { ...first, "start-after": "r/a" });
    assert.deepEqual(pageQuery("r/", parsePage(pageOf(token)).next), { ...first, "continuation-token": 'a&+"=' });
    for (const cursor of ["prefix=another/", "start-after=another/"]) assert.deepEqual(pageQuery("r/", cursor), first);
    for (const bad of [page.slice(0, -5), "<html></html>", pageOf("")]) assert.equal(parsePage(bad), undefined);
    // From a server that does not heed the cursor.
    assert.equal(parsePage(page, next), undefined);
  });

  it("leaves out zeros only where the volume is sure to read as zeros", () => {
    const piece = Buffer.alloc(4 * 65_536 + 512);
    for (const at of [65_535, 65_536, piece.length - 1]) piece[at] = 1;
    const whole = [[0, piece.length]];
    assert.deepEqual(runsToWrite(piece, undefined), whole);
    for (const chunkBytes of [3n * 65_536n, 4n * 65_536n, 2n ** 21n])
      assert.deepEqual(runsToWrite(piece, { zeroes: false, chunkBytes }), whole);
    assert.deepEqual(runsToWrite(piece, { zeroes: true, chunkBytes: 2n ** 21n }), [
      [0, 2 * 65_536],
      [4 * 65_536, piece.length],
    ]);
  });
});

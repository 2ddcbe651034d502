import assert from "node:assert/strict";
import { backupAnnotations } from "../../../api/backup-names.ts";
import { timestamp } from "../../../api/object.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { sharedControlPlane } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { backupRig, conditionOf } from "./rig.ts";

const dayMs = 86_400_000;

describe("a BackupPolicy", () => {
  let rig, shop, data, wal, lone;

  before(async () => {
    rig = await backupRig(await sharedControlPlane());
    shop = await rig.tenant();
    const labels = { app: "postgres" };
    [data, wal, lone] = await Promise.all(["data", "wal", "lone"].map((name) => shop.claim(name, { labels })));
    await shop.claim("cache");
    const volumes = ["data", "wal", "cache"].map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));
    const pod = {
      metadata: { namespace: shop.namespace, name: "postgres" },
      spec: { containers: [{ name: "c", image: "none" }], volumes },
    };
    await eventually(() => rig.client.create(pods, pod));
  });
  after(() => rig?.stop());

  // It is never due while the test runs, unless its last run is moved into the past.
  const hour = (new Date().getUTCHours() + 12) % 24;
  const spec = (more = {}) => ({ storeName: rig.storeName, schedule: `0 ${hour} * * *`, spread: "0", ...more });
  const missDays = (name: string, days: number) =>
    shop.policies.setStatus(name, { lastScheduleTime: timestamp(Date.now() - days * dayMs) });
  const ranOnce = (name: string) =>
    shop.policies.until(name, ({ lastScheduleTime }) => Date.now() - Date.parse(lastScheduleTime) < dayMs);
  const madeBy = async (name: string) =>
    (await shop.backups.all()).filter(({ metadata }) => metadata.labels?.["nodeward.dev/backup-policy"] === name);

  it("runs once after an outage, and has the claims of one pod cut at one instant", async () => {
    rig.node.isPaused = true;
    await shop.policies.create(
      "nightly",
      spec({ claimSelector: { matchLabels: { app: "postgres" } }, keep: { last: 1 } }),
    );
    assert.equal((await shop.policies.reason("nightly", "Scheduled")).message, "it backs up 3 claims");
    assert.deepEqual(await madeBy("nightly"), []);
    await missDays("nightly", 15);
    await ranOnce("nightly");
    const volumesOf = async (claim) =>
      (await rig.node.itemFor(claim.volumeName)).backup.volumes.map(({ name }) => name);
    assert.deepEqual(await volumesOf(data), [String(data.volumeName), String(wal.volumeName)].sort());
    assert.deepEqual(await volumesOf(lone), [lone.volumeName]);

    await missDays("nightly", 2);
    await ranOnce("nightly");
    assert.equal((await madeBy("nightly")).length, 3);
    rig.node.resume();
    await shop.policies.until("nightly", ({ lastSuccessfulTime }) => lastSuccessfulTime);
    const cuts = Object.fromEntries(
      (await madeBy("nightly")).map(({ spec, status }) => [spec.claimName, [status.runID, status.cutAt]]),
    );
    assert.deepEqual(cuts.data, cuts.wal);
    assert.notEqual(cuts.data[0], cuts.lone[0]);
  });

  it("keeps the last good backup while later ones fail, and says so", async () => {
    const [good] = (await madeBy("nightly")).filter(({ spec }) => spec.claimName === "lone");
    await eventually(() => assert.ok(Date.now() - Date.parse(good.status.completedAt) > 1000));
    rig.node.isPaused = true;
    await shop.begin("failing", "lone", { labels: good.metadata.labels });
    const progress = { phase: "Failed", reason: "Unreadable", message: "a bad sector" };
    rig.node.report(await rig.node.itemFor(lone.volumeName), "Created", {
      volumes: [{ name: lone.volumeName, progress }],
    });
    assert.match((await shop.policies.reason("nightly", "BackupFailed", "UpToDate")).message, /failed: lone$/);
    assert.equal((await shop.backups.get(good.metadata.name)).metadata.deletionTimestamp, undefined);

    rig.node.resume();
    const next = await shop.backUp("next", "lone", { labels: good.metadata.labels });
    await shop.policies.reason("nightly", "UpToDate", "UpToDate");
    await shop.backups.gone(good.metadata.name);
    assert.deepEqual(await rig.keysIn(`${good.status.repository}/snapshots`), [next.status.snapshotID]);
  });

  it("says which claims are overdue", async () => {
    const old = timestamp(Date.now() - 2 * dayMs);
    await shop.backups.setStatus("next", { cutAt: old, completedAt: old });
    assert.match((await shop.policies.reason("nightly", "Overdue", "UpToDate")).message, /backup: lone$/);
    assert.equal((await shop.policies.get("nightly")).status.overdueClaims, 1);
  });

  it("spreads its starts, fails a backup whose claim has gone meanwhile, and begins nothing while suspended", async () => {
    await shop.policies.create("spread", spec({ spread: "9999h", suspend: true }));
    await shop.policies.reason("spread", "Suspended");
    await missDays("spread", 2);
    await shop.policies.patch("spread", { spec: { timeZone: "Etc/UTC" } });
    await shop.policies.until("spread", ({ observedGeneration }) => observedGeneration === 2);
    assert.deepEqual(await madeBy("spread"), []);
    await shop.policies.patch("spread", { spec: { suspend: false } });
    await ranOnce("spread");
    const made = await madeBy("spread");
    assert.equal(new Set(made.map(({ metadata }) => metadata.annotations[backupAnnotations.notBefore])).size, 2);
    const { name } = made.find(({ spec }) => spec.claimName === "lone").metadata;
    assert.match((await shop.backups.reason(name, "Queued")).message, /it starts at 2/);
    await rig.client.delete(claims, { namespace: shop.namespace, name: "lone" });
    await eventually(async () =>
      assert.equal(await rig.client.get(claims, { namespace: shop.namespace, name: "lone" }), undefined),
    );
    await shop.backups.annotate(name, { [backupAnnotations.notBefore]: null });
    assert.equal(conditionOf(await shop.backups.phase(name, "Failed")).reason, "ClaimNotFound");
  });

  it("names what keeps it from running, at apply where that can be known", async () => {
    const refusals = [
      [{ schedule: "0 24 * * *" }, /must be a minute/],
      [{ schedule: "0 0 3 * * *" }, /must be a minute/],
      [{ schedule: "TZ=UTC 0 3 * * *" }, /must be a minute/],
      [{ timeZone: "Europe/Berlim" }, /Europe\/Berlim/],
      [{ keep: {} }, /must keep something/],
      [{ keep: { last: 0 } }, /must keep something/],
      [{ spread: "soon" }, /must be a duration/],
    ];
    for (const [change, message] of refusals) await assert.rejects(shop.policies.create("bad", spec(change)), message);
    const troubles = {
      InvalidSchedule: { schedule: "0 0 30 2 *" },
      StoreNotReady: {
        storeName: "absent",
        schedule: "5/10 1-3,7 29 FEB ?",
        timeZone: "America/Argentina/Buenos_Aires",
      },
      NoClaims: { claimSelector: { matchLabels: { app: "typo" } } },
    };
    for (const [reason, change] of Object.entries(troubles)) {
      await shop.policies.create(reason.toLowerCase(), spec(change));
      await shop.policies.reason(reason.toLowerCase(), reason);
    }
  });
});

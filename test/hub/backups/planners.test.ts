import assert from "node:assert/strict";
import fc from "fast-check";
import { claimOfRepository, isGood, lastGoodBackup, newestFirst } from "../../../api/backup-names.ts";
import { timestamp } from "../../../api/object.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { planResult, planStart } from "../../../hub/backups/backup-plan.ts";
import { OpenStore } from "../../../hub/backups/open-store.ts";
import { cutsOf, planRetention, planRun } from "../../../hub/backups/policy-plan.ts";
import { delayMsOf, Schedule } from "../../../hub/backups/schedule.ts";
import { planReading } from "../../../hub/backups/upkeep.ts";
import { holdsWhere } from "../../support/properties.ts";

const at = Date.parse;
const uid = "11111111-2222-3333-4444-555555555555";
const store = { metadata: { name: "offsite", creationTimestamp: "2030-01-01T00:00:00Z" } };
const policyWith = (spec) => ({
  metadata: { namespace: "shop", name: "nightly", uid: "policy" },
  spec: { storeName: "offsite", ...spec },
});
const claimNamed = (name) => ({ metadata: { namespace: "shop", name, uid: `uid-${name}` } });
const namesOf = (objects) => objects.map(({ metadata }) => metadata.name);

function backupAt(cutAt: string, { state = "Good", claim = "a", policyUid = "policy", ...status } = {}) {
  const marks = {
    labels: { "nodeward.dev/backup-policy": "nightly" },
    annotations: { "nodeward.dev/backup-policy-uid": policyUid },
  };
  const conditions = [{ type: "Ready", status: state === "Good" ? "True" : "False" }];
  const phase = state === "Failed" ? state : "Succeeded";
  return {
    metadata: { namespace: "shop", name: cutAt, ...marks },
    spec: { storeName: "offsite", claimName: "data" },
    status: {
      phase,
      cutAt,
      completedAt: cutAt,
      repository: claim,
      claim: { namespace: "shop", uid: claim },
      conditions,
      ...status,
    },
  };
}

function keptBy(spec, backups, claimUids = ["a"]) {
  const expired = planRetention(policyWith(spec), store, backups, new Set(claimUids));
  return backups.filter((each) => !expired.includes(each));
}

describe("a backup schedule", () => {
  const runsOf = (schedule, from: string, count: number) => {
    let time = at(from);
    return Array.from({ length: count }, () => timestamp((time = schedule.next(time))));
  };

  it("follows its time zone, and runs once on the nights when the clocks change", () => {
    const schedule = Schedule.parse("30 2 * * *", "Europe/Berlin");
    assert.deepEqual(runsOf(schedule, "2027-03-27T00:00:00Z", 3), [
      "2027-03-27T01:30:00Z",
      "2027-03-28T01:30:00Z",
      "2027-03-29T00:30:00Z",
    ]);
    assert.deepEqual(runsOf(schedule, "2027-10-30T00:00:00Z", 3), [
      "2027-10-30T00:30:00Z",
      "2027-10-31T00:30:00Z",
      "2027-11-01T01:30:00Z",
    ]);
    assert.equal(schedule.due(at("2027-10-31T00:30:00Z"), at("2027-10-31T01:45:00Z")), undefined);
    for (const minute of ["00:59", "01:00", "01:29", "01:31", "02:00", "09:00"]) {
      assert.equal(
        schedule.due(at("2027-03-27T01:30:00Z"), at(`2027-03-28T${minute}:00Z`)),
        minute > "01:30" ? at("2027-03-28T01:30:00Z") : undefined,
      );
    }
  });

  it("reads what a CronJob reads", () => {
    const firsts = {
      "@midnight": "2027-01-02T00:00:00Z",
      "@annually": "2028-01-01T00:00:00Z",
      "5/20 * * * ?": "2027-01-01T00:05:00Z",
      "0 0 15 * MON": "2027-01-04T00:00:00Z",
      "0 0 * * 7": "2027-01-03T00:00:00Z",
    };
    for (const [text, first] of Object.entries(firsts))
      assert.deepEqual(runsOf(Schedule.parse(text), "2027-01-01T00:00:00Z", 1), [first]);
    assert.match(Schedule.parse("0 0 30 2 *"), /cannot be followed/);
  });

  it("is due once after any outage, and overdue half an interval after a missed run", () => {
    assert.equal(Schedule.parse("* * * * *").due(0, at("2027-01-01T10:20:30Z")), at("2027-01-01T10:20:00Z"));
    const nightly = Schedule.parse("0 3 * * *");
    assert.equal(nightly.due(at("2027-01-01T03:00:00Z"), at("2027-01-16T02:59:59Z")), at("2027-01-15T03:00:00Z"));
    assert.equal(nightly.due(at("2027-01-15T03:00:00Z"), at("2027-01-16T03:00:00Z")), at("2027-01-16T03:00:00Z"));
    assert.equal(timestamp(nightly.overdueAt(at("2027-01-01T03:20:00Z"))), "2027-01-02T15:10:00Z");
  });

  it("spreads a fleet evenly over ten minutes, or over a quarter of a short interval", () => {
    assert.deepEqual(
      ["0 3 * * *", "*/4 * * * *"].map((text) => Schedule.parse(text).spreadMs(0)),
      [600_000, 60_000],
    );
    const perMinute = Array(10).fill(0);
    for (let claim = 0; claim < 1000; claim++) perMinute[Math.floor(delayMsOf(`claim ${claim}`, 600_000) / 60_000)]++;
    assert.ok(perMinute.length === 10 && perMinute.every((count) => count > 60 && count < 140), perMinute.join());
  });
});

describe("a policy's run", () => {
  const claims = ["a", "b", "c", "d"].map(claimNamed);

  it("joins the claims of pods that share one", () => {
    const mounts = [
      ["shop/a", "shop/b"],
      ["shop/c", "shop/b", "shop/unselected"],
    ];
    assert.deepEqual(cutsOf(claims, mounts).map(namesOf), [["a", "b", "c"], ["d"]]);
  });

  it("finishes itself under the same names, and leaves out a cut whose last has not ended", () => {
    const plan = (scheduledMs, existing) =>
      planRun(policyWith(), [claims.slice(0, 2), [claims[2]]], existing, { scheduledMs, nowMs: 0, spreadMs: 0 });
    const first = plan(at("2027-01-01T03:00:00Z"), []);
    assert.match(first[0].metadata.name, /^nightly-a-20270101-0300-\w{5}$/);
    assert.deepEqual(plan(at("2027-01-01T03:00:00Z"), [first[0]]), first);
    assert.deepEqual(
      plan(at("2027-01-02T03:00:00Z"), [first[0]]).map(({ spec }) => spec.claimName),
      ["c"],
    );
  });
});

describe("retention", () => {
  it("keeps the newest of each day, week and month, in the policy's time zone", () => {
    const daily = Array.from({ length: 70 }, (_, day) =>
      backupAt(timestamp(at("2027-01-01T23:30:00Z") + day * 86_400_000)),
    );
    const days = (spec) => namesOf(keptBy(spec, daily)).map((name) => name.slice(5, 10));
    const keep = { last: 1, daily: 2, weekly: 3, monthly: 3 };
    assert.deepEqual(days({ keep }), ["01-31", "02-28", "03-07", "03-10", "03-11"]);
    assert.deepEqual(days({ keep, timeZone: "Europe/Berlin" }), ["01-30", "02-27", "03-06", "03-10", "03-11"]);
    assert.equal(days({}).length, 70);
  });

  it("never removes a claim's last good backup, and keeps as many good ones as `last` says", () => {
    const backup = fc.tuple(fc.nat(2000), fc.constantFrom("Good", "Damaged", "Failed"), fc.constantFrom("a", "b"));
    const cases = fc.record({
      backups: fc
        .uniqueArray(backup, { selector: ([hour]) => hour, size: "medium", maxLength: 15 })
        .map((all) => all.map(([hour, state, claim]) => backupAt(timestamp(hour * 3_600_000), { state, claim }))),
      keep: fc.record({ last: fc.nat(3), weekly: fc.nat(2) }),
    });
    holdsWhere(
      cases,
      ({ backups, keep }) => keptBy({ keep }, backups).length < backups.length,
      ({ backups, keep }) => {
        const kept = keptBy({ keep }, backups);
        for (const claim of ["a", "b"]) {
          const good = backups.filter((each) => isGood(each) && each.status.repository === claim).sort(newestFirst);
          assert.ok(good.slice(0, Math.max(1, keep.last)).every((each) => kept.includes(each)));
        }
        assert.deepEqual(keptBy({ keep }, kept), kept);
      },
    );
  });

  it("leaves alone what an earlier namespace, another cluster, another policy or a person made", () => {
    const pair = (year, more) => [1, 2].map((month) => backupAt(`${year}-0${month}-01T00:00:00Z`, more));
    const counts = (backups) => keptBy({ keep: { last: 1 } }, backups).length;
    assert.equal(counts(pair(2027, { policyUid: "earlier", found: true })), 1);
    assert.equal(counts(pair(2027, { policyUid: "earlier", claim: "gone" })), 2);
    assert.equal(counts(pair(2031, { found: true })), 2);
    for (const labels of [{}, { "nodeward.dev/backup-policy": "hourly" }]) {
      assert.equal(counts(pair(2027).map((each) => ({ ...each, metadata: { ...each.metadata, labels } }))), 2);
    }
  });
});

describe("a check", () => {
  const reading = (checks, { check, backup = backupAt("1"), dataBytes = 2 ** 30 } = {}) => {
    const { part, parts } = planReading({ spec: { check }, status: { checks } }, [backup], dataBytes);
    return `${part}/${parts}`;
  };

  it("reads a large repository part by part, and no less than readPercent", () => {
    assert.deepEqual(
      [8, 9, 10].map((checks) => reading(checks)),
      ["9/10", "10/10", "1/10"],
    );
    assert.equal(reading(4, { check: { readPercent: 30 } }), "2/3");
  });

  it("reads all of a small one, of one that a person asks about, and of one whose damage was not repaired", () => {
    const asked = { metadata: { annotations: { "nodeward.dev/verify": "now" } } };
    const suspect = backupAt("1", { conditions: [{ type: "Verified", status: "False", reason: "RepositoryDamaged" }] });
    for (const given of [{ dataBytes: 2 ** 30 - 1 }, { backup: asked }, { backup: suspect }])
      assert.equal(reading(4, given), "1/1");
  });
});

describe("what is stored of a backup", () => {
  const spec = { s3: { endpoint: "http://127.0.0.1", bucket: "backups", prefix: "prod" }, secretName: "offsite" };
  const opened = new OpenStore(spec, {
    AWS_ACCESS_KEY_ID: "id",
    AWS_SECRET_ACCESS_KEY: "secret",
    BACKUP_KEY: "0123456789abcdef",
  });

  it("has no path that leads out of its store", () => {
    assert.deepEqual(claimOfRepository(spec, `prod/shop/data/${uid}`), { namespace: "shop", name: "data", uid });
    for (const path of [
      `production/shop/data/${uid}`,
      `prod/shop/../${uid}`,
      `prod/_nodeward/keys/${uid}`,
      `prod/a/b/c/${uid}`,
      `prod/shop/data/${uid}\n`,
    ]) {
      assert.equal(claimOfRepository(spec, path), undefined);
    }
  });

  it("can be read as the first release wrote it", async () => {
    const address = { repository: `prod/shop/data/${uid}`, snapshotID: "a".repeat(64) };
    const stored = {
      [`prod/_nodeward/backups/shop/data/${uid}/${"a".repeat(64)}`]:
        "4zksqa9bklD6ZY+bEj0Qr6byQ2cV3vww1DmesnjO297x1klFnRYWHbaYqR4FnNFnimK/ByJSX4LCKm2HkQz63Enf8kIl6PeIYRyJJdgJxXK6ddT+GIgvSw3etlEsvEjSa9mNkL6WqJr4UgH5gXOXuPqZm/oox27fxa0/QOJy9H7q",
    };
    const moved = { ...address, repository: `prod/other/data/${uid}` };
    const [[key, record]] = Object.entries(stored);
    opened.bucket.get = async (asked) =>
      [key, key.replace("shop", "other")].includes(asked) ? Buffer.from(record, "base64") : undefined;
    assert.deepEqual(
      [opened.keyID, opened.passwordOf(address.repository)],
      ["048ac241ad2c7c13", "88793509d8d4f6b40613ecd062e7718d6738326c091cd0b3e10f75afc0758265"],
    );
    assert.deepEqual(await opened.readRecord(address), { version: 1, name: "first", uid, status: { content: "ext4" } });
    assert.equal(await opened.readRecord(moved), "unreadable");
  });

  it("has a time within its run, whatever the node's clock says", () => {
    const running = { status: { volumeName: "v", startedAt: "2027-01-01T03:00:00Z" } };
    const volumes = [
      {
        name: "v",
        progress: { phase: "Succeeded", totalBytes: "1" },
        snapshotId: "a".repeat(64),
        content: "xfs",
        volumeBytes: "1",
        addedBytes: "1",
      },
    ];
    const cuts = ["1970-01-01T00:00:00Z", "2027-01-01T03:01:00Z", "2099-01-01T00:00:00Z"];
    assert.deepEqual(
      cuts.map((cutAt) => planResult(running, { volumes, cutAt }, at("2027-01-01T04:00:00Z")).cutAt.slice(11)),
      ["03:00:00Z", "03:01:00Z", "04:00:00Z"],
    );
  });

  it("gives a claim its own last good backup before a namesake's", () => {
    const backups = [
      backupAt("1", { claim: "own" }),
      backupAt("2", { claim: "namesake" }),
      backupAt("3", { claim: "own", state: "Damaged" }),
    ];
    const last = (claimUid) =>
      lastGoodBackup(backups, { namespace: "shop", name: "data", uid: claimUid }).metadata.name;
    assert.deepEqual([last("own"), last("new")], ["1", "2"]);
  });
});

describe("the start of a backup", () => {
  it("records the attributes class that the volume has, and not one that its claim still waits for", () => {
    const claim = {
      metadata: { namespace: "shop", name: "db", uid: "1" },
      spec: { volumeAttributesClassName: "gold" },
    };
    const csi = { driver: "csi.nodeward.dev", volumeHandle: "db" };
    const source = {
      claim,
      pv: { spec: { csi, volumeAttributesClassName: "silver" } },
      volume: { metadata: { annotations: { [storageAnnotations.uuid]: "uuid" } } },
      nodeName: "node-1",
    };
    const status = planStart({ metadata: {}, spec: { claimName: "db" } }, { spec: { s3: {} } }, source, 0);
    assert.equal(status.claim.volumeAttributesClassName, "silver");
  });
});

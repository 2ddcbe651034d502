import assert from "node:assert/strict";
import { restoreRequestAnnotation, restoreRequestOf } from "../../../api/restore-request.ts";
import { lastBackupsOf } from "../../../cli/backup/last-backups.ts";
import { planSource } from "../../../hub/claims/in-place-plan.ts";
import { fitTogether } from "../../../hub/claims/placer.ts";
import { planFromBackup } from "../../../hub/claims/source-plans.ts";
import { planSwap, swapRecordFor } from "../../../hub/volume-swap.ts";

const mebibyte = 2n ** 20n;

const backupOf = (claimName: string, cutAt: string, status = {}) => ({
  metadata: { namespace: "shop", name: `${claimName}-${cutAt}` },
  spec: { storeName: "offsite", claimName },
  status: {
    phase: "Succeeded",
    cutAt,
    runID: cutAt,
    repository: "shop/db/uid",
    snapshotID: "a".repeat(64),
    content: "ext4",
    volumeBytes: 8 * 2 ** 20,
    claim: { namespace: "shop", uid: claimName, volumeMode: "Filesystem", size: "8Mi" },
    conditions: [{ type: "Ready", status: "True", reason: "Stored", message: "its node was lost" }],
    ...status,
  },
});
const claim = {
  metadata: { namespace: "shop", name: "db", uid: "claim" },
  spec: { resources: { requests: { storage: "8Mi" } } },
};
const pvOf = (csi: object) => ({
  metadata: {
    name: "pv",
    uid: "old",
    annotations: { "pv.kubernetes.io/provisioned-by": csi.driver },
    finalizers: ["theirs"],
  },
  spec: { csi, capacity: { storage: "8Mi" }, claimRef: claim.metadata, persistentVolumeReclaimPolicy: "Delete" },
});
const volumeOf = (actualSize: string, annotations = {}) => ({
  metadata: { name: "new", annotations: { "nodeward.dev/uuid": "N", ...annotations } },
  status: { actualSize },
});
const formattable = pvOf({
  driver: "csi.nodeward.dev",
  volumeHandle: "old",
  fsType: "xfs",
  volumeAttributes: { "nodeward.dev/uuid": "O", "nodeward.dev/may-format": "true" },
});

describe("planning a swap", () => {
  const recordFor = (pv, more = {}) => swapRecordFor(pv, { volume: volumeOf("8Mi"), node: "b", isCopy: true, ...more });

  it("lets a volume be formatted only if it is a copy of one that could be, or is known to be blank", () => {
    const foreign = pvOf({ ...formattable.spec.csi, driver: "topolvm.io" });
    const records = [
      recordFor(formattable),
      recordFor(formattable, { isCopy: false }),
      recordFor(foreign),
      recordFor(formattable, { isCopy: false, blankAs: "ext4" }),
    ];
    assert.deepEqual(
      records.map(({ pv: { spec } }) => [spec.csi.fsType, spec.csi.volumeAttributes["nodeward.dev/may-format"]]),
      [
        ["xfs", "true"],
        [undefined, undefined],
        [undefined, undefined],
        ["ext4", "true"],
      ],
    );
    const { metadata } = records[2].pv;
    assert.deepEqual(
      [metadata.finalizers, Object.values(metadata.annotations)],
      [["nodeward.dev/volume"], ["csi.nodeward.dev"]],
    );
  });

  it("refuses a smaller volume, and leaves alone a stranger that has taken the name", () => {
    assert.throws(() => recordFor(formattable, { volume: volumeOf("4Mi") }), /is smaller/);
    const stranger = { ...formattable, metadata: { name: "pv", uid: "stranger" } };
    assert.equal(planSwap(recordFor(formattable), stranger, claim).do, "blocked");
  });
});

describe("planning a restore", () => {
  const plan = (status, target = {}) =>
    planFromBackup("b", backupOf("db", "1", status), {
      volumeMode: "Filesystem",
      fsType: "ext4",
      sizeBytes: 7n * mebibyte,
      isEncrypted: false,
      ...target,
    });

  it("makes a volume of the backup's size for a claim that asks for what its source did", () => {
    assert.equal(plan({}).sizeBytes, 8n * mebibyte);
    assert.equal(plan({ content: "blank" }, { fsType: "xfs" }).sizeBytes, 8n * mebibyte);
  });

  it("refuses a backup that has failed, or that its store has lost", () => {
    assert.match(plan({ phase: "Failed" }).why, /has Failed: its node was lost/);
    assert.match(plan({ missing: true }).why, /no longer in its store/);
  });

  it("gives a claim back only a volume that a restore took from that claim, and keeps only so many", () => {
    const source = { claim, pv: formattable, replaced: [] };
    const back = (size: string, annotations) =>
      planSource({ ...source, wanted: { volume: "new" }, target: volumeOf(size, annotations) }, false);
    const marks = { "nodeward.dev/replaced": "shop/db", "nodeward.dev/fence": "id" };
    assert.equal(back("8Mi", marks), "replaced");
    assert.match(back("4Mi", marks).why, /the claim has grown/);
    for (const others of [{}, { ...marks, "nodeward.dev/replaced": "blog/db" }, { "nodeward.dev/replaced": "shop/db" }])
      assert.match(back("8Mi", others).why, /is not a volume that a restore has replaced for this claim/);
    const crowded = { ...source, wanted: { backup: "b" }, backup: backupOf("db", "1"), replaced: ["a", "b", "c"] };
    assert.match(planSource(crowded, false).why, /3 replaced volumes are kept for it, which is the limit/);
  });

  it("takes an annotation for a request only if it is whole and names its own claim", () => {
    const read = (text: string) =>
      restoreRequestOf({ metadata: { name: "db", annotations: { [restoreRequestAnnotation]: text } } });
    const wanted = { name: "db", pv: "old", backup: "b" };
    const request = { id: crypto.randomUUID(), claims: [wanted] };
    assert.deepEqual(read(JSON.stringify(request)), request);
    const lists = [[], [null], [wanted, wanted], [{ ...wanted, name: "other" }], [{ ...wanted, volume: "v" }]];
    const wrong = [null, 7, { ...request, id: "a,b" }, ...lists.map((claims) => ({ ...request, claims }))];
    for (const text of ["nightly", ...wrong.map((each) => JSON.stringify(each))])
      assert.equal(read(text), "invalid", text);
  });

  it("fits a pod's volumes together, and counts no space twice", () => {
    const offers = [
      ["a", 100n],
      ["b", 60n],
    ].map(([group, free]) => ({ group, freeBytes: free * mebibyte, extentBytes: 4n * mebibyte }));
    const fit = (...sizes: bigint[]) =>
      fitTogether(sizes.map((size) => ({ sizeBytes: size * mebibyte, options: {}, offers })));
    assert.deepEqual(
      fit(50n, 90n).shapes.map(({ lvmVolumeGroupName }) => lvmVolumeGroupName),
      ["b", "a"],
    );
    assert.match(fit(70n, 90n).why, /not enough space for 70Mi/);
  });
});

describe("the last backups of several claims", () => {
  const podOf = (...names: string[]) => ({
    metadata: { namespace: "shop", name: names.join() },
    spec: { volumes: names.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })) },
  });
  /** From names such as `data-2`. Those of one number were cut together. */
  const cuts = (...names: string[]) => names.map((name) => backupOf(...name.split("-")));
  const choose = (backups, names: string[], pods = []) =>
    lastBackupsOf(
      { namespace: "shop", backups, pods },
      names.map((name) => ({ name, uid: name })),
    );
  const last = (...given) => choose(...given).map((each) => each?.backup.metadata.name);

  it("are the newest that were cut together, over a newer one of only one claim, which is named", () => {
    const backups = cuts("data-1", "wal-1", "data-2", "wal-2", "data-3");
    assert.deepEqual(last(backups, ["data", "wal", "cache"]), ["data-2", "wal-2", undefined]);
    assert.deepEqual(last(backups, ["data"]), ["data-3"]);
    const [data, wal] = choose(backups, ["data", "wal"]);
    assert.match(data.note, /^older than data-3,/);
    assert.equal(wal.note, undefined);
  });

  it("are each one's own for claims of different pods, although they were once backed up together", () => {
    const backups = cuts("a-1", "b-1", "a-2", "b-3");
    assert.deepEqual(last(backups, ["a", "b"], [podOf("a"), podOf("b")]), ["a-2", "b-3"]);
    assert.deepEqual(last(backups, ["a", "b"], [podOf("a", "b")]), ["a-1", "b-1"]);
    const onTwoNodes = ["a", "b"].map((name) => backupOf(name, "1", { runID: "run", nodeName: name }));
    assert.deepEqual(last([...onTwoNodes, ...cuts("a-2")], ["a", "b"]), ["a-2", "b-1"]);
  });

  it("agree for each pod, when the claims of two are named", () => {
    const backups = cuts("a-1", "alog-1", "b-2", "blog-2", "a-3");
    assert.deepEqual(last(backups, ["a", "b", "alog", "blog"]), ["a-1", "b-2", "alog-1", "blog-2"]);
  });

  it("agree with no pod to go by, after runs in which each claim failed in turn", () => {
    const run = (runID: string, failed: string) =>
      ["data", "wal"].map((name) => backupOf(name, runID, { runID, ...(name === failed && { phase: "Failed" }) }));
    assert.deepEqual(last([...run("1"), ...run("2", "wal"), ...run("3", "data")], ["data", "wal"]), [
      "data-1",
      "wal-1",
    ]);
  });

  it("say so where they cannot agree, or are a namesake's", () => {
    const backups = [...cuts("data-1"), backupOf("wal", "2", { claim: { namespace: "shop", uid: "earlier" } })];
    const [data, wal] = choose(backups, ["data", "wal"], [podOf("data", "wal")]);
    assert.match(data.note, /^not cut at one instant/);
    assert.match(wal.note, /^of an earlier claim of this name, and not cut/);
  });
});

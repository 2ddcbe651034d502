import assert from "node:assert/strict";
import fc from "fast-check";
import { optionsOf } from "../../../hub/claims/class-options.ts";
import { planExpansion } from "../../../hub/claims/expansion-plan.ts";
import { isWrittenOff } from "../../../hub/claims/old-data.ts";
import { originOf } from "../../../hub/claims/origin.ts";
import { planHandover, planReclaim } from "../../../hub/claims/persistent-volume-plan.ts";
import { planClone } from "../../../hub/claims/source-plans.ts";
import { chooseCandidate, locationOf } from "../../../hub/claims/space.ts";
import { bytesOf } from "../../../kube/volume-kinds.ts";

const mebibyte = 2n ** 20n;
const holds = (...parts) => fc.assert(fc.property(...parts), { numRuns: 1000 });
const classWith = (parameters = {}) => optionsOf({ metadata: { name: "fast" }, provisioner: "", parameters });
const ready = (status = "True", reason = "Created") => [{ type: "Ready", status, reason, message: `it is ${reason}` }];

const claimOf = (storage: string, spec = {}, status = {}) => ({
  metadata: { namespace: "shop", name: "db", uid: "claim" },
  spec: { volumeMode: "Filesystem", resources: { requests: { storage } }, ...spec },
  status,
});
const volumeOf = (spec = {}, status = {}, annotations: object = { "nodeward.dev/uuid": "U" }) => ({
  metadata: { name: "pvc-claim", uid: "volume", annotations: { "nodeward.dev/awaited-by": "claim", ...annotations } },
  spec: { size: "8Mi", type: "Thin", thin: { poolName: "pool" }, ...spec },
  status: { actualSize: "8Mi", conditions: ready(), ...status },
});
const pvOf = ({ phase = "Bound", policy = "Delete", boundAs = "pv", uuid = "U", storage = "8Mi" } = {}) => ({
  metadata: {
    name: "pvc-claim",
    uid: "pv",
    annotations: { "pv.kubernetes.io/provisioned-by": "csi.nodeward.dev", "nodeward.dev/bound-as": boundAs },
  },
  spec: {
    capacity: { storage },
    claimRef: { namespace: "shop", name: "db", uid: "claim" },
    persistentVolumeReclaimPolicy: policy,
    csi: { fsType: "ext4", volumeAttributes: { "nodeward.dev/uuid": uuid } },
  },
  status: { phase },
});
const room = (node: string, free: bigint) => ({
  node,
  group: node,
  freeBytes: free * mebibyte,
  extentBytes: 4n * mebibyte,
});

describe("planning a claim's place", () => {
  it("rounds odd sizes up, and takes the emptiest room that holds whole extents", () => {
    assert.deepEqual(["221920847", "1181116006400m", "1e3"].map(bytesOf), [221920847n, 1181116007n, 1000n]);
    const rooms = [room("a", 203n), room("b", 300n), room("c", 204n)];
    assert.equal(chooseCandidate(rooms, 203n * mebibyte).node, "b");
    assert.equal(chooseCandidate(rooms, 203n * mebibyte, (node) => node !== "b").node, "c");
    assert.equal(chooseCandidate(rooms, 203n * mebibyte, (node) => node === "a").node, "b");
  });

  it("names a few reasons of thousands, and is unsure if any node is", () => {
    const offers = Array.from({ length: 5000 }, (_, at) => (at % 2 ? room(`n${at}`, 0n) : { why: `n${at} is full` }));
    const { why, unsure } = chooseCandidate([...offers, { why: "away", unsure: true }], mebibyte);
    assert.deepEqual([why.split("; ").length, unsure], [4, true]);
  });
});

describe("a volume's origin", () => {
  it("is a clone only for a claim, and a populator's for any source that Kubernetes does not define", () => {
    const sources = [
      undefined,
      { apiGroup: null, kind: "PersistentVolumeClaim" },
      { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot" },
      { apiGroup: "nodeward.dev", kind: "VolumeBackup" },
      { apiGroup: "example.com", kind: "VolumeSnapshot" },
      { apiGroup: "example.com", kind: "PersistentVolumeClaim" },
    ];
    assert.deepEqual(
      sources.map((dataSourceRef) => originOf(claimOf("8Mi", { dataSourceRef })).kind),
      ["blank", "claim", "snapshot", "backup", "populator", "populator"],
    );
  });
});

describe("planning a clone", () => {
  const source = { name: "db", claim: claimOf("7Mi"), pv: pvOf(), volume: volumeOf() };
  const plan = (claim, changes = {}, parameters = {}) =>
    planClone(claim, classWith({ thinPool: "pool", ...parameters }), { ...source, ...changes });

  it("makes it as large as its source really is, or as was asked", () => {
    assert.equal(plan(claimOf("7Mi")).sizeBytes, 8n * mebibyte);
    assert.equal(plan(claimOf("20Mi")).sizeBytes, 20n * mebibyte);
  });

  it("says what stands in the way", () => {
    assert.match(plan(claimOf("6Mi")).why, /asks for 7Mi, and a clone cannot ask for less/);
    assert.match(plan(claimOf("7Mi", { volumeMode: "Block" })).why, /has volumeMode Filesystem/);
    assert.match(plan(claimOf("7Mi"), {}, { thinPool: "other" }).why, /is in thin pool pool/);
    assert.match(plan(claimOf("7Mi"), {}, { "csi.storage.k8s.io/fstype": "xfs" }).why, /holds ext4/);
    assert.match(plan(claimOf("7Mi"), { volume: volumeOf({ thin: undefined }) }).why, /is thick, so the StorageClass/);
    const held = volumeOf({}, {}, { "nodeward.dev/uuid": "U", "nodeward.dev/held-by": "VolumeMove shop/off" });
    assert.match(plan(claimOf("7Mi"), { volume: held }).why, /is held by VolumeMove shop\/off/);
    assert.match(plan(claimOf("7Mi"), { pv: undefined }).why, /is not bound yet/);
    assert.match(plan(claimOf("7Mi"), { pv: pvOf({ uuid: "lost" }) }).why, /has its data in another volume/);
    assert.match(plan(claimOf("7Mi"), { volume: volumeOf({}, { conditions: ready("False") }) }).why, /not Ready/);
  });
});

describe("planning a handover", () => {
  const fresh = { "nodeward.dev/uuid": "U", "nodeward.dev/unused": "group" };
  const report = (sizeBytes: bigint, uuid = "U") => ({
    uid: "volume",
    conditions: ready(),
    status: { uuid, sizeBytes: String(sizeBytes) },
  });
  const plan = (changes) =>
    planHandover({ node: "a", pvs: [], claim: claimOf("8Mi"), options: classWith(), isUnused: true, ...changes });

  it("waits for the UUID to be on record and for the whole size, but not for the status", () => {
    const volume = { ...volumeOf({}, {}, fresh), status: undefined };
    assert.equal(plan({ volume, report: report(8n * mebibyte) }).do, "createPv");
    assert.equal(plan({ volume, report: report(4n * mebibyte) }), undefined);
    assert.equal(plan({ volume, report: report(8n * mebibyte, "other") }), undefined);
    assert.equal(plan({ volume: volumeOf({}, {}, {}), report: report(8n * mebibyte) }), undefined);
  });

  it("places a refused volume anew, but not a thick clone, which would be refused there again at once", () => {
    const refused = (spec) =>
      volumeOf(spec, { conditions: ready("False", "NotEnoughSpace") }, { "nodeward.dev/unused": "group" });
    assert.equal(plan({ volume: refused({ type: "Thick" }) }).do, "discard");
    const volume = refused({ type: "Thick", source: { kind: "LVMLogicalVolume", name: "db" } });
    assert.equal(plan({ volume }), undefined);
    assert.equal(plan({ volume, isSourceReplaced: true }).do, "discard");
  });

  it("lets only a volume that was made empty be formatted", () => {
    const mayFormat = (volume) => "nodeward.dev/may-format" in plan({ volume }).pv.spec.csi.volumeAttributes;
    const clone = volumeOf({ source: { kind: "LVMLogicalVolume", name: "origin" } }, {}, fresh);
    assert.deepEqual([volumeOf({}, {}, fresh), clone, volumeOf()].map(mayFormat), [true, false, false]);
    const claim = claimOf("8Mi", { dataSourceRef: { apiGroup: "example.com", kind: "Image", name: "debian" } });
    const { csi } = plan({ volume: volumeOf({}, {}, fresh), claim }).pv.spec;
    assert.deepEqual(csi.volumeAttributes, { "nodeward.dev/uuid": "U" });
  });

  it("marks an adopted volume of a mirrored class once, and lets it grow as a plain one if it is no mirror", () => {
    const adopted = { isUnused: false, report: report(8n * mebibyte), options: classWith({ raid: "raid1" }) };
    const mark = { "nodeward.dev/raid": "raid1" };
    assert.deepEqual(plan({ ...adopted, volume: volumeOf() }).patch, { metadata: { annotations: mark } });
    assert.equal(plan({ ...adopted, volume: volumeOf(), options: classWith() }).do, "createPv");
    const marked = (status = {}) => volumeOf({}, status, { "nodeward.dev/uuid": "U", ...mark });
    assert.equal(plan({ ...adopted, volume: marked() }).do, "createPv");
    const conditions = [{ type: "nodeward.dev/Redundant", status: "False", reason: "NotMirrored" }];
    assert.deepEqual([locationOf(marked()).mirrored, locationOf(marked({ conditions })).mirrored], [true, false]);
  });

  it("keeps a new volume's PersistentVolume that a populator has passed on to another claim", () => {
    const pv = pvOf({ phase: "Pending" });
    pv.spec.claimRef.uid = "filled";
    assert.equal(plan({ volume: volumeOf({}, {}, fresh), pvs: [pv] }).do, "patchVolume");
  });

  it("takes no step toward deleting a volume that may have been used", () => {
    const states = fc.record({
      volume: fc.constantFrom(
        volumeOf({}, {}, fresh),
        volumeOf({}, { conditions: ready("False", "NotEnoughSpace") }, { "nodeward.dev/unused": "group" }),
      ),
      node: fc.constantFrom("a", undefined),
      claim: fc.constantFrom(claimOf("8Mi"), undefined),
      pvs: fc.constantFrom([], [pvOf({ phase: "Released", boundAs: "before the restore" })]),
    });
    holds(states, (state) => !["discard", "markBound"].includes(plan({ ...state, isUnused: false })?.do));
  });
});

describe("old data on a node", () => {
  it("is given up only once a retirement with force has ended", () => {
    const agentOf = (force: boolean, ending?: string) => ({
      spec: { desiredState: "Delete", force },
      status: { retirement: { ending } },
    });
    const agents = [agentOf(true), agentOf(false, "Acknowledged"), agentOf(true, "Forced")];
    assert.deepEqual(agents.map(isWrittenOff), [false, false, true]);
  });
});

describe("planning a reclaim", () => {
  it("deletes a volume exactly when all its PersistentVolumes lost a claim here, say Delete, and one names its UUID", () => {
    const states = fc.record({
      phase: fc.constantFrom("Released", "Released", "Bound", "Available", "Failed"),
      policy: fc.constantFrom("Delete", "Delete", "Retain"),
      boundAs: fc.constantFrom("pv", "pv", "before the restore"),
      uuid: fc.constantFrom("U", "other"),
    });
    holds(fc.array(states, { minLength: 1, maxLength: 2 }), (all) => {
      const isDue = all.every(({ phase, policy, boundAs }) => `${phase} ${policy} ${boundAs}` === "Released Delete pv");
      const deletes = planReclaim(volumeOf(), all.map(pvOf)).some((step) => step.do === "reclaim");
      return deletes === (isDue && all.some(({ uuid }) => uuid === "U"));
    });
  });
});

describe("planning growth", () => {
  const plan = (claim, volume, pv = pvOf()) => planExpansion(claim, pv, volume, () => room("a", 100n));

  it("leaves a claim alone while the kubelet has it", () => {
    const status = { allocatedResourceStatuses: { storage: "NodeResizeInProgress" } };
    const { outcome, ...writes } = plan(claimOf("16Mi", {}, status), volumeOf(), pvOf({ storage: "16Mi" }));
    assert.deepEqual([outcome.status, writes], [undefined, {}]);
  });

  it("hands the kubelet a claim again that it has given up as infeasible", () => {
    const status = { allocatedResourceStatuses: { storage: "NodeResizeInfeasible" } };
    const { outcome } = plan(claimOf("16Mi", {}, status), volumeOf(), pvOf({ storage: "16Mi" }));
    assert.equal(outcome.status.allocatedResourceStatuses.storage, "NodeResizePending");
  });

  it("does not say growing of a volume that is kept from its node", () => {
    const withheld = { type: "nodeward.dev/Delivered", status: "False", reason: "NodeRetired", message: "retired" };
    const { outcome } = plan(claimOf("16Mi"), volumeOf({ size: "16Mi" }, { conditions: [withheld, ...ready()] }));
    assert.match(outcome.conditions[0].message, /cannot grow yet: .* retired/);
  });

  it("says growing while the new space is zeroed", () => {
    const { outcome } = plan(claimOf("16Mi"), volumeOf({ size: "16Mi" }, { conditions: ready("False", "Zeroing") }));
    assert.equal(outcome.conditions[0].type, "Resizing");
  });

  it("passes on the node's refusal, and follows a request that is then lowered", () => {
    const refused = volumeOf({ size: "80Mi" }, { conditions: ready("False", "NotEnoughSpace") });
    assert.match(plan(claimOf("80Mi"), refused).outcome.conditions[0].message, /NotEnoughSpace/);
    assert.equal(plan(claimOf("16Mi"), refused).volumeBytes, 16n * mebibyte);
  });
});

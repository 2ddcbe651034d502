import assert from "node:assert/strict";
import fc from "fast-check";
import { boundAsAnnotation, handoverAnnotations } from "../../../api/claim-names.ts";
import { csiDriverName, volumeAttributes } from "../../../api/csi-names.ts";
import { timestamp } from "../../../api/object.ts";
import { storageAnnotations, storageFinalizer } from "../../../api/storage-names.ts";
import { planAdoption } from "../../../cli/orphans/adoption-plan.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const key = "shop/db";
const groups = [{ metadata: { name: "g" }, spec: { local: { nodeName: "n" }, actualVGNameOnTheNode: "vg" } }];
const orphanOf = (uuid, isConnected) => ({ uuid, isConnected, claim: key, name: "lv", node: "n", volumeGroup: "vg" });
const deletion = (isDeleted) => (isDeleted ? { deletionTimestamp: timestamp(0) } : {});
const pvOf = ({ uuid, claimUid, phase, policy }) => ({
  metadata: { name: "pv", uid: "pv", annotations: { [boundAsAnnotation]: "pv" } },
  spec: {
    claimRef: { namespace: "shop", name: "db", uid: claimUid },
    persistentVolumeReclaimPolicy: policy,
    csi: { driver: csiDriverName, volumeHandle: "v", volumeAttributes: { [volumeAttributes.uuid]: uuid } },
  },
  status: { phase },
});

function surveyOf({ form, hasNamesake, isConnected, isClaimDeleted, pv }) {
  const annotations = { [storageAnnotations.uuid]: "U", [storageAnnotations.claim]: key };
  const claim = { metadata: { namespace: "shop", name: "db", uid: "new", ...deletion(isClaimDeleted) }, spec: {} };
  return {
    groups,
    orphans: [
      ...(form === "orphan" ? [orphanOf("U", isConnected)] : []),
      ...(hasNamesake ? [orphanOf("V", true)] : []),
    ],
    volumes: form === "orphan" ? [] : [{ metadata: { name: "v", annotations, ...deletion(form === "deleted") } }],
    pvs: pv ? [pvOf(pv)] : [],
    claims: new Map([[key, claim]]),
  };
}

const pvs = fc.record({
  uuid: mostly("U", "another"),
  claimUid: mostly("old", "new"),
  phase: mostly("Released", "Bound"),
  policy: fc.constantFrom("Retain", "Delete"),
});
const attempts = fc
  .record({
    name: fc.constantFrom("U", key),
    form: fc.constantFrom("orphan", "orphan", "object", "object", "deleted"),
    hasNamesake: mostly(false, true),
    isConnected: mostly(true, false),
    isClaimDeleted: mostly(false, true),
    pv: fc.option(pvs, { nil: undefined }),
  })
  .map((facts) => {
    try {
      return { ...facts, plan: planAdoption(surveyOf(facts), facts.name) };
    } catch (error) {
      if (error.constructor !== Error) throw error;
      return facts;
    }
  });
const adopts = ({ plan }) => plan?.uuid === "U";
const replacesPv = (each) => adopts(each) && each.pv?.uuid === "U" && each.pv.claimUid === "old";

describe("adopting a volume whose object is being deleted", () => {
  function plan({ zero = "true", reason = "UsedByPersistentVolume", phase = "Created", others = [] }) {
    const found = surveyOf({ form: "deleted", pv: { uuid: "U", claimUid: "new", phase: "Bound", policy: "Delete" } });
    const [volume] = found.volumes;
    volume.metadata.finalizers = [storageFinalizer, ...others];
    volume.metadata.annotations[storageAnnotations.zero] = zero;
    volume.status = { phase, conditions: [{ type: "nodeward.dev/Delivered", status: "False", reason }] };
    return planAdoption(found, key);
  }

  it("makes a successor that cannot be zeroed, and keeps a class's choice not to zero", () => {
    const marks = ["true", "false"].map((zero) => plan({ zero }).create.metadata.annotations[storageAnnotations.zero]);
    assert.deepEqual(marks, [undefined, "false"]);
  });

  it("is refused once its node may have been asked, or if another's finalizer would be dropped", () => {
    for (const state of [{ reason: "AgentDisconnected" }, { phase: "Cleaning" }, { others: ["example.com/keep"] }])
      assert.throws(() => plan(state), /is being deleted/);
  });
});

describe("any adoption", () => {
  it("makes an object only with the UUID of an orphan that a connected agent reports", () => {
    holdsWhere(
      attempts,
      (each) => adopts(each) && each.plan.create,
      ({ plan, form, isConnected }) =>
        form === "orphan" && isConnected && plan.create.metadata.annotations[storageAnnotations.uuid] === "U",
    );
  });

  it("never chooses between two orphans of one claim", () => {
    holdsWhere(
      attempts,
      ({ name, form, hasNamesake }) => name === key && form === "orphan" && hasNamesake,
      ({ plan }) => !plan,
    );
  });

  it("joins nothing that is being deleted, and gives no claim a second volume", () => {
    holdsWhere(
      attempts,
      adopts,
      ({ form, isClaimDeleted, pv }) =>
        form !== "deleted" && !isClaimDeleted && (pv?.claimUid !== "new" || pv.uuid === "U"),
    );
  });

  it("takes no volume that is bound to another claim, or is about to be reclaimed", () => {
    holdsWhere(
      attempts,
      replacesPv,
      ({ pv, form }) => pv.phase !== "Bound" && (form === "orphan" || pv.policy === "Retain"),
    );
  });

  it("carries the policy Retain over", () => {
    holdsWhere(
      attempts,
      (each) => replacesPv(each) && each.pv.policy === "Retain",
      ({ plan }) => (plan.annotations ?? plan.create.metadata.annotations)[handoverAnnotations.retain] === "true",
    );
  });
});

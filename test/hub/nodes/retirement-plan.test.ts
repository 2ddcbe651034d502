import assert from "node:assert/strict";
import fc from "fast-check";
import { csiDriverName } from "../../../api/csi-names.ts";
import { timestamp } from "../../../api/object.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { planRetirement } from "../../../hub/nodes/retirement-plan.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const named = (name, more = {}) => ({ metadata: { name, ...more } });
const groupOf = (name, annotations = {}) => ({
  ...named(name, { annotations }),
  spec: { actualVGNameOnTheNode: name },
});
const groups = [
  groupOf("plain"),
  groupOf("orphaned"),
  groupOf("protected", { [storageAnnotations.deletionProtection]: "" }),
];
const pv = { ...named("pv"), spec: { csi: { driver: csiDriverName, volumeHandle: "used" } } };
const requestOf = (status, more = {}) => ({ ...named("q", more), status: { conditions: [{ type: "Ready", status }] } });
const drained = requestOf("True");

const retirements = fc
  .record({
    volumePolicy: mostly("Delete", "Retain", undefined),
    skipDrain: fc.boolean(),
    force: fc.boolean(),
    hello: mostly({ keepsData: true }, undefined),
    request: mostly(drained, undefined, requestOf("False"), requestOf("True", { deletionTimestamp: timestamp(0) })),
    works: mostly([], [named("work")]),
    snapshots: mostly([], [named("snapshot")]),
    volumes: fc.constantFrom([], [], [named("used")], [named("used"), named("idle")]),
    groups: fc.subarray(groups),
    groupsWithOrphans: mostly(new Set(["orphaned"]), undefined),
    answer: mostly({ state: "Deleted", conditions: [] }, { state: "Deleting", conditions: [] }, undefined),
  })
  .map((facts) => {
    const { volumePolicy, skipDrain, force, works, snapshots, volumes } = facts;
    const agent = { ...named("n"), spec: { desiredState: "Delete", volumePolicy, skipDrain, force } };
    const persistentVolumes = volumes.length > 0 ? [pv] : [];
    const onNode = { works, snapshots, volumes, groups: facts.groups, devices: [], persistentVolumes };
    const wait = planRetirement({ ...facts, agent, onNode, hasNode: true, strayRecords: [] });
    const { resource, objects = [] } = wait?.deletions ?? {};
    return { ...facts, wait, kind: resource?.kind, deleted: objects.map(({ metadata }) => metadata.name) };
  });
const deletes = ({ deleted }) => deleted.length > 0;

describe("any plan for a retirement", () => {
  it("deletes nothing but works unless volumePolicy is Delete", () => {
    holdsWhere(retirements, deletes, ({ volumePolicy, kind }) => volumePolicy === "Delete" || kind === "ManifestWork");
  });

  it("deletes nothing before the drain, or while the agent is away, even with force", () => {
    holdsWhere(
      retirements,
      deletes,
      ({ hello, skipDrain, request }) => hello !== undefined && (skipDrain || request === drained),
    );
  });

  it("deletes the records of missing works only under an agent that keeps their data", () => {
    const agent = { ...named("n"), spec: { desiredState: "Delete", skipDrain: true } };
    const plan = (keepsData) =>
      planRetirement({ agent, hello: { keepsData }, onNode: { works: [], volumes: [] }, strayRecords: ["lost"] });
    assert.deepEqual(plan(true).deletions.objects, [named("lost")]);
    assert.deepEqual([plan(false).step, plan(false).deletions], ["WithdrawingWorks", undefined]);
    assert.match(plan(false).message, /^upgrade the agent/);
  });

  it("never deletes a volume that a PersistentVolume names", () => {
    holdsWhere(
      retirements,
      ({ kind }) => kind === "LVMLogicalVolume",
      ({ deleted }) => !deleted.includes("used"),
    );
  });

  it("deletes a group only if it is unprotected and known to be empty", () => {
    holdsWhere(
      retirements,
      ({ kind }) => kind === "LVMVolumeGroup",
      ({ deleted, volumes, snapshots, groupsWithOrphans }) =>
        deleted.join() === "plain" && volumes.length + snapshots.length === 0 && groupsWithOrphans !== undefined,
    );
  });

  it("ends only when the works are gone and a connected agent has answered Deleted", () => {
    holdsWhere(
      retirements,
      ({ wait }) => !wait,
      ({ works, hello, answer }) => works.length === 0 && hello !== undefined && answer?.state === "Deleted",
    );
  });
});
